"""Getting to a machine and putting the runner there, and what is said when that cannot be done."""

import json
import os
import random
import shutil
import socket
import subprocess

import pytest

from tests.commands import tuner
from tests.device.remote.servers import free_port, script
from tests.runtime.native import opencl_environment, quick_cpu
from tuner import DeviceError, InputError
from tuner.device.address import Address
from tuner.device.discovery.self_test import list_devices
from tuner.device.remote import runner
from tuner.runtime.sources import runner_greeting, runner_source

pytestmark = pytest.mark.slow


@pytest.fixture
def home(far, board, tmp_path):
    """The board's folder, which gets its runner back afterwards."""
    shutil.copy(board.home / "runner", tmp_path / "ready")
    yield board.home
    (board.home / "environment").unlink(missing_ok=True)
    (board.home / "runner").unlink(missing_ok=True)
    shutil.copy(tmp_path / "ready", board.home / "runner")


@pytest.mark.parametrize(
    "text",
    ["board", "ssh:", "adb:", "telnet:a", "ssh:-oProxyCommand=id", "ssh:-l@a", "ssh:me@-v", "ssh:a b",
     "ssh:a;id", "ssh:$(id)", "ssh:a\nb", "ssh:a:0", "ssh:a:99999", "adb:-d", "adb:`id`",
     "ssh:" + "a" * 10**6],
    ids=lambda text: ascii(text[:20]),
)  # fmt: skip
def test_a_bad_address_is_refused_before_anything_is_run(text, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    with pytest.raises(InputError, match="--remote takes"):
        list_devices(text)


def test_no_accepted_name_can_be_an_option_or_reach_a_shell():
    rng, accepted = random.Random(0), 0
    for _ in range(20_000):
        name = "".join(
            rng.choices("ab1-@:.[]%_+ ;$`'\"\\|&*\né", [9] * 3 + [4] * 3 + [1] * 18, k=rng.randint(1, 7))
        )
        try:
            address = Address.parse(rng.choice(["ssh:", "adb:"]) + name)
        except InputError:
            continue
        accepted += 1
        *start, line = address.command("true")
        given = start[-1] if address.tool == "ssh" else start[2]
        assert line == "sh -c true"
        assert start[-2] == "--" or start[1] == "-s"
        assert not given.startswith("-")
        assert "@-" not in given[given.rfind("@") :]
        assert not set(given) & set(" ;$`'\"\\|&*\né")
    assert accepted > 1000
    assert Address.parse("SSH://me@[fe80::1%eth0]:2222").command("")[-4:-1] == [
        "-p2222",
        "--",
        "me@fe80::1%eth0",
    ]


def test_an_unreachable_host_gets_the_cause_and_the_remedy(board, monkeypatch):
    for name, words in {
        f"board:{free_port()}": "Connection refused. Check that the machine is on",
        "stranger": "Host key verification failed. Log in once",
        "keyless": "Permission denied .* ssh-copy-id",
    }.items():
        with pytest.raises(DeviceError, match=f"cannot reach ssh:{name}: .*{words}"):
            list_devices(f"ssh:{name}")
    assert runner.ANSWER_S < 13
    monkeypatch.setattr(runner, "ANSWER_S", 0.5)
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        pytest.raises(DeviceError, match=r"no answer in time\. Check"),
    ):
        list_devices(f"ssh:board:{mute.getsockname()[1]}")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(DeviceError, match=r"ssh is not on the PATH\. Install"):
        list_devices("ssh:board")


def test_a_machine_without_opencl_gets_the_cause_and_the_remedy(home, tmp_path):
    (home / "environment").write_text("TUNER_OPENCL_LIBRARY=/nowhere/libOpenCL.so\r\n")  # as from Windows
    done = tuner("sweep", "--remote=ssh:board", "--db", tmp_path / "a.db")
    assert done.returncode == 1
    assert "/nowhere/libOpenCL.so cannot be used" in done.stderr
    assert "Install the GPU's OpenCL driver there" in done.stderr
    assert not (tmp_path / "a.db").exists()
    (home / "environment").write_text(
        "unset TUNER_OPENCL_LIBRARY OCL_ICD_FILENAMES PYOPENCL_HOME; OCL_ICD_VENDORS=/nowhere\n"
    )
    with pytest.raises(DeviceError, match=r"(no OpenCL library was found|has no platform)\. Install"):
        list_devices("ssh:board")


