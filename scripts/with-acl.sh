#!/usr/bin/env bash
# Runs a command with Debian 13's build of Arm Compute Library 24.11, on a Debian or Ubuntu of any release.
#
#   scripts/with-acl.sh .venv/bin/tuner sweep resnet50 --library acl
#
# The packages are unpacked into build/acl, and nothing is installed. They need a newer C library than older releases
# have, so that is unpacked too, and $CXXFLAGS and $LDFLAGS make a program that runs on it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)/build/acl

if [ ! -e "$root/unpacked" ]; then
    "$(dirname "$0")/unpack-debian.sh" "$root" "$(dpkg --print-architecture)" libarm-compute43 libarm-compute-dev
    touch "$root/unpacked"
fi

libraries=$root/usr/lib/$(uname -m)-linux-gnu
export TUNER_LIBRARY_PATH=$root/usr CXXFLAGS="-I$root/usr/include/$(uname -m)-linux-gnu"
export LDFLAGS="-L$libraries -Wl,-rpath,$libraries,--allow-shlib-undefined,--disable-new-dtags"
LDFLAGS+=",--dynamic-linker=$(echo "$libraries"/ld-linux-*)"
exec "$@"
