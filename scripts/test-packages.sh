#!/usr/bin/env bash
# Installs what the tests need to run a rootless Docker engine of their own.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

command -v rootlesskit >/dev/null && command -v newuidmap >/dev/null || apt_install rootlesskit uidmap
