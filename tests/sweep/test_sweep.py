"""Sweeps from end to end on the CPU runtime."""

import csv
import math
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.commands import TINY, tuner
from tuner import InputError, Layer, Table, tune
from tuner.db.store import Store
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.sweep import crop
from tuner.sweep.finals import rounds as finals
from tuner.sweep.progress import Bar, Progress

pytestmark = pytest.mark.slow
LAYER = Layer(6, 6, 4, 4, 3, padding=1)


def report(db, *options):
    return list(csv.DictReader(tuner("report", "--db", db, "--format=csv", *options).stdout.splitlines()))


def test_sweep_report_export_and_run(tmp_path):
    source, db, table = tmp_path / "net.csv", tmp_path / "a.db", tmp_path / "table.json"
    source.write_text(
        "height,width,in_channels,out_channels,kernel,stride,tiles\n6,6,4,4,3,1,2x2 6x6\n6,6,4,4,3,2,\n"
    )
    done = tuner("sweep", source, "--device=cpu", "--trials=1", "--cooldown=0", "--db", db)
    assert done.returncode == 0, done.stderr
    assert "2 of 2 layers with a winner" in done.stdout
    rows = report(db)
    assert [(row["method"], row["status"], row["trials"]) for row in rows if row["stride_h"] == "1"] == [
        (method, "ok", "3" if method == "winograd" else "1") for method in METHOD_NAMES
    ]
    assert [row["status"] for row in rows if row["stride_h"] == "2"] == ["ok"] * 3 + ["not-applicable"] * 2
    detailed = tuner("report", "--db", db, "--detail").stdout
    assert "6x6" in detailed
    assert all(0 < float(row["device_us"]) <= float(row["time_us"]) for row in rows if row["status"] == "ok")
    assert "Peak rates: f32" in detailed
    assert [float(row["floor_share"]) > 0 for row in rows if row["floor_share"]] == [True, True]

    again = tuner("sweep", source, "--device=cpu", "--trials=1", "--db", db)
    assert "0 new configurations" in again.stderr
    no_share = {"floor_share": ""}  # a busy machine's peak rates may have been measured again
    assert [row | no_share for row in report(db)] == [row | no_share for row in rows]
    more = tuner("sweep", source, "--device=cpu", "--trials=2", "--method=direct", "--cooldown=0", "--db", db)
    assert "2 new configurations" in more.stderr
    assert [row["status"] for row in report(db)] == [row["status"] for row in rows]

    assert tuner("export", "--db", db, "--format=json", "-o", table).returncode == 0
    example = Path(__file__).parents[2] / "examples" / "run_winners.py"
    ran = subprocess.run([sys.executable, example, table], capture_output=True, text=True, check=True)
    assert ran.stdout.count("measured") == 2


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["no-such-set"], "no-such-set"),
        (["mb1ic4ih2oc4kh3"], "kernel"),
        ([TINY, "--method=magic"], "unknown method"),
        ([TINY, "--device=abacus"], "no device matches"),
        ([TINY, "--dtype=f64"], "unknown type"),
        ([TINY, "--trials=0"], "trials"),
        ([TINY, "--time=soon"], "length of time"),
        ([TINY, "--max-workspace=lots"], "not a size"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(tmp_path, args, cause):
    done = tuner("sweep", *args, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_someone_elses_database_is_left_alone(tmp_path):
    db = tmp_path / "theirs.db"
    with closing(sqlite3.connect(db)) as connection:
        connection.execute("CREATE TABLE trials (x)")
    before = db.read_bytes()
    done = tuner("sweep", TINY, "--db", db)
    assert (done.returncode, done.stderr.count("\n"), db.read_bytes()) == (2, 1, before)


def test_a_full_disk_gets_a_clear_error_and_corrupts_nothing(tmp_path):
    db = tmp_path / "a.db"
    args = ("sweep", TINY, "--device=cpu", "--method=direct", "--cooldown=0", "--db", db)
    assert tuner(*args, "--trials=1").returncode == 0
    before = report(db)

    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))

    done = tuner(*args, "--trials=3", preexec_fn=no_room)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    assert "disk" in done.stderr
    assert report(db) == before


def test_a_layer_with_no_working_method_exits_with_1(tmp_path):
    done = tuner("sweep", "mb1ic4ih6oc4kh3sh2", "--method=fft", "--db", tmp_path / "a.db")
    assert done.returncode == 1
    assert "stride" in done.stdout


