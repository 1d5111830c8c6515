# shellcheck shell=sh
cd -- "${ARG_path:-.}" || exit

# Prints its input as one line after a label, or nothing if there is no input.
section() {
  awk -v label="$1" '{ line = line (NR > 1 ? ", " : "") $0 } END { if (NR) print label ": " line }'
}

# Downloaded and generated folders would outnumber the project's own files.
files=$(find . -type d \( -name .git -o -name node_modules -o -name target -o -name .venv -o -name __pycache__ \) \
  -prune -o -type f -print 2>/dev/null)

echo "Folder: $PWD"
echo "Files: $(printf %s "$files" | grep -c '')"
echo "$files" | sed -n 's|.*/[^/][^/]*\.\([^./][^./]*\)$|\1|p' | sort | uniq -c | sort -rn | head -n 8 |
  awk '{ print $1 " ." $2 }' | section Types
# shellcheck disable=SC2012
ls -Ap | head -n 40 | section "Top level"
echo "$files" | grep -E '/(Cargo\.toml|package\.json|pyproject\.toml|go\.mod|pom\.xml|CMakeLists\.txt|Makefile|Dockerfile)$' |
  cut -c 3- | sort | head -n 12 | section "Build files"

if git rev-parse --git-dir >/dev/null 2>&1; then
  git branch --show-current | section Branch
  echo "Uncommitted: $(git status --porcelain | grep -c '')"
  git log -n 3 --format='%h %s' 2>/dev/null | section "Last commits"
fi
