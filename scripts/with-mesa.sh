#!/usr/bin/env bash
# Runs a command with Debian 13's Mesa 25.0.7, on an x86-64 Debian or Ubuntu that is no newer.
#
#   scripts/with-mesa.sh .venv/bin/tuner devices
#
# The command sees llvmpipe as a GPU. That is the OpenCL front end of Mali and Adreno boards, computing on the CPU.
# Debian builds the compilers for those two GPUs only for Arm, so the Arm packages and qemu-aarch64 come too.
# Only the newer Mesa of Debian's backports has Mali's dot product, so its Arm packages come as well.
# The packages are unpacked into build/mesa and laid over /usr/lib for this command alone. Nothing is installed.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)/build/mesa

if [ ! -e "$root/unpacked" ]; then
    "$(dirname "$0")/unpack-debian.sh" "$root" amd64 mesa-opencl-icd qemu-user
    "$(dirname "$0")/unpack-debian.sh" "$root" arm64 mesa-opencl-icd mesa-drm-shim
    touch "$root/unpacked"
fi
if [ ! -e "$root/newer/unpacked" ]; then
    NEWER=trixie-backports "$(dirname "$0")/unpack-debian.sh" "$root/newer" arm64 mesa-opencl-icd mesa-drm-shim
    touch "$root/newer/unpacked"
fi

export OCL_ICD_VENDORS=$root/etc/OpenCL/vendors RUSTICL_ENABLE=llvmpipe RUSTICL_DEVICE_TYPE=gpu PATH=$PATH:$root/usr/bin
[ "$(id -u)" = 0 ] && user=() || user=(--map-current-user --keep-caps)
exec unshare "${user[@]}" --mount sh -c 'mount -t overlay mesa -o "lowerdir=$0/usr/lib:/usr/lib" /usr/lib && exec "$@"' "$root" "$@"
