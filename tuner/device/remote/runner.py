"""Starts the runner on another machine, after putting it there if it is missing or of another version."""

import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from tuner.device.address import CONNECT_S, RemoteMachine
from tuner.device.remote.link import Link
from tuner.errors import DeviceError, InputError
from tuner.kernels.core.limits import format_size
from tuner.runtime.sources import GREETING_START, runner_greeting, runner_source
from tuner.runtime.wire import LinkError

ANSWER_S = CONNECT_S + 2.0
_INSTALL_S = 180.0
_MAX_RUNNER_BYTES = 32 << 20
_HOW_TO_BUILD = "`tuner export --format runner -o tuner_runner.c` writes its source"

# No text from the user goes into a script.
_FOLDER = (
    'd=$TUNER_CACHE; if [ -z "$d" ]; then d=${XDG_CACHE_HOME:-$HOME/.cache}/conv-tuner; '
    "if [ -w /data/local/tmp ]; then d=/data/local/tmp/conv-tuner; fi; fi; "
    r'if [ -f "$d/environment" ]; then set -a; eval "$(tr -d "\r" <"$d/environment")"; set +a; fi; '
    "c=$(command -v ${CC:-cc} || command -v gcc || command -v clang); "
    'echo "conv-tuner reached ${c:+cc},$(getprop ro.product.cpu.abi 2>/dev/null)"; '
)
_START = _FOLDER + 'exec "$d/runner" "$d"'
_PLACE = (
    _FOLDER + 't=$d/runner-$$; mkdir -p "$d" && MAKE && chmod 700 "$t" && mv -f "$t" "$d/runner" '
    '&& echo "conv-tuner installed"; rm -f "$t"'
)
_COPY, _COMPILE = 'cat >"$t"', '"$c" -std=c99 -O2 -x c - -o "$t" -ldl'
_TRIPLES = {
    "arm64-v8a": "aarch64-linux-android",
    "armeabi-v7a": "armv7a-linux-androideabi",
    "x86_64": "x86_64-linux-android",
    "x86": "i686-linux-android",
}
_ANDROID_API = 24  # Android 7, the first whose adb shell leaves binary streams alone
_installing = threading.Lock()


def start_runner(remote: RemoteMachine, watch: Callable[[Link], Link]) -> Link:
    """Returns a link whose runner has greeted. Every link goes through `watch`, so the caller can end it."""
    ready = _ready_runner(remote.runner) if remote.runner else None

    def install(make: str, data: bytes) -> None:
        with _installing, watch(Link(remote.address, _PLACE.replace("MAKE", make))) as link:
            link.send(data)
            link.send(b"")
            _reach(link)
            if not link.line("conv-tuner installed", _INSTALL_S):
                advice = "Check that it has room, and a compiler that works (or give --runner)"
                raise LinkError(f"cannot put the runner on {remote.address}: {link.cause()}. {advice}")

    replaced = bool(ready) and not remote.host  # at first contact, the user's own takes the place of any
    if ready and replaced:
        install(_COPY, ready)
    while True:
        link = watch(Link(remote.address, _START))
        try:
            compiler, _, abi = _reach(link).partition(",")
            if link.line(GREETING_START, ANSWER_S) == runner_greeting():
                return link
            if replaced:
                advice = "Check that it is built for that machine, in a folder from which programs may run"
                raise LinkError(f"the runner does not start on {remote.address}: {link.cause()}. {advice}")
        except BaseException:
            link.close()
            raise
        link.close()
        if ready or not compiler:
            install(_COPY, ready or _built_for_android(remote, abi))
        else:
            install(_COMPILE, runner_source().encode())
        replaced = True


def _reach(link: Link) -> str:
    line = link.line("conv-tuner reached ", ANSWER_S)
    if line is None:
        raise link.unreachable()
    return line.rpartition(" ")[2]


def _ready_runner(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"--runner: there is no file {path}")
    if path.stat().st_size > _MAX_RUNNER_BYTES:
        raise InputError(f"--runner: {path} is past the limit of {format_size(_MAX_RUNNER_BYTES)}")
    program = path.read_bytes()
    if program.startswith(b"#define"):
        raise InputError(f"--runner: {path} is the runner's source; compile it for the device first")
    if runner_greeting().encode() not in program:
        what = "a runner of another version" if GREETING_START.encode() in program else "not a runner"
        raise InputError(f"--runner: {path} is {what}. Build today's: {_HOW_TO_BUILD}")
    return program


def _built_for_android(remote: RemoteMachine, abi: str) -> bytes:
    otherwise = f"or build the runner yourself and give --runner: {_HOW_TO_BUILD}"
    if abi not in _TRIPLES:
        raise DeviceError(f"{remote.address} has no C compiler. Install one there, {otherwise}")
    if (clang := _ndk_clang()) is None:
        raise DeviceError(f"no Android NDK was found. Set ANDROID_NDK_HOME to one, r19 or later, {otherwise}")
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "tuner_runner.c"), Path(folder, "tuner_runner")
        source.write_text(runner_source(), encoding="utf-8")
        target = f"--target={_TRIPLES[abi]}{_ANDROID_API}"
        command = [clang, target, "-std=c99", "-O2", str(source), "-o", str(program), "-ldl"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            raise DeviceError(f"{clang} could not build the runner: {' '.join(done.stderr.split())[:500]}")
        return program.read_bytes()


def _ndk_clang() -> str | None:
    """Returns the compiler of the NDK that a variable names, else of the newest in the SDK."""
    named = [os.environ.get(name) for name in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK")]
    sdks = [os.environ.get(name) for name in ("ANDROID_HOME", "ANDROID_SDK_ROOT")]
    sdks += [os.path.expanduser(usual) for usual in ("~/Android/Sdk", "~/Library/Android/sdk")]  # noqa: PTH111
    in_sdks = [ndk for sdk in sdks if sdk for ndk in Path(sdk).glob("ndk/*")]
    in_sdks.sort(key=lambda ndk: [int(number) for number in re.findall(r"\d+", ndk.name)], reverse=True)
    for ndk in [*(Path(name) for name in named if name), *in_sdks]:
        for folder in ndk.glob("toolchains/llvm/prebuilt/*/bin"):
            if clang := shutil.which("clang", path=folder):
                return clang
    return None
