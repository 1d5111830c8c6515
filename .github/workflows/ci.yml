name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  RUSTUP_TOOLCHAIN: "1.95"
  CARGO_INCREMENTAL: "0"

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install Rust, with the targets of the plugins, the helper and a Mac
        run: >-
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
          --component clippy,rustfmt --target wasm32-unknown-unknown,x86_64-unknown-linux-musl,aarch64-apple-darwin
      - run: .ci/run
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make test-shell
      - run: make test-cluster
      - run: make test-podman
