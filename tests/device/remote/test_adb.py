"""Through the real adb, to Debian's adbd. The NDK is a stand-in that compiles for this machine."""

import contextlib
import subprocess
import sys

import pytest

from tests.device.remote.servers import Phone, script, wait_until
from tests.device.remote.test_ssh import LAYER, interfere, swept
from tests.runtime.native import opencl_environment, quick_cpu
from tuner import DeviceError
from tuner.device.discovery.self_test import choose_device, list_devices
from tuner.runtime.wire import Request

pytestmark = pytest.mark.slow

# Answers adb's first packet with a token to sign, and never takes a signature or a key.
LOCKED_PHONE = """
import socket, struct
AUTH, TOKEN = 0x48545541, bytes(20)
peer = socket.create_server(("127.0.0.1", 5601)).accept()[0].makefile("rwb")
while head := peer.read(24):
    command, kind, _, size = struct.unpack("<4I", head[:16])
    peer.read(size)
    if (command, kind) != (AUTH, 3):
        peer.write(struct.pack("<6I", AUTH, 1, 0, 20, 0, AUTH ^ 0xFFFFFFFF) + TOKEN)
        peer.flush()
"""


@pytest.fixture(scope="module")
def phone(tmp_path_factory):
    phone = Phone(tmp_path_factory.mktemp("phone"), opencl_environment())
    with pytest.MonkeyPatch.context() as patch:
        for name, value in phone.environment.items():
            patch.setenv(name, value)
        yield phone
    phone.close()


def test_a_sweep_builds_the_runner_with_the_ndk_and_outlasts_a_disconnection(phone, tmp_path, monkeypatch):
    for name in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK", "ANDROID_HOME", "ANDROID_SDK_ROOT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(DeviceError, match=r"no Android NDK was found\. Set ANDROID_NDK_HOME.*--runner"):
        list_devices(f"adb:{phone.serial}")

    clang, ndks = "toolchains/llvm/prebuilt/linux-x86_64/bin/clang", tmp_path / "Android" / "Sdk" / "ndk"
    script(ndks / "9.0.1" / clang, "exit 1")
    script(ndks / "27.2.1" / clang, '[ "$1" = --target=aarch64-linux-android24 ] && shift && cc "$@" -O0')
    device = choose_device(quick_cpu().target.platform, f"adb:{phone.serial}")
    assert (device.target, device.unit) == (quick_cpu().target, f"adb:{phone.serial}/cpu")

    pending = interfere(monkeypatch, Request.COMPARE, {2: lambda: phone.adb("disconnect", phone.serial)})
    with pytest.warns(UserWarning, match="lost the link to adb:"):
        table, trials = swept(device, tmp_path / "a.db", (LAYER,))
    assert not pending
    assert [one.outcome.status for one in trials] == ["ok", "ok"]
    assert table.lookup(LAYER).checked
    wait_until(lambda: not list((phone.home / "scratch").iterdir()))


def test_an_absent_or_unauthorised_phone_gets_the_cause_and_the_remedy(phone):
    with pytest.raises(DeviceError, match=r"'R58M' not found\. Plug it in"):
        list_devices("adb:R58M")

    def seen():
        with contextlib.suppress(subprocess.TimeoutExpired):  # it waits for the phone's owner
            subprocess.run(
                ["adb", "connect", "127.0.0.1:5601"], capture_output=True, timeout=0.5, check=False
            )
        return "unauthorized" in phone.adb("devices")

    locked = phone.beside(sys.executable, "-c", LOCKED_PHONE)
    try:
        wait_until(seen)
        with pytest.raises(DeviceError, match=r"unauthorized.*Unlock the phone"):
            list_devices("adb:127.0.0.1:5601")
    finally:
        locked.kill()
        locked.wait()
