#!/usr/bin/env bash
# Prints the path of a clang that can build the JavaScript engine for wasm32, installing one if need be.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

# Apple's own clang has no such target, and Homebrew keeps its LLVM off the PATH.
find_clang() {
  local clang
  for clang in ${CC_wasm32_unknown_unknown:-} clang {/opt/homebrew,/usr/local}/opt/llvm/bin/clang; do
    [[ $("$clang" --print-targets 2>/dev/null) == *wasm32* ]] && command -v "$clang" && return
  done
  return 1
}

find_clang && exit
if command -v brew >/dev/null; then brew install llvm >&2; else apt_install clang; fi
find_clang || { say "The installed clang cannot build for wasm32. Name one that can in CC_wasm32_unknown_unknown."; exit 1; }
