"""Results outlive edits to the kernels. The edits are made to a copy of the package, which then runs."""

import csv
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.commands import TINY, tuner
from tuner.db.records import Finalist
from tuner.db.store import Store

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
SWEEP = ("sweep", TINY, "--device=cpu", "--cooldown=0")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A database whose direct winner is not the default, which is made to read slow."""
    folder = tmp_path_factory.mktemp("tuned")
    assert tuner(*SWEEP, "--method=direct", "--trials=2", cwd=folder).returncode == 0
    with Store(folder / "tuner.db") as store:
        (target,), (network,) = store.targets(), store.networks()
        default, other = store.trials(target, network.layers[0], "direct")
        finalists = [Finalist(other, other.outcome), Finalist(default, replace(default.outcome, time_us=1e6))]
        store.set_finalists(target, network.layers[0], finalists)
    return folder / "tuner.db", other.params


@pytest.fixture
def edited(tuned, tmp_path):
    shutil.copy(tuned[0], tmp_path)
    shutil.copytree(ROOT / "tuner", tmp_path / "site" / "tuner")

    def edit(name, old, new):
        (path,) = (tmp_path / "site").rglob(name)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return lambda *args: tuner(*args, cwd=tmp_path, env=environment)

    return edit


def winner(run):
    (entry,) = json.loads(run("export", "--format=json").stdout)["entries"]
    return entry["results"][0]


def test_an_edit_to_an_unused_branch_leaves_results_fresh(tuned, edited):
    run = edited(
        "epilogue.cl", "#if RELU6\n", "#if HARD_SWISH\n    value *= 2;\n#endif\n#if RELU6\n    value += 1;\n"
    )
    assert (winner(run)["params"], winner(run)["stale"]) == (tuned[1], False)
    assert "0 new configurations" in run(*SWEEP, "--method=direct", "--trials=2").stderr
    assert not winner(run)["stale"]


def test_after_a_real_change_the_tuned_parameters_stay_in_use_and_are_timed_first(tuned, edited, tmp_path):
    run = edited("epilogue.cl", "    return value;", "    return +value;")
    assert (winner(run)["params"], winner(run)["stale"]) == (tuned[1], True)
    # Even a sweep of another method, with room for the defaults alone, must not lose them.
    assert "2 new configurations" in run(*SWEEP, "--method=implicit-gemm", "--trials=1").stderr
    with Store(tmp_path / "tuner.db") as store:
        (evidence,) = store.evidence(store.targets()[0])
    assert [one.trial.params for one in evidence.finalists if one.trial.method == "direct"] == [tuned[1]]
    assert {row["stale"] for row in csv.DictReader(run("report", "--format=csv").stdout.splitlines())} == {
        "0"
    }
