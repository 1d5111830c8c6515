#!/usr/bin/env bash
# Checks the dependencies against deny.toml, installing cargo-deny if need be.
set -euo pipefail
. "$(dirname "$0")/lib.sh"
cd "$(dirname "$0")/.."

version=0.19.0
prefix=$cache/cargo-deny-$version
PATH=$prefix/bin:$PATH

if ! command -v cargo-deny >/dev/null; then
  say "Installing cargo-deny $version into $prefix"
  rm -rf "$prefix"
  if command -v micromamba >/dev/null; then
    micromamba create -y -q -p "$prefix" -c conda-forge "cargo-deny=$version" >&2
  else
    cargo install --locked --root "$prefix" --version "$version" cargo-deny
  fi
fi

# The plugins and the helper are inside the binary, though it does not depend on their crates.
cargo-deny --workspace --locked check licenses bans sources
