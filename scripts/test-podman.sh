#!/usr/bin/env bash
# Usage: test-podman.sh COMMAND...
# Runs a command while DOCKER_HOST names a rootless Podman that has the tests' images. Its storage is its own, and goes with it.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

need podman:podman runc:runc slirp4netns:slirp4netns catatonit:catatonit newuidmap:uidmap \
  /usr/lib/podman/netavark:netavark /usr/lib/podman/aardvark-dns:aardvark-dns
folder=$(mktemp -d /tmp/dsh-podman.XXXXXX)

# For root: as the user that the tests run dsh as, with an account, ids and devices that only this namespace sees.
as_tester() {
  local group
  group=$(stat -c %g /var/run/docker.sock)
  printf 'root:x:0:0::/:/bin/sh\ntester:x:1234:%s::%s:/bin/sh\n' "$group" "$folder" >"$folder/passwd"
  echo tester:500000:65536 >"$folder/subids"
  mknod -m 666 "$folder/tun" c 10 200
  chown "1234:$group" "$folder"
  # shellcheck disable=SC2016
  exec unshare --mount sh -ec 'mount --bind passwd /etc/passwd; mount --bind tun /dev/net/tun
    mount --bind subids /etc/subuid; mount --bind subids /etc/subgid
    exec setpriv --reuid=1234 --regid="$0" --clear-groups "$@"' "$group" "$@"
}

# In a process group of its own, since Podman starts itself again.
set -m
(
  cd "$folder"
  export HOME=$folder XDG_RUNTIME_DIR=$folder XDG_DATA_HOME=$folder XDG_CONFIG_HOME=$folder
  unset TMPDIR
  # Its default storage copies a whole image for each container, and crun refuses a machine with both versions of cgroups.
  serve=(podman --storage-driver=overlay --runtime=runc --cgroup-manager=cgroupfs system service --time=0 "unix://$folder/podman.sock")
  if [ "$(id -u)" = 0 ]; then as_tester "${serve[@]}"; else exec "${serve[@]}"; fi
) >"$folder/log" 2>&1 &
service=$!
set +m
engine=unix://$folder/podman.sock

clean_up() {
  docker -H "$engine" ps -qa | xargs -r docker -H "$engine" rm -f >/dev/null || true
  # The second keeps Podman's user namespace.
  kill -- -$service "$(cat "$folder/libpod/tmp/pause.pid")" || true
  wait $service || true
  # Each exec's monitor would stay for five minutes. Only this run's have this folder among their arguments.
  pgrep -f "$folder/" | xargs -r kill -9 || true
  as_root rm -rf --one-file-system "$folder"
}
trap clean_up EXIT

until docker -H "$engine" info >/dev/null 2>&1; do
  kill -0 $service || { cat "$folder/log" >&2; exit 1; }
  sleep 0.2
done
for image in dsh-default dsh-test-busybox; do docker save $image | docker -H "$engine" load -q >&2; done
DOCKER_HOST=$engine "$@"
