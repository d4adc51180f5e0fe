#!/usr/bin/env bash
# Unpacks packages of Debian 13, with all that they depend on, into a folder. It needs no privileges.
#
#   scripts/unpack-debian.sh FOLDER ARCHITECTURE PACKAGE...
#
# $NEWER may name a suite whose packages are preferred, such as trixie-backports.
set -euo pipefail
root=$1 architecture=$2
shift 2
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT
mkdir -p "$root" "$work"/{lists,archives}/partial
key=/usr/share/keyrings/debian-archive-keyring.gpg
for suite in trixie ${NEWER:-}; do
    echo "deb [signed-by=$key] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} $suite main"
done >"$work/sources.list"
apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$work/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$work"
    -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
    -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" install -t "$suite" --download-only --yes --no-install-recommends "$@"
for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
