#!/usr/bin/env bash
# Usage: make-format-1.sh DSH
# How format-1.tar.gz was made, with the dsh of commit 9ab6ea2 and the images of `make test`.
# The archive stands for what that release stored, so it is never made again.
set -euo pipefail
dsh=$1
archive=$(realpath "$(dirname "$0")")/format-1.tar.gz
mkdir /tmp/format-1
cd /tmp/format-1
export DSH_DATA_DIR=$PWD/data DSH_CACHE_DIR=$PWD/cache

run() { "$dsh" call bash "{\"command\": \"$1\"}" "${@:2}"; }

"$dsh" create default --backend virtual
run 'echo one > a; mkdir -p src node_modules/x; echo code > src/main.py; echo dep > node_modules/x/i.js; echo home > ~/h'
"$dsh" checkpoint base
run 'echo two > a; rm src/main.py; echo later > ~/h'
"$dsh" restore base --yes
run 'echo three > a; rm src/main.py; echo latest > ~/h'
"$dsh" call write_trace '{"type": "summary", "text": "a quokka was here"}'
"$dsh" call create_tool '{"name": "twice", "description": "d", "language": "javascript", "source": "export default () => 2 * 21"}'
"$dsh" call create_tool '{"name": "greet", "description": "d", "language": "shell", "source": "echo hello"}'
"$dsh" stop default

"$dsh" plugin new count-entries --language rust
"$dsh" plugin add count-entries --yes
"$dsh" user add ada > token

"$dsh" create boxed --image dsh-test-busybox
run 'echo one > f; echo one > ~/f' -p boxed
"$dsh" checkpoint base -p boxed
run 'echo two > f; echo two > ~/f' -p boxed
"$dsh" stop boxed

sleep 3
tar --owner=0 --group=0 --numeric-owner --exclude='*.log' -czf "$archive" data token
"$dsh" rm boxed --yes
rm -r /tmp/format-1
