import os
import tempfile

import pytest

from tests.mobile.compilers import GPUS, Compiler


@pytest.fixture(scope="session", autouse=True)
def under_mesa():
    assert os.environ.get("RUSTICL_ENABLE") == "llvmpipe", "run these tests with `make test-mobile`"


@pytest.fixture(scope="session")
def llvmpipe(own_folders):
    from tuner.device.discovery.self_test import choose_device

    return choose_device("llvmpipe")


@pytest.fixture(scope="session", params=GPUS)
def compiler(request):
    with tempfile.TemporaryDirectory() as folder:
        started = Compiler(request.param, folder)
        yield started
        started.close()
