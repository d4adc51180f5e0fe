"""All times here are made up."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.commands import tuner
from tests.db.synthetic import GPU, LAYER, add_round, fill, outcome, random_layer, trial
from tuner import InputError, StorageError, Table
from tuner.db import merge as merging
from tuner.db.devices import imported_target
from tuner.db.records import Finalist
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.core.network import Network
from tuner.reports.report import make_report
from tuner.results.devices import Scope
from tuner.results.picking import pick

pytestmark = pytest.mark.slow
MALI = replace(GPU, name="Mali-G52")


def merge(db, sources):
    return merging.merge(db, sources, pick)


def made(path, *rounds, target=GPU):
    with Store(path, create=True) as store:
        for times_us in rounds:
            add_round(store, LAYER, times_us, target)
    return path


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def times(db):
    return {choice.method: choice.time_us for choice in Table.from_db(db).measured[LAYER]}


def files(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def test_two_boards_become_one_database_and_a_second_merge_changes_nothing(tmp_path):
    (boards := tmp_path / "boards").mkdir()
    for name, target in (("a", GPU), ("b", MALI)):
        with Store(boards / f"{name}.db", create=True) as store:
            fill(store, 14, target=target)
            add_round(store, LAYER, {"direct": 3.0}, target, host=name, unit="gpu:0")
            store.set_peak_rates(target, {"f32": 9.0, "memory_gb_s": 8.0, "launch_us": 7.0})
    before, db = files(boards), tmp_path / "all.db"
    done = tuner("merge", *sorted(boards.iterdir()), "--db", db)
    assert done.returncode == 0, done.stderr
    once = dump(db)
    assert tuner("merge", boards / "b.db", db, boards / "a.db", "--db", db).returncode == 0
    assert dump(db) == once
    assert files(boards) == before
    for name, target in (("a", GPU), ("b", MALI)):
        source, scope = boards / f"{name}.db", Scope(device=target.name)
        assert make_report(db, scope, "csv") == make_report(source, scope, "csv")
        assert Table.from_db(db, target.name).rule

    merge(tmp_path / "further.db", [db])
    devices = json.loads(make_report(tmp_path / "further.db", Scope(), "json"))["devices"]
    sources = [(r["host"], r["unit"], r["origin"]) for one in devices for r in one["results"] if r["host"]]
    assert sources == [("b", "gpu:0", "b.db"), ("a", "gpu:0", "a.db")]


def test_into_a_server_and_out_again(postgres, tmp_path):
    url, source = postgres.new_database(), tmp_path / "a.db"
    with Store(source, create=True) as store:
        fill(store, 5)
    first, second = merge(url, [source, source])
    assert first.trials == second.known > second.trials == second.rounds == 0
    with Store(url) as store:
        add_round(store, LAYER, {"direct": 3.0})
    merge(tmp_path / "b.db", [url])
    assert make_report(tmp_path / "b.db", Scope(), "csv") == make_report(url, Scope(), "csv")
    with Store(tmp_path / "b.db") as store:
        assert store.finalists(GPU, LAYER)[0].trial.origin == url.replace(url[13 : url.index("@") + 1], "")


@pytest.mark.parametrize("order", [1, -1])
def test_of_rounds_held_apart_the_better_counts_and_gains_the_methods_that_it_lacks(tmp_path, order):
    quick = made(tmp_path / "a.db", {"direct": 1.0}, {"direct": 5.0, "gemm": 9.0})
    slow = made(tmp_path / "b.db", {"direct": 6.0, "gemm": 7.0, "fft": 8.0})
    merge(tmp_path / "all.db", [quick, slow][::order])
    assert times(tmp_path / "all.db") == {"direct": 5.0, "gemm": 9.0, "fft": 8.0}


def test_a_later_round_replaces_the_one_that_it_followed_even_if_slower(tmp_path):
    old = made(tmp_path / "old.db", {"direct": 5.0})
    new = made(shutil.copy(old, tmp_path / "new.db"), {"direct": 8.0})
    for number, sources in enumerate(([old, new], [new, old])):
        merge(tmp_path / f"{number}.db", sources)
        assert times(tmp_path / f"{number}.db") == {"direct": 8.0}


def test_what_failed_on_one_side_cannot_win_from_the_other(tmp_path):
    cheat, honest = (Finalist(trial(), outcome(us)) for us in (1.0, 5.0))
    for name, first in (("a", cheat), ("b", replace(cheat, outcome=outcome(None, Status.WRONG)))):
        with Store(tmp_path / f"{name}.db", create=True) as store:
            store.set_finalists(GPU, LAYER, [first, honest])
    for into, source in ("ab", "ba"):
        merge(tmp_path / f"{into}{source}.db", [tmp_path / f"{into}.db", tmp_path / f"{source}.db"])
        assert times(tmp_path / f"{into}{source}.db") == {"direct": 5.0}


@pytest.mark.parametrize("seed", range(5))
def test_databases_that_are_swept_and_merged_at_random_keep_every_trial_once(tmp_path, seed):
    rng, paths = random.Random(seed), [made(tmp_path / f"{number}.db") for number in range(3)]
    layers, held = [random_layer(rng) for _ in range(2)], {path: set() for path in paths}
    for _ in range(14):
        into, source = rng.sample(paths, 2)
        if rng.random() < 0.5:
            with Store(into) as store:
                times_us = {
                    method: rng.uniform(1, 9) for method in rng.sample(["direct", "gemm"], rng.randint(1, 2))
                }
                held[into] |= {one.trial.uuid for one in add_round(store, rng.choice(layers), times_us)}
            continue
        (added,) = merge(into, [source])
        assert added.trials == len(held[source] - held[into])
        held[into] |= held[source]
        once = dump(into)
        merge(into, [source])
        assert dump(into) == once
        with closing(sqlite3.connect(into)) as connection:
            assert sorted(uuid for (uuid,) in connection.execute("SELECT uuid FROM trials")) == sorted(
                held[into]
            )
            assert connection.execute("PRAGMA foreign_key_check").fetchall() == []


def test_an_older_drivers_results_do_not_make_the_present_ones_stale(tmp_path):
    updated = replace(GPU, driver="2.0")
    old, new = (
        made(tmp_path / "old.db", {"direct": 1.0}),
        made(tmp_path / "new.db", {"direct": 2.0}, target=updated),
    )
    for number, sources in enumerate(([old, new], [new, old])):
        merge(tmp_path / f"{number}.db", sources)
        assert Table.from_db(tmp_path / f"{number}.db").target == updated


def test_networks_of_one_name_and_imported_times_are_all_kept(tmp_path):
    for name, count, time_us in (("a", 1, 4.0), ("b", 2, 3.0)):
        with Store(tmp_path / f"{name}.db", create=True) as store:
            store.add_network(Network("net", (replace(LAYER, count=count),)))
            store.add_imported([(imported_target("npu"), LAYER, "mine", time_us, {"tile": 4})])
    for _ in range(2):
        merge(tmp_path / "a.db", [tmp_path / "b.db"])
    with Store(tmp_path / "a.db") as store:
        counts = {one.name: one.layers[0].count for one in store.networks()}
    assert counts == {"net": 1, f"net (from {tmp_path / 'b.db'})": 2}
    assert times(tmp_path / "a.db") == {"mine": 3.0}


def test_a_source_of_the_first_schema_is_read_and_left_as_it_was(tmp_path):
    (folder := tmp_path / "old").mkdir()
    shutil.copy(Path(__file__).parents[1] / "compatibility/first-release/tuner.db", folder / "a.db")
    with closing(sqlite3.connect(folder / "a.db", isolation_level=None)) as connection:
        for column in (
            "devices ceilings",
            "trials origin",
            "finalists host",
            "finalists unit",
            "imported_times origin",
        ):
            connection.execute("ALTER TABLE {} DROP COLUMN {}".format(*column.split()))
        connection.execute("UPDATE tuner_version SET version_num = '0001'")
    before = files(folder)
    merge(tmp_path / "all.db", [folder / "a.db"])
    assert files(folder) == before
    assert Table.from_db(tmp_path / "all.db").measured == Table.from_db(folder / "a.db").measured != {}


def test_a_source_that_a_sweep_is_writing_gives_what_it_has(store, path, tmp_path):
    add_round(store, LAYER, {"direct": 5.0})
    merge(tmp_path / "all.db", [path])
    assert times(tmp_path / "all.db") == {"direct": 5.0}


def overwrite_its_trials(path):
    with closing(sqlite3.connect(path)) as connection:
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'trials'").fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)


def garble_a_row(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE trials SET params = '{'")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "no database at"),
        (lambda path: path.write_text("height,width\n" * 20), "not a tuner database"),
        (lambda path: path.write_bytes(b""), "holds no results"),
        (overwrite_its_trials, "is damaged"),
        (garble_a_row, "is damaged"),
    ],
)
def test_one_bad_source_is_named_and_nothing_is_merged(tmp_path, spoil, cause):
    db, good, bad = (made(tmp_path / f"{name}.db", {"direct": 1.0}) for name in ("all", "good", "bad"))
    spoil(bad)
    before = dump(db)
    with pytest.raises(InputError, match=cause) as caught:
        merge(db, [good, bad])
    assert "bad.db" in str(caught.value)
    assert dump(db) == before


def test_a_failure_to_write_names_the_database_that_was_written(tmp_path):
    db, source = made(tmp_path / "all.db"), made(tmp_path / "a.db", {"direct": 1.0})
    with closing(sqlite3.connect(db)) as connection:
        connection.execute(
            "CREATE TRIGGER no BEFORE INSERT ON trials BEGIN SELECT raise(FAIL, 'no room'); END"
        )
    with pytest.raises(StorageError, match=r"all\.db failed: no room"):
        merge(db, [source])