def test_a_library_is_found_by_a_vendors_name_and_may_hand_out_its_routines(home, tmp_path):
    """As a Pixel's does."""
    real = opencl_environment()["TUNER_OPENCL_LIBRARY"]
    (tmp_path / "pixel.c").write_text(
        "#include <dlfcn.h>\nstatic void *real;\n"
        f'void enableOpenCL(void) {{ real = dlopen("{real}", RTLD_LAZY); }}\n'
        "void *loadOpenCLPointer(const char *name) { return real ? dlsym(real, name) : 0; }\n"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "pixel.c", "-olibOpenCL-pixel.so"], cwd=tmp_path, check=True)
    for name in ("libOpenCL.so.1", "libOpenCL.so"):
        (tmp_path / name).write_text("broken, and in front of any real one" * 9)
    (home / "environment").write_text(
        f"unset TUNER_OPENCL_LIBRARY; LD_LIBRARY_PATH={tmp_path}:$LD_LIBRARY_PATH\n"
    )
    assert quick_cpu().target.identity in [one.target.identity for one in list_devices("ssh:board")]


def test_a_runner_of_another_version_is_replaced_or_refused(home, tmp_path):
    ready, greeting = (tmp_path / "ready").read_bytes(), runner_greeting().encode()
    (tmp_path / "old").write_bytes(ready.replace(greeting, greeting[:-4] + b"past"))
    (tmp_path / "source").write_text(runner_source())
    (tmp_path / "foreign").write_bytes(ready[:18] + b"\xf3\0" + ready[20:])  # for another processor
    for name, words in {
        "old": "another version",
        "source": "compile it",
        "none": "no file",
        "/bin/sh": "not a runner",
    }.items():
        with pytest.raises(InputError, match=words):
            list_devices("ssh:board", tmp_path / name)
    with pytest.raises(InputError, match="goes with --remote"):
        list_devices(None, tmp_path / "ready")
    with pytest.raises(DeviceError, match=r"does not start on ssh:board: .*built for that machine"):
        list_devices("ssh:board", tmp_path / "foreign")

    (home / "runner").write_bytes((tmp_path / "old").read_bytes())
    (home / "environment").write_text("PATH=/nowhere\n")
    with pytest.raises(DeviceError, match=r"has no C compiler.*--runner"):
        list_devices("ssh:board")
    script(tmp_path / "cc", "echo no space left >&2; exit 1")
    (home / "environment").write_text(f"CC={tmp_path}/cc\n")
    with pytest.raises(DeviceError, match="cannot put the runner on ssh:board: no space left"):
        list_devices("ssh:board")
    (home / "environment").unlink()
    assert list_devices("ssh:board")
    assert greeting in (home / "runner").read_bytes()


def test_devices_takes_a_runner_built_from_the_exported_source(home, tmp_path):
    assert tuner("export", "--format=runner", "-otuner_runner.c", cwd=tmp_path).returncode == 0
    subprocess.run(["cc", "tuner_runner.c", "-oown", "-ldl"], cwd=tmp_path, check=True)
    left = home / "scratch" / "oldone"  # by a power cut
    left.mkdir()
    (left / "lock").touch()
    os.utime(left / "lock", (0, 0))
    if "intel" in quick_cpu().target.platform.lower():  # then PoCL need not build too
        (home / "environment").write_text("unset PYOPENCL_HOME LD_LIBRARY_PATH\n")
    done = tuner("devices", "--remote=ssh:board", "--runner=own", "--format=json", cwd=tmp_path)
    assert {(one["unit"], one["self_test"]) for one in json.loads(done.stdout)} == {("ssh:board/cpu", "ok")}
    assert (home / "runner").read_bytes() == (tmp_path / "own").read_bytes()
    assert not left.exists()
