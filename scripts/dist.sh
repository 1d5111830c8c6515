#!/usr/bin/env bash
# Usage: dist.sh DSH_BINARY OUT_DIR
# Packs a release archive with its checksum, and prints the archive's path.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

if [ $# != 2 ]; then
  say "Usage: dist.sh DSH_BINARY OUT_DIR"
  exit 2
fi
root=$(dirname "$0")/..
out=${2:?}

umask 022
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
dsh=$scratch/dsh
install -m 755 "$1" "$dsh"

version=$("$dsh" --version | awk '{ print $2 }')
target=$(rustc -vV | sed -n 's/^host: //p')
name=dsh-${version:?}-${target:?}
archive=$name.tar.gz
top=$scratch/$name

mkdir -p "$top/completions"
"$dsh" completions bash >"$top/completions/dsh.bash"
"$dsh" completions zsh >"$top/completions/_dsh"
"$dsh" completions fish >"$top/completions/dsh.fish"
"$dsh" man >"$top/dsh.1"
mv "$dsh" "$top/"
cp -R "$root/LICENSE" "$root/README.md" "$root/docs" "$top/"
# Most licences ask that their text goes with a binary. QuickJS and its libc have theirs deep inside their crate.
(cd "$root" && cargo vendor --quiet --locked --versioned-dirs "$scratch/crates" >/dev/null)
(cd "$scratch/crates" && find . \( -path './rquickjs-sys-*' -o ! -path './*/*/*' \) -type f \( -iname 'licen[cs]e*' -o -iname 'notice*' -o -iname 'copying*' \) -print0 |
  sort -z | xargs -0 tail -n +1) >"$top/THIRD-PARTY-LICENSES"
chmod -R u+w,go=rX "$top"

case $(tar --version) in
  *GNU*) owner=(--owner=0 --group=0) ;;
  *) owner=(--uid 0 --gid 0) ;;
esac
if command -v sha256sum >/dev/null; then sha256=(sha256sum); else sha256=(shasum -a 256); fi
(
  cd "$scratch"
  # The variable and the plain format keep macOS's `._` files and extended attributes out.
  COPYFILE_DISABLE=1 tar -czf "$archive" --format ustar --numeric-owner "${owner[@]}" "$name"
  "${sha256[@]}" "$archive" >"$archive.sha256"
)

mkdir -p "$out"
mv "$scratch/$archive" "$scratch/$archive.sha256" "$out/"
echo "${out%/}/$archive"
