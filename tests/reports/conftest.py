import sys
from types import SimpleNamespace

import pytest

from tests.db.synthetic import GPU, fill
from tuner.cli import main
from tuner.db.store import Store
from tuner.selection.derive import refit


@pytest.fixture
def store(tmp_path):
    """At `tuner.db`, where the `tuner` fixture's commands look."""
    with Store(tmp_path / "tuner.db", create=True) as opened:
        yield opened


@pytest.fixture
def tuner(tmp_path, monkeypatch, capsys, recwarn):
    """Runs a command in a temporary folder, and expects `code` of it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TUNER_DB", raising=False)

    def run(*args, code=0):
        monkeypatch.setattr(sys, "argv", ["tuner", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == code, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def planted_db(tmp_path_factory):
    """80 layers with synthetic times that follow `planted_times`. Tests only read it."""
    path = tmp_path_factory.mktemp("planted") / "tuner.db"
    with Store(path, create=True) as store:
        fill(store, 80)
        refit(store, GPU)
    return path
