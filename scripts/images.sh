#!/usr/bin/env bash
# Usage: images.sh IMAGE...
# Makes those of the images `default`, `busybox` and `postgres` that are missing. It needs no dsh, which may still be compiling.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

has_image() { docker image inspect "$1" >/dev/null 2>&1; }

# Usage: build_on_debian IMAGE FOLDER
build_on_debian() {
  has_image "$1" && return
  local base=debian:bookworm-slim
  if has_image dsh-base:bookworm || ! { has_image $base || docker pull -q $base >/dev/null 2>&1; }; then
    base=dsh-base:bookworm
    has_image $base || "$(dirname "$0")/debian-base.sh" >&2
  fi
  say "Making $1 on $base"
  docker build -q --force-rm --build-arg BASE=$base -t "$1" "$(dirname "$0")/../$2" >/dev/null
}

# The same image as `dsh build` makes.
make_default() { build_on_debian dsh-default images/default; }

# For tests. It needs `busybox`.
make_postgres() { build_on_debian dsh-test-postgres tests/harness/postgres; }

# An image with no bash and no libc, for tests.
make_busybox() {
  has_image dsh-test-busybox && return
  need_static_busybox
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
for image in "$@"; do "make_$image"; done
