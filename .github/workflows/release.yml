name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  build:
    strategy:
      matrix:
        include:
          # The oldest Ubuntu on offer, since a binary needs a glibc as new as the one it was built with.
          - { runner: ubuntu-22.04, arch: x86_64 }
          - { runner: ubuntu-22.04-arm, arch: aarch64 }
          - { runner: macos-15, arch: aarch64 }
          - { runner: macos-15-intel, arch: x86_64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install Rust, with the targets of the plugins and the helper
        env:
          ARCH: ${{ matrix.arch }}
        run: >-
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
          --target "wasm32-unknown-unknown,$ARCH-unknown-linux-musl"
      - name: Check that the tag names this version
        run: |
          id=$(cargo pkgid --locked --package dsh)
          if [ "$GITHUB_REF_NAME" != "v${id##*[#@]}" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has version ${id##*[#@]}."
            exit 1
          fi
      - run: make dist
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist/
          if-no-files-found: error
          retention-days: 7

  # The only job that can write, and it runs none of the project's code.
  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: sha256sum --check ./*.sha256
      - name: Attach the archives to the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          if gh release view "$GITHUB_REF_NAME" >/dev/null 2>&1; then
            gh release upload "$GITHUB_REF_NAME" --clobber dsh-*
          else
            case $GITHUB_REF_NAME in *-*) early=true ;; *) early=false ;; esac
            gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$early" dsh-*
          fi
