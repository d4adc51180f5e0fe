import os
import tempfile

import pytest


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Workers share one program cache. Each has its own temporary folder, and so its own device locks."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNER_CACHE", str(shared / "cache"))
        patch.setenv("TMPDIR", str(base))
        patch.setenv("POCL_CACHE_DIR", str(base / "pocl"))
        patch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
        patch.delenv("TUNER_DB", raising=False)
        patch.setattr(tempfile, "tempdir", str(base))
        yield


@pytest.fixture(scope="session")
def cpu(own_folders):
    from tuner.device.discovery.self_test import choose_device

    return choose_device("cpu")


@pytest.fixture(scope="session")
def executor(cpu):
    from tuner.device.opencl.executor import Executor
    from tuner.device.opencl.platforms import devices

    return Executor.open(devices()[cpu], guarded=True)


@pytest.fixture(scope="session")
def postgres():
    from tests.postgres import running_server

    with running_server() as server:
        yield server
