#!/usr/bin/env bash
# Usage: machine.sh WORK_FOLDER KERNEL_FOLDER TARGET_TMP_FOLDER
# The first process of the machine that scripts/test-cgroup-v2.sh emulates. It reports on the second serial port.
set -e
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp/home
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
trap 'echo $? >/dev/ttyS1; busybox poweroff -f' EXIT
mkdir /dev/pts /dev/shm
ln -s /proc/self/fd /dev/fd
mount -t devpts -o ptmxmode=666 pts /dev/pts
mount -t cgroup2 cgroup /sys/fs/cgroup
for folder in /dev/shm /run /etc/docker /etc/cni /var/tmp /var/cache /var/lib "$3"; do [ ! -d "$folder" ] || mount -t tmpfs tmp "$folder"; done
mount /dev/vda /tmp
chmod 1777 /tmp
mkdir "$HOME"
ip link set lo up
# The kernel asks for a module's program by this name.
printf '#!/bin/sh\nexec modprobe -d %q "$@"\n' "$2" >/run/modprobe
chmod +x /run/modprobe
echo /run/modprobe >/proc/sys/kernel/modprobe
/run/modprobe -a overlay

# As systemd delegates a group to a user.
delegated=/sys/fs/cgroup/delegated
mkdir -p $delegated/tests
for group in /sys/fs/cgroup $delegated; do echo +cpu +memory +pids >$group/cgroup.subtree_control; done
chown -R 1234 $delegated

work=$1
# Usage: start_engine NAME COMMAND...
start_engine() {
  "${@:2}" >"/tmp/$1.log" 2>&1 &
  until curl -sf --unix-socket "/run/$1.sock" http://engine/_ping >/dev/null; do
    kill -0 $! || { cat "/tmp/$1.log"; exit 1; }
    sleep 1
  done
  docker -H "unix:///run/$1.sock" load -q -i "$work/image.tar"
}
start_engine podman podman --network-config-dir=/tmp/networks --root=/tmp/podman --cgroup-manager=cgroupfs --events-backend=none system service --time=0 unix:///run/podman.sock
start_engine docker dockerd --data-root=/tmp/docker --storage-driver=overlay2 --iptables=false --bridge=none
echo 0 >$delegated/tests/cgroup.procs
bash "$work/command"
