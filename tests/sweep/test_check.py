"""`check` and `compare` on real kernels. A fault is put into the plan that the device then runs."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from tuner import Layer, Table, tune
from tuner.cli import main
from tuner.db.records import Trial
from tuner.db.store import Store
from tuner.errors import NotApplicable, Status
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.tensor import LayerTensors
from tuner.kernels.methods.registry import METHODS
from tuner.sweep import check as checking

pytestmark = pytest.mark.slow
LAYER = Layer(12, 12, 8, 8, (3, 3), padding=1, name="body")
GENEROUS = ("--max-slowdown", "24")  # a loaded machine stays under it, and 1,000 launches do not


def sweep(db):
    tune([LAYER], trials=2, methods=["direct"], sampler="random", db=db, device="cpu", name="net", cooldown=0)
    return db


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("swept") / "tuner.db")


@pytest.fixture
def db(swept, tmp_path):
    return shutil.copy(swept, tmp_path / "tuner.db")


@pytest.fixture
def run(monkeypatch, capsys, recwarn):
    def run(*args, code):
        monkeypatch.setattr(sys, "argv", ["tuner", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == code, out + err
        return " ".join((out or err).split())

    return run


@pytest.fixture
def check(run, db, monkeypatch):
    """The device counts as quiet, however busy the machine that runs the tests is."""
    monkeypatch.setattr(checking, "present_slowdown", lambda *_: 1.0)
    return lambda *flags, code: run("check", "--db", db, "--cooldown", "0", *GENEROUS, *flags, code=code)


@pytest.fixture
def spoil(monkeypatch):
    """Makes direct slow or wrong: in every configuration, or in `only` that one."""
    direct = METHODS["direct"]

    def slow(task, params, target):
        plan = direct.plan(task, params, target)
        return replace(plan, run=plan.run * 1000)

    def wrong(task, params, target):
        return direct.plan(LayerTensors.of(replace(LAYER, padding=(0, 2, 0, 2))), params, target)

    def spoil(fault, only=None):
        def plan(task, params, target):
            chosen = {"slow": slow, "wrong": wrong}[fault] if only in (None, params) else direct.plan
            return chosen(task, params, target)

        monkeypatch.setitem(METHODS, "direct", replace(direct, plan=plan))

    return spoil


def edit(db, *statements):
    with closing(sqlite3.connect(db)) as connection, connection:
        for statement in statements:
            connection.execute(statement)


def dump(db):
    with closing(sqlite3.connect(db)) as connection:
        return list(connection.iterdump())


def finalists(db):
    with Store(db) as store:
        return store.finalists(store.targets()[0], LAYER)


def test_two_runs_of_the_same_thing_pass(check, run, db, tmp_path):
    before = dump(db)
    assert check(code=0).startswith("Passed. 1 layer")
    assert dump(db) == before
    assert run("compare", db, sweep(tmp_path / "again.db"), *GENEROUS, code=0).startswith("Passed. 1 layer")


def test_a_slowdown_fails_both(check, run, db, swept, spoil):
    spoil("slow")
    text = check("--update", code=1)
    assert text.startswith("FAILED. 1 layer: 1 slower (1 past 2400%)")
    assert "slower, past the limit" in run("compare", swept, db, *GENEROUS, code=1)
    assert "1 faster" in run("compare", db, swept, code=0)


def test_a_wrong_result_fails_both(check, run, db, spoil, tmp_path):
    spoil("wrong")
    assert "body direct wrong, error" in check(code=1)
    assert "body direct wrong, error" in run("compare", db, sweep(tmp_path / "wrong.db"), *GENEROUS, code=1)
    assert LAYER in Table.from_db(db).measured
    check("--update", code=1)
    assert LAYER not in Table.from_db(db).measured


@pytest.mark.parametrize(("fault", "verdict"), [("slow", "slower"), ("wrong", "wrong")])
def test_a_runner_up_takes_the_place_of_a_spoilt_winner(check, db, spoil, fault, verdict):
    with Store(db) as store:
        target = store.targets()[0]
        winner = next(o for o in finalists(db) if o.trial.params == Table.from_db(db).lookup(LAYER).params)
        other = next(t for t in store.trials(target, LAYER, "direct") if t.uuid != winner.trial.uuid)
        behind = replace(winner.outcome, time_us=100 * winner.outcome.time_us)
        store.set_finalists(target, LAYER, [winner, replace(winner, trial=other, outcome=behind)])
    spoil(fault, only=winner.trial.params)
    (layer,) = json.loads(check("--update", "--format", "json", code=1))["layers"]
    assert (layer["verdict"], layer["new_best"]["params"]) == (verdict, other.params)
    assert Table.from_db(db).lookup(LAYER).params == other.params


def test_results_of_an_older_driver_are_checked_on_todays(check, run, db, monkeypatch):
    def too_large(task, target):
        raise NotApplicable("gemm", "im2col", "no room", Status.TOO_LARGE)

    monkeypatch.setitem(METHODS, "gemm", replace(METHODS["gemm"], space=too_large))
    with Store(db) as store:
        (target,) = store.targets()
        store.add_trial(
            target, Trial(problem=LAYER, method="gemm", params={}, outcome=Outcome(status=Status.TOO_LARGE))
        )
    today = target.driver
    edit(db, "UPDATE devices SET driver = 'old', target = json_set(target, '$.driver', 'old')")
    before, old = dump(db), finalists(db)
    text = check(code=0)
    assert "driver old today:" in text
    assert "With --update, today's results become the table's" in text
    assert dump(db) == before

    check("--update", code=0)
    table = Table.from_db(db)
    assert (table.target.driver, table.lookup(LAYER).checked) == (today, True)
    assert {one.trial.uuid for one in old}.isdisjoint(one.trial.uuid for one in finalists(db))
    report = run("report", "--detail", "--db", db, code=0)
    assert "Gain over the defaults" in report
    assert "body gemm too-large" in report
    assert "driver old B:" in run("compare", "old", today, "--db", db, *GENEROUS, code=0)


def test_a_winner_that_todays_kernels_do_not_take_gives_way_to_the_nearest_that_they_do(check, db):
    tuned = [one.trial.params for one in finalists(db)]
    edit(db, "UPDATE trials SET params = json_set(params, '$.retired', 1), code_hash = 'older'")
    check("--update", code=0)
    assert sorted(map(str, tuned)) == sorted(str(one.trial.params) for one in finalists(db))
    edit(db, "UPDATE trials SET method = 'withdrawn'")
    assert "today's kernels have no configuration like it" in check(code=1)


def test_peak_rates_that_a_winner_beats_are_measured_again(check, run, db):
    def rate():
        with Store(db) as store:
            return store.peak_rates(store.targets()[0])["f32"]

    for command in (lambda: sweep(db), lambda: check("--update", code=0)):
        edit(db, "UPDATE devices SET ceilings = json_set(ceilings, '$.f32', 1e-6)")
        assert "are too low" in run("report", "--db", db, code=0)
        command()
        assert rate() > 0.01


def test_bad_input_is_refused_in_one_line(check, run, db, tmp_path):
    assert "fraction from 0 up" in check("--max-slowdown", "nan", code=2)
    assert "no stored winner" in check("--dtype", "f16", code=2)
    edit(db, "UPDATE devices SET name = 'Other', target = json_set(target, '$.name', 'Other')")
    assert "the database has 'Other'" in check("--device", "cpu", code=2)
    Store(tmp_path / "empty.db", create=True).close()
    assert "tuner sweep" in run("check", "--db", tmp_path / "empty.db", code=2)
