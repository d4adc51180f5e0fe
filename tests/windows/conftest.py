import os

import pytest

from tests.windows.wine import windows_path


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, whose name has a space and letters that Windows' code page lacks."""
    (made := tmp_path / "my модели").mkdir()
    monkeypatch.chdir(made)
    return made


@pytest.fixture(scope="session", autouse=True)
def plain_environment(own_folders, tmp_path_factory):
    """Nothing that this machine's OpenCL or Python needs reaches the programs for Windows."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("OCL_", "POCL_", "PYTHON", "TMPDIR"))]:
            patch.delenv(name)
        patch.setenv("TUNER_CACHE", windows_path(tmp_path_factory.mktemp("cache")))
        yield
