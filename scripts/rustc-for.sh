#!/usr/bin/env bash
# Usage: rustc-for.sh TARGET
# Prints the path of a rustc that can build for the target, installing one if need be.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

target=$1
conda_rust=1.96.0
prefix=$cache/rust-$conda_rust

has_target() { [ -d "$("$1" --print target-libdir --target "$target" 2>/dev/null)" ]; }

if has_target rustc; then
  command -v rustc
elif has_target "$prefix/bin/rustc"; then
  echo "$prefix/bin/rustc"
elif rustup target add "$target" >/dev/null 2>&1 && has_target rustc; then
  command -v rustc
elif command -v micromamba >/dev/null; then
  say "rustup cannot add $target; installing Rust $conda_rust from conda-forge into $prefix"
  host=$(rustc -vV | sed -n 's/^host: //p')
  # Another build may be using what is there.
  if [ -x "$prefix/bin/rustc" ]; then verb=install; else verb=create; rm -rf "$prefix"; fi
  micromamba $verb -y -q -p "$prefix" -c conda-forge --no-deps \
    "rust=$conda_rust" "rust-std-$target=$conda_rust" "rust-std-$host=$conda_rust" >&2
  echo "$prefix/bin/rustc"
else
  say "No Rust for $target. Run 'rustup target add $target', or install micromamba to get it from conda-forge."
  exit 1
fi
