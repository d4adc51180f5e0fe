"""Two names for one sshd stand for two boards."""

import pytest

from tests.own.kernels import plain
from tests.runtime.native import quick_cpu
from tuner import Layer, read_trials, tune
from tuner.db.store import Store

pytestmark = pytest.mark.slow
LAYERS = [Layer(size, 6, 4, 4, 3, padding=1) for size in (6, 7)]


def test_two_boards_of_one_kind_share_the_layers(far, tmp_path):
    options = {"trials": 1, "methods": "direct", "jobs": 1, "cooldown": 0, "db": tmp_path / "a.db"}
    table = tune(LAYERS, remote=["ssh:board", "ssh:twin"], device=quick_cpu().target.platform, **options)
    with Store(tmp_path / "a.db") as store:
        units = [one.unit for layer in LAYERS for one in store.finalists(table.target, layer)]
    assert set(table.measured) == set(LAYERS)
    assert sorted(unit.startswith("ssh:twin") for unit in units) == [False, True]


def test_a_users_kernel_travels_to_each_board(far, tmp_path):
    options = {"trials": 2, "jobs": 1, "cooldown": 0, "db": tmp_path / "a.db"}
    mine = plain(weights=lambda layer, p, w: w)
    table = tune(
        LAYERS,
        methods=[mine],
        remote=["ssh:board", "ssh:twin"],
        device=quick_cpu().target.platform,
        **options,
    )
    assert [table.lookup(layer).method for layer in LAYERS] == ["mine", "mine"]
    assert list(read_trials(tmp_path / "a.db").status) == ["ok"] * 4
