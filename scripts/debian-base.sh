#!/usr/bin/env bash
# Makes the image dsh-base:bookworm from Debian's packages, for machines that reach no container registry.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

command -v debootstrap >/dev/null || apt_install debootstrap
root=$(mktemp -d)
trap 'as_root rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

say "Making dsh-base:bookworm from Debian's packages (about two minutes)"
as_root debootstrap --variant=minbase bookworm "$root" >/dev/null
as_root rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/*_*
as_root tar -C "$root" -c . |
  docker import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' - dsh-base:bookworm
