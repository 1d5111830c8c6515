#!/usr/bin/env bash
# Usage: images.sh DSH IMAGE...
# Makes those of the images `default`, `builder` and `busybox` that are missing.
set -euo pipefail
. "$(dirname "$0")/lib.sh"
dsh=$1
shift

has_image() { docker image inspect "$1" >/dev/null 2>&1; }

# An image with no bash and no libc, for tests.
make_busybox() {
  has_image dsh-test-busybox && return
  if ! command -v busybox >/dev/null || ldd "$(command -v busybox)" >/dev/null 2>&1; then
    apt_install busybox-static
  fi
  local root
  root=$(mktemp -d)
  mkdir -m 755 "$root/bin"
  mkdir -m 1777 "$root/tmp"
  cp "$(command -v busybox)" "$root/bin/"
  for name in $(busybox --list | grep -vx busybox); do ln -s busybox "$root/bin/$name"; done
  tar -C "$root" -c bin tmp | docker import - dsh-test-busybox >/dev/null
  rm -rf "$root"
}

if ! docker info >/dev/null 2>&1; then
  say "dsh needs Docker, and 'docker info' fails. Install or start Docker, and let this user reach it."
  exit 1
fi
if ! has_image dsh-base:bookworm && ! has_image debian:bookworm-slim && ! docker pull -q debian:bookworm-slim >/dev/null 2>&1; then
  "$(dirname "$0")/debian-base.sh" >&2
fi

# Building an image needs no projects, so it leaves the user's data folder alone.
DSH_DATA_DIR=$cache/data
export DSH_DATA_DIR
for image in "$@"; do
  if [ "$image" = busybox ]; then make_busybox; else "$dsh" build "$image" >/dev/null; fi
done
