import os

import pytest

from tests.device.remote.servers import Board
from tests.runtime.native import opencl_environment, quick_cpu
from tuner.device.discovery.self_test import choose_device


@pytest.fixture(scope="session")
def sshd(tmp_path_factory, own_folders):
    board = Board(tmp_path_factory.mktemp("board"), opencl_environment())
    yield board
    board.close()


@pytest.fixture
def board(sshd, monkeypatch):
    monkeypatch.setenv("PATH", f"{sshd.bin}:{os.environ['PATH']}")
    sshd.cable.plugged = True
    return sshd


@pytest.fixture(scope="session")
def listed(sshd):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{sshd.bin}:{os.environ['PATH']}")
        return choose_device(quick_cpu().target.platform, "ssh:board")


@pytest.fixture
def far(board, listed):
    """The CPU, as a device of the board."""
    return listed
