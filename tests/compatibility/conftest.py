"""Each release has a folder with what it wrote for net.csv on PoCL. Those files never change.

interface.json is what interface.py prints with that release on the path. first-release/ is of commit 52008b3.
second-release/ has database 0005, JSON table 1 and a bundle of layers in version 1. Its model.bin, of
version 2, is what commit 14909af exported for model.onnx.
"""

import shutil
from pathlib import Path

import pytest

RELEASES = ["first-release", "second-release"]
first_release_only = pytest.mark.parametrize("old", RELEASES[:1], indirect=True)


@pytest.fixture(params=RELEASES)
def old(request, tmp_path, monkeypatch):
    """The working folder, with a copy of a release's files."""
    shutil.copytree(Path(__file__).with_name(request.param), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
