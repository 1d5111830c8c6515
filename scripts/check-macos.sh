#!/usr/bin/env bash
# Type-checks the host for macOS. Nothing is linked, so the dependencies' C is not compiled and no SDK is needed.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

RUSTC=$("$(dirname "$0")/rustc-for.sh" aarch64-apple-darwin)
export RUSTC CC_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true MACOSX_DEPLOYMENT_TARGET=11.0
# The command line imports every crate of the host's but the bundle, and the backends that `dsh` joins to it.
cargo check --locked --target aarch64-apple-darwin --target-dir "$cache/macos" \
  -p dsh-cli -p dsh-backend-native -p dsh-backend-kubernetes -p dsh-backend-embedded -p dsh-interpreter
