# shellcheck shell=sh disable=SC2154
# Each argument is a variable, ARG_name. Standard output is the reply, and a non-zero exit is a failure.
listing=$(ls -A -- "$ARG_path") || exit
echo "Entries: $(printf %s "$listing" | grep -c '')"
