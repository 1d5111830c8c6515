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
  # Several scripts run at once, and apt fails where another holds its lock.
  mkdir -p "$cache"
  {
    flock 8
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
  } >&2 8>"$cache/apt.lock"
}
