#!/usr/bin/env bash
# Installs the programs that the tests run: bubblewrap, a rootless Docker engine's helpers, Compose, Chromium, Git LFS, an S3 server,
# an OCI registry and two MCP clients.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

need bwrap:bubblewrap bindfs:bindfs rootlesskit:rootlesskit newuidmap:uidmap docker-compose:docker-compose curl:curl ps:procps git-lfs:git-lfs
need_static_busybox
command -v chromium chromium-browser google-chrome >/dev/null || apt_install chromium fonts-dejavu-core
[ -x "$cache/seaweedfs/bin/weed" ] || "$cache/venv/bin/python" "$(dirname "$0")/../tests/harness/python/install_seaweedfs.py" "$cache/seaweedfs"

if [ ! -x "$cache/docker-registry" ]; then
  command -v apt-get >/dev/null || { say "Put the registry of github.com/distribution at $cache/docker-registry."; exit 1; }
  [ -d "$cache/registry-package" ] || apt_unpack docker-registry "$cache/registry-package"
  ln -sf registry-package/usr/bin/docker-registry "$cache/docker-registry"
fi

# Only the programs are wanted, and not what their Python libraries need.
clients=$(dirname "$0")/../tests/harness/python/requirements-clients.txt
if ! cmp -s "$clients" "$cache/clients/requirements.txt"; then
  rm -rf "$cache/clients"
  "$cache/venv/bin/pip" install -q --no-deps --target "$cache/clients" -r "$clients" >&2
  cp "$clients" "$cache/clients/requirements.txt"
fi
