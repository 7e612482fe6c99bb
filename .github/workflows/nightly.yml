name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Rust and cargo-fuzz
        run: |
          rustup toolchain install stable nightly --profile minimal
          cargo install cargo-fuzz --version '^0.13' --locked
      - uses: actions/cache@v4
        with:
          path: fuzz/corpus
          key: fuzz-corpus-${{ github.run_id }}
          restore-keys: fuzz-corpus-
      - name: Fuzz each target for ten minutes
        run: fuzz/run 600
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: fuzz-artifacts
          path: fuzz/artifacts

  real-cases:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install what the cases need
        run: |
          sudo apt-get update
          sudo apt-get install -y fonts-dejavu-core qemu-user
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          pip install uv
      - name: Check that the public bugs are still found
        run: cargo run --release -- check corpora/real
