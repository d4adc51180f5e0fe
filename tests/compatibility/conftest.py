"""first-release/ holds what commit 52008b3 wrote for net.csv on PoCL, its examples, and its interface.

Its files never change. interface.json is what interface.py prints with that commit on the path.
"""

import shutil
from pathlib import Path

import pytest


@pytest.fixture
def old(tmp_path, monkeypatch):
    """The working folder, with a copy of those files."""
    shutil.copytree(Path(__file__).with_name("first-release"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
