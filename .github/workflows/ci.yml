name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Rust
        run: |
          rustup toolchain install stable --profile minimal --component clippy,rustfmt
          rustup default stable
      - name: Allow the user namespaces that --no-network needs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # The script installs Debian packages, and so expects to be root.
      - name: Run every check
        run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" bash .ci/run
