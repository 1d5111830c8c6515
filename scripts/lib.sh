# Shared by the set-up scripts.

# Toolchains and build products live outside the checkout, so a fresh clone starts warm.
cache=${DSH_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/dsh-build}

say() { echo "$*" >&2; }

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
  if ! command -v apt-get >/dev/null; then
    say "Install $* with your package manager, then run this again."
    exit 1
  fi
  with_apt as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# Runs a command once apt's lists are fresh. Several scripts run at once, and apt fails where another holds its lock.
with_apt() {
  mkdir -p "$cache"
  {
    flock 8
    as_root apt-get update -qq
    "$@"
  } >&2 8>"$cache/apt.lock"
}

# Usage: need PROGRAM:PACKAGE...
need() {
  local each
  for each; do PATH=$PATH:/usr/sbin:/sbin command -v "${each%:*}" >/dev/null || apt_install "${each#*:}"; done
}

need_static_busybox() {
  if ! command -v busybox >/dev/null || ldd "$(command -v busybox)" >/dev/null 2>&1; then
    apt_install busybox-static
  fi
}

# Usage: apt_unpack PACKAGE FOLDER
# For a package that would start a service or change how this machine boots.
apt_unpack() {
  local download
  mkdir -p "$cache"
  download=$(mktemp -d "$2.XXXXXX")
  (cd "$download" && with_apt apt-get download -qq -o APT::Sandbox::User=root "$1")
  dpkg-deb --extract "$download"/*.deb "$download/files"
  mv "$download/files" "$2"
  rm -rf "$download"
}
