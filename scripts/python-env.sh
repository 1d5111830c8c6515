#!/usr/bin/env bash
# Usage: python-env.sh NAME REQUIREMENTS
# Makes a Python environment in the build cache.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

venv=$cache/$1
wanted=$2
cmp -s "$wanted" "$venv/requirements.txt" && "$venv/bin/python" -c '' && exit

say "Making a Python environment in $venv"
python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
python3 -m venv --clear "$venv"
"$venv/bin/pip" install -q -r "$wanted" >&2
cp "$wanted" "$venv/requirements.txt"
