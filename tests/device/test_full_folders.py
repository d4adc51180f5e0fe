"""A full folder is named, and the exit status is 1. A limit on the size of files stands in for the disk."""

import errno
import os
import resource
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest

from tests.commands import TINY, tuner
from tuner import cli
from tuner.device.address import RemoteMachine
from tuner.device.cache import ProgramCache
from tuner.device.listing import remedy
from tuner.kernels.core.plan import Program
from tuner.kernels.core.target import Target

pytestmark = pytest.mark.slow


def cramped(folder, size_bytes, *args):
    """The command with empty caches. It writes no bytecode, which Python would cut short and then trust."""
    own = {"TMPDIR": str(folder), "TUNER_CACHE": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size_bytes, size_bytes))
    return tuner(*args, cwd=folder, env=os.environ | own, preexec_fn=limit)


def no_space(*filename):
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), *filename)


@pytest.mark.parametrize("size_bytes", [0, 100])
def test_a_sweep_names_the_temporary_folder(tmp_path, size_bytes):
    done = cramped(tmp_path, size_bytes, "sweep", TINY, "--device=portable", "--db=sqlite://")
    if "no device matches" in done.stderr:
        pytest.skip("PoCL is not installed")
    assert done.returncode == 1
    assert f"The temporary folder {tmp_path} is full" in done.stderr
    assert "driver" not in done.stderr


def test_an_export_names_its_folder(tmp_path):
    done = cramped(tmp_path, 100, "export", "--format=runner", "-o", tmp_path / "a.c")
    assert (done.returncode, f"cannot write in {tmp_path}" in done.stderr) == (1, True)


@pytest.mark.parametrize("named", [False, True])
def test_a_bare_error_of_the_system_gets_a_folder(tmp_path, monkeypatch, capsys, named):
    def fail(*_, **__):
        raise no_space(*[str(tmp_path / "file")] * named)

    monkeypatch.setattr(cli, "app", fail)
    monkeypatch.setattr(cli, "hide_passwords", bool)
    monkeypatch.setattr(sys, "argv", ["tuner"])
    with pytest.raises(SystemExit, match="1"):
        cli.main()
    wanted = f"cannot write in {tmp_path}:" if named else f"temporary folder {tempfile.gettempdir()}."
    assert wanted in capsys.readouterr().err


def test_pocls_cache_is_named_only_for_pocl_on_this_machine(tmp_path, monkeypatch):
    def temporary_file(dir, real=tempfile.TemporaryFile):
        if dir == tmp_path:
            raise no_space()
        return real(dir=dir)

    pocl = Target(kind="cpu", platform="Portable Computing Language")
    monkeypatch.delenv("POCL_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert "Install" in remedy(pocl)
    monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)
    assert remedy(pocl, "linking failed").startswith(f"PoCL's cache {tmp_path}/pocl is full")
    assert "Install" in remedy(Target(kind="cpu"))
    assert "Install" in remedy(pocl, remote=RemoteMachine.named("ssh://board", None))
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    assert remedy().startswith(f"PoCL's cache {tmp_path} is full")


def test_the_program_cache_keeps_nothing_of_a_write_that_failed(tmp_path, monkeypatch):
    def cut_short(path, _):
        path.touch()
        raise no_space()

    monkeypatch.setenv("TUNER_CACHE", str(tmp_path))
    monkeypatch.setattr(Path, "write_bytes", cut_short)
    ProgramCache(Target()).put(Program("kernel"), b"binary")
    assert list((tmp_path / "programs").iterdir()) == []
