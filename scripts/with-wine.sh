#!/usr/bin/env bash
# Runs a command with Debian 13's Wine 10 and mingw-w64, on an x86-64 Debian or Ubuntu that is no newer.
#
#   scripts/with-wine.sh wine-stable build/windows/venv/Scripts/tuner.exe devices
#
# The packages are unpacked into build/windows and laid over /usr for this command alone. Nothing is installed.
# Whatever still runs under that Wine is ended with the command.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)/build/windows
export WINEPREFIX=$root/prefix WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
export XDG_RUNTIME_DIR=$root DISPLAY= WAYLAND_DISPLAY=none
unset TMPDIR # Debian's Wine crashes if it is set

if [ ! -e "$root/debian/unpacked" ]; then
    "$(dirname "$0")/unpack-debian.sh" "$root/debian" amd64 wine wine64 gcc-mingw-w64-x86-64-win32
    # Installing Wine's package would put this library in place.
    install -D -t "$WINEPREFIX/drive_c/windows/system32" "$root/debian/usr/x86_64-w64-mingw32/lib/zlib1.dll"
    touch "$root/debian/unpacked"
fi

# Wine's services are started first. Else they would hold the pipes of the first program that needs them.
[ "$(id -u)" = 0 ] && user=() || user=(--map-current-user --keep-caps)
exec unshare "${user[@]}" --mount bash -ec '
    mount -t overlay wine -o "lowerdir=$0/debian/usr:/usr" /usr
    wineserver-stable --persistent
    trap "wineserver-stable --kill" EXIT
    wine-stable wineboot </dev/null >"$0/wine.log" 2>&1
    "$@"' "$root" "$@"
