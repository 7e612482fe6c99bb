name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nightly:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        part: [ignored, pythons, real, budgets, arm, fuzz]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.part == 'pythons'
      - name: Install what the checks need
        run: |
          sudo apt-get update
          sudo apt-get install -y fonts-dejavu-core gdb libjemalloc2 libtcmalloc-minimal4 qemu-user
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          pip install maturin uv ziglang
      - uses: actions/cache@v4
        if: matrix.part == 'fuzz'
        with:
          path: fuzz/corpus
          key: fuzz-corpus-${{ github.run_id }}
          restore-keys: fuzz-corpus-
      - run: .ci/nightly ${{ matrix.part }}
      - uses: actions/upload-artifact@v4
        if: failure() && matrix.part == 'fuzz'
        with:
          name: fuzz-artifacts
          path: fuzz/artifacts
