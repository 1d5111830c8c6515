#!/usr/bin/env bash
# Makes the Python environment that the tests and the Python linters run in.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

wanted=$(dirname "$0")/../tests/python/requirements.txt
venv=$cache/venv
cmp -s "$wanted" "$venv/requirements.txt" && "$venv/bin/python" -c '' && exit

say "Making a Python environment in $venv"
python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
python3 -m venv --clear "$venv"
"$venv/bin/pip" install -q -r "$wanted" >&2
cp "$wanted" "$venv/requirements.txt"
