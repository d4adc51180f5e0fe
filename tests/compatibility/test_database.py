import csv
import hashlib
import json
import os
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest

from tests.compatibility.conftest import first_release_only
from tests.model.graphs import Net
from tuner import Table, read_layers, tune
from tuner.compiler.choosing import for_models
from tuner.compiler.lowering import lowered
from tuner.compiler.passes import final_steps
from tuner.compiler.readers.formats import open_model
from tuner.db.schema import REVISION
from tuner.kernels.core.space import key
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.methods.stored_params import params_today, plan_today

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("old")]

TABLES = ("devices", "layers", "networks", "network_layers", "trials", "rounds", "finalists")
# Of the report's columns, those that today's kernels and rules decide and the file does not.
JUDGED = ("best", "tied", "stale", "checked", "floor_share")


def sql(statement, *values, db="tuner.db"):
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(statement, values)]


def report(tuner, *flags):
    return list(csv.DictReader(tuner("report", "--format=csv", *flags).out.splitlines()))


def assert_reported_as_before(rows):
    before = list(csv.DictReader(Path("report.csv").read_text().splitlines()))
    assert list(rows[0])[: len(before[0])] == list(before[0])
    for was, now in zip(before, rows, strict=True):
        assert now | {name: value for name, value in was.items() if name not in JUDGED} == now


def released_hash(plan):
    """The first release's formula, which takes in all of a program's text."""
    launches = [
        (
            hashlib.sha256(f"{one.program.options}\n{one.program.source}".encode()).hexdigest(),
            *(one.kernel, one.args, one.groups, one.local_size, one.first_group),
        )
        for one in plan.prepare + plan.run
    ]
    buffers = [(one.name, one.role, one.size_bytes, one.image) for one in plan.buffers]
    return hashlib.sha256(repr((buffers, len(plan.prepare), launches)).encode()).hexdigest()[:32]


def test_the_migration_keeps_every_row_and_the_report_every_column(tuner):
    before = {table: sql(f"SELECT * FROM {table}") for table in TABLES}
    assert_reported_as_before(report(tuner))
    assert sql("SELECT * FROM tuner_version") == [{"version_num": REVISION}]
    for table, rows in before.items():
        columns = ", ".join(rows[0]).replace("layer_id", "problem_id AS layer_id")
        assert sql(f"SELECT {columns} FROM {table}") == rows


@pytest.mark.parametrize("read", [lambda: Table.from_db("tuner.db"), lambda: Table.load("table.json")])
def test_a_models_step_runs_the_winner_of_its_bare_layer(old, read):
    table, body, net = read(), read_layers("net.csv")[0], Net()
    path = net.save(old, net.add("Sigmoid", net.conv(net.input(1, 8, 8, 8), 8)))
    steps = final_steps(open_model(path).graph("f32", {"x": (1, 8, 8, 8)}, {}), table.target)
    winner, choice = table.measured[body][0], lowered(steps, for_models(table))[1].choice
    assert (choice.method, choice.source) == (winner.method, "predicted")
    assert choice.params == params_today(body, winner.method, winner.params, table.target)


def test_a_read_only_copy_is_read_and_left_alone(old, tuner, monkeypatch):
    db, access = old / "tuner.db", os.access
    before = db.read_bytes()
    db.chmod(0o444)
    if access(db, os.W_OK):  # as root
        monkeypatch.setattr(
            os, "access", lambda path, mode: Path(path).resolve() != db and access(path, mode)
        )
    assert_reported_as_before(report(tuner))
    assert db.read_bytes() == before


def test_it_merges_whole_and_is_left_alone(old, tuner):
    before = (old / "tuner.db").read_bytes()
    for _ in range(2):
        tuner("merge", "tuner.db", "--db", "new.db")
    assert (old / "tuner.db").read_bytes() == before
    trials = "SELECT uuid, method, params, plan_hash, time_us FROM trials ORDER BY uuid"
    assert sql(trials, db="new.db") == sql(trials)
    assert_reported_as_before(report(tuner, "--db", "new.db"))


@first_release_only
def test_results_are_fresh_while_the_kernels_are_the_same():
    """Where a kernel has been edited since, the file gets the hash that the first release would give it."""
    table = Table.load("table.json")
    for layer, choices in table.measured.items():
        for choice in choices:
            plan = plan_today(layer, choice.method, choice.params, table.target)
            sql("UPDATE trials SET plan_hash = ? WHERE plan_hash = ?", released_hash(plan), choice.plan_hash)
    measured = Table.from_db("tuner.db").measured
    assert [(one.stale, one.checked) for choices in measured.values() for one in choices] == [
        (False, True)
    ] * 4


@first_release_only
def test_under_other_kernels_tuned_parameters_stay_in_use_and_are_measured_first(cpu):
    target, body = cpu.target, read_layers("net.csv")[0]
    sql(
        "UPDATE devices SET name = ?, vendor = ?, compute_units = ?, driver = ?, target = ?",
        *(target.name, target.vendor, target.compute_units, target.driver, json.dumps(asdict(target))),
    )
    sql("UPDATE trials SET code_hash = 'other', plan_hash = 'other ' || id")
    # The file's winners are all defaults, so its one other direct finalist is made to win.
    finalists = sql("SELECT trials.* FROM trials JOIN finalists ON trial_id = id WHERE NOT is_default")
    (trial,) = (one for one in finalists if one["method"] == "direct")
    sql("UPDATE finalists SET time_us = 1, spread_us = 0 WHERE trial_id = ?", trial["id"])
    tuned = params_today(
        body, "direct", json.loads(trial["params"]), target
    )  # this CPU's vectors may be shorter
    default = make_space(body, "direct", target).default
    assert tuned != default

    choice = Table.from_db("tuner.db").lookup(body)
    assert (choice.method, choice.params, choice.stale) == ("direct", tuned, True)

    table = tune([body], db="tuner.db", device="cpu", methods="direct", trials=1, jobs=1, cooldown=0)
    new = sql("SELECT params FROM trials WHERE method = 'direct' AND code_hash != 'other'")
    assert {key(json.loads(row["params"])) for row in new} == {key(default), key(tuned)}
    assert not table.lookup(body).stale
