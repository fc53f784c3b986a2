#!/usr/bin/env bash
# Builds two Debian trees under a directory: "qemu" to run the emulator from, and
# "root" for the guest, with three kernels. `make vm` runs it once.
set -euo pipefail
out=$1
mirror=${DEBIAN_MIRROR:-http://deb.debian.org/debian}
[ "$(id -u)" = 0 ] || { echo "Building the guest needs root." >&2; exit 1; }

bootstrap() {
	local target=$1 suite sources=()
	shift
	for suite in bookworm bookworm-backports bullseye; do
		sources+=("deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main")
	done
	# Its mounts and processes stay in namespaces of their own.
	unshare --mount --pid --fork --kill-child --mount-proc \
		mmdebstrap --quiet --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' "$@" bookworm "$out/$target" "${sources[@]}"
}

mkdir -p "$out"
# An SR-IOV card, igb, came with QEMU 8.0.
bootstrap qemu --variant=extract --include=qemu-system-x86/bookworm-backports \
	--aptopt='APT::Default-Release "bookworm-backports"'

# shellcheck disable=SC2016 # The hook's variables are its own.
bootstrap root --variant=apt --include=systemd-sysv,dbus,udev,kmod,iproute2,procps,initramfs-tools,zstd,debian-archive-keyring \
	--customize-hook='chroot "$1" sh -ec "
		echo MODULES=list >/etc/initramfs-tools/conf.d/small
		printf \"%s\n\" virtio_pci virtio_blk ext4 crc32c_generic >>/etc/initramfs-tools/modules
		for suite in bullseye bookworm bookworm-backports; do
			apt-get install -qq -y --no-install-recommends \$(apt-cache depends linux-image-amd64/\$suite | sed -n \"s/.*Depends: //p\") >/dev/null
		done"'

# Most of a kernel is drivers that the guest has no hardware for.
cd "$out/root"
find usr/lib/modules/*/kernel/{drivers,sound,fs} -name '*.ko*' |
	grep -vE '/(virtio|ext4|jbd2|mbcache|igb|ptp|pps|dca|i2c-algo-bit|veth|macvlan|bonding|autofs)[^/]*$' | xargs rm
