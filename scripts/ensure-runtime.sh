#!/bin/sh
# Makes sure that some OpenCL device passes the self-test. $1 is the virtual environment's bin folder.
set -eu
bin=$1
"$bin/tuner" devices >/dev/null 2>&1 && exit 0

if [ "$(uname -m)" = x86_64 ]; then
    echo "No OpenCL device passed the self-test, so installing Intel's CPU runtime (the intel extra, 870 MB)." >&2
    "$bin/pip" install -q --disable-pip-version-check -e '.[intel]'
else
    install='apt-get update -qq && apt-get install -y -qq pocl-opencl-icd'
    echo "No OpenCL device passed the self-test; Debian's PoCL gives one on the CPU." >&2
    if command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
        sh -c "$install"
    elif command -v apt-get >/dev/null && sudo -n true 2>/dev/null; then
        sudo sh -c "$install"
    else
        echo "Run this, then make again: sudo apt-get install pocl-opencl-icd" >&2
        exit 1
    fi
fi
"$bin/tuner" devices
