#!/usr/bin/env bash
# Usage: test-cgroup-v2.sh TEST_PROGRAM ARGUMENT...
# Runs a program in an emulated machine that has Debian's kernel with cgroup v2, this machine's files for reading, and no
# network. It has a Docker and a Podman of its own. Cargo takes this as a runner.
set -euo pipefail
. "$(dirname "$0")/lib.sh"
here=$(cd "$(dirname "$0")/.." && pwd)

need qemu-system-x86_64:qemu-system-x86 podman:podman crun:crun modprobe:kmod cpio:cpio mkfs.ext4:e2fsprogs
need_static_busybox
PATH=$PATH:/usr/sbin
kernel=$cache/kernel
if [ ! -d "$kernel" ]; then
  with_apt true
  generic=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
  apt_unpack "${generic:?This needs Debian on x86-64}" "$kernel"
fi
version=$(ls "$kernel/lib/modules")
[ -f "$kernel/lib/modules/$version/modules.dep" ] || depmod -b "$kernel" "$version"

work=$(mktemp -d "$cache/cgroup-v2.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/initrd/host" "$work/initrd/modules"
cp "$(command -v busybox)" "$work/initrd/"
modprobe -d "$kernel" -S "$version" --show-depends -a virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 |
  awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | nl -w2 -nrz |
  while read -r number module; do cp "$module" "$work/initrd/modules/$number.ko"; done
cat >"$work/initrd/init" <<END
#!/busybox sh
for module in /modules/*; do /busybox insmod \$module; done
/busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=524288 host /host
exec /busybox switch_root /host /bin/bash "$here/tests/harness/machine.sh" "$work" "$kernel" "$CARGO_TARGET_DIR/tmp"
END
chmod +x "$work/initrd/init"
(cd "$work/initrd" && find . | cpio --quiet -o -H newc) >"$work/initrd.cpio"

mkfs.ext4 -q "$work/disk" 8G >/dev/null
docker save -o "$work/image.tar" dsh-test-busybox
{ declare -p "${!DSH_@}"; printf '%q ' "$@"; } >"$work/command"
timeout 1h qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 4G -nic none -display none -monitor none -no-reboot \
  -serial stdio -serial "file:$work/status" -kernel "$kernel/boot/vmlinuz-$version" -initrd "$work/initrd.cpio" \
  -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off' -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null
[ "$(tr -d '\r\n' <"$work/status")" = 0 ]
