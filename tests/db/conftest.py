import pytest

from tuner.db.store import Store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuner.db"


@pytest.fixture
def store(path):
    with Store(path, create=True) as opened:
        yield opened