def test_what_does_not_fit_is_recorded_and_the_sweep_goes_on(tmp_path):
    huge = Layer(2**15, 2**15, 4, 4, 3)
    table = tune([huge, LAYER], trials=1, methods=["direct"], device="cpu", db=tmp_path / "a.db")
    assert set(table.measured) == {LAYER}
    assert sorted(row["status"] for row in report(tmp_path / "a.db") if row["method"] == "direct") == [
        "ok",
        "too-large",
    ]


def test_a_workspace_limit_holds_and_can_be_lifted(tmp_path):
    options = {
        "trials": 1,
        "methods": ["direct", "gemm"],
        "device": "cpu",
        "cooldown": 0,
        "db": tmp_path / "a.db",
    }
    assert [choice.method for choice in tune([LAYER], max_workspace="0", **options).measured[LAYER]] == [
        "direct"
    ]
    assert "over-workspace" in {row["status"] for row in report(tmp_path / "a.db")}
    assert len(tune([LAYER], **options).measured[LAYER]) == 2
    assert Table.from_db(tmp_path / "a.db", max_workspace=0).lookup(LAYER).method == "direct"


def test_time_alone_stops_the_sweep_and_leaves_a_winner(tmp_path):
    table = tune([LAYER], time="0.01s", device="cpu", db=tmp_path / "a.db")
    assert table.lookup(LAYER).source == "measured"


def test_a_huge_layer_is_screened_on_a_crop_and_its_winner_checked_whole(cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(crop, "_OPERATIONS_PER_UNIT", 1000)
    layer = Layer(200, 6, 4, 4, 3, batch=3, padding=1)
    assert crop.crop(layer, cpu.target) == replace(layer, batch=1, height=48)
    tune([layer], trials=1, methods=["direct"], device="cpu", db=tmp_path / "a.db")
    with Store(tmp_path / "a.db") as store:
        (finalist,) = store.finalists(cpu.target, layer)
    assert finalist.trial.cropped
    assert finalist.outcome.status == "ok"


def test_a_device_that_has_slowed_rests_and_is_timed_again(tmp_path, monkeypatch):
    """Screening is made to read a hundred times too fast, as if the device had been cool then."""
    from tuner.sweep import trials

    scaled, rests = trials._scaled, []
    monkeypatch.setattr(trials, "_scaled", lambda outcome, _: scaled(outcome, 0.01))
    monkeypatch.setattr(finals, "SHORT_US", 0)
    monkeypatch.setattr(finals, "sleep", rests.append)
    with pytest.warns(UserWarning, match="slower than earlier"):
        tune([LAYER], trials=1, methods=["direct"], device="cpu", cooldown="90s", db=tmp_path / "a.db")
    assert rests == [90]


def test_tune_refuses_what_is_no_list_of_layers():
    for layers in ([], "resnet50", [1]):
        with pytest.raises(InputError, match="list of one or more Layer"):
            tune(layers)


def test_a_bare_sweep_says_what_it_takes(tmp_path):
    done = tuner("sweep", "--device=cpu", "--time=0.01s", cwd=tmp_path)
    assert "sweeping winograd-small." in done.stderr
    assert "of 14 layers with a winner" in done.stdout
    assert "the time of 0.01s is too short: the first pass" in done.stderr
    assert done.stderr.endswith(
        "every method and hold the finals on 14 of 14 layers. "
        "To go on, run: tuner sweep --device=cpu --time=0.01s\n"
    )


def test_a_sweep_that_owes_only_finals_shows_their_time(capsys, monkeypatch):
    monkeypatch.setattr("tuner.sweep.progress._LOG_EVERY_S", -1)
    with Bar(shown=True) as bar:
        bar.show(Progress("checking finalists", done=0, to_do=0, finals_s=90, budget_left_s=math.inf))
        bar.show(Progress("searching", done=0, to_do=5, finals_s=0, budget_left_s=math.inf))
    lines = [line.partition("% ")[2] for line in capsys.readouterr().err.splitlines()]
    assert lines == ["checking finalists: 0 trials, 0:01:30 left", "searching: 0 trials"]


@pytest.mark.parametrize("trials", [1, 2])
def test_layers_behind_one_with_a_long_history_still_get_their_turn(tmp_path, monkeypatch, trials):
    monkeypatch.setattr("tuner.sweep.loop._LONG_HISTORY", 0)
    options = {"methods": ["direct"], "device": "cpu", "cooldown": 0, "db": tmp_path / "a.db"}
    tune([LAYER], trials=1, **options)
    tune([LAYER, replace(LAYER, bias=True)], trials=trials, **options)
    assert [row["trials"] for row in report(tmp_path / "a.db")] == [str(trials)] * 2
