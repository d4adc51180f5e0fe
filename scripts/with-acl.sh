#!/usr/bin/env bash
# Runs a command with Debian 13's build of Arm Compute Library 24.11, on a Debian or Ubuntu of any release.
#
#   scripts/with-acl.sh .venv/bin/tuner sweep resnet50 --library acl
#
# The packages are unpacked into build/acl, and nothing is installed. They need a newer C library than older releases
# have, so that is unpacked too, and programs are linked to run on it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)/build/acl
packages=(libarm-compute43 libarm-compute-dev libc6 libgcc-s1 libstdc++6)

if [ ! -e "$root/unpacked" ]; then
    mkdir -p "$root/apt/lists/partial"
    key=/usr/share/keyrings/debian-archive-keyring.gpg
    echo "deb [signed-by=$key] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} trixie main" >"$root/apt/sources.list"
    apt=(apt-get -qq -o "Dir::Etc::SourceList=$root/apt/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$root/apt/lists" -o Dir::State::Status=/dev/null
        -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o "APT::Sandbox::User=$(id -un)")
    (cd "$root/apt" && "${apt[@]}" update && "${apt[@]}" download "${packages[@]}")
    for package in "$root"/apt/*.deb; do dpkg-deb --extract "$package" "$root"; done
    rm -r "$root/apt"
    touch "$root/unpacked"
fi

libraries=$root/usr/lib/$(uname -m)-linux-gnu
export TUNER_LIBRARY_PATH=$root/usr
export LDFLAGS="-Wl,--allow-shlib-undefined,--disable-new-dtags,--dynamic-linker=$(echo "$libraries"/ld-linux-*)"
exec "$@"
