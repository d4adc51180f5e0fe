"""Sweeps, their processes and their reports, from the wheel under Wine."""

import json
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests.commands import TINY
from tests.sweep import sabotage
from tests.sweep.test_interruptions import alive, stored, until
from tests.windows.wine import PATIENCE_S, PYTHON, TUNER, VENV, run, start, windows_path

pytestmark = pytest.mark.windows
SWEEP = ("sweep", TINY, "--method=direct", "--jobs=1")


def pythons():
    """Returns Wine's Python processes by their command lines. Linux sees no parents among them."""
    found = {}
    for process in psutil.process_iter(["cmdline"]):
        line = " ".join(process.info["cmdline"] or ())
        if f"{VENV.parent}/python/python.exe" in line.replace("\\", "/") and alive(process):
            found[process] = line
    return found


def sweeping():
    (parent,) = (process for process, line in pythons().items() if "tuner.process.serve" not in line)
    return parent


def scratch_folders():
    return set((VENV.parent / "prefix").glob("drive_c/users/*/AppData/Local/Temp/conv-tuner-*/"))


def sabotaged(statement):
    """Returns the command with `statement` in each of the direct kernels but the default."""
    Path("sabotaged.py").write_text(
        Path(sabotage.__file__).read_text()
        + "import operator, types, tuner.cli\n"
        + f"change = lambda plan, is_default: plan if is_default else inserted(plan, {statement!r})\n"
        + "sabotage(types.SimpleNamespace(setitem=operator.setitem), 'direct', change)\n"
        + "tuner.cli.main()\n"
    )
    return PYTHON, "sabotaged.py"


def test_intels_runtime_is_found_with_nothing_set_up(folder):
    (device,) = json.loads(run(TUNER, "devices", "--format=json"))
    assert (device["kind"], device["platform"], device["self_test"]) == ("cpu", "Intel(R) OpenCL", "ok")


def test_a_killed_sweep_leaves_nothing_behind_and_is_resumed_and_reported(folder):
    db, earlier = folder / "tuner.db", scratch_folders()
    process = start(TUNER, *SWEEP, "--trials=500")
    until(lambda: db.exists() and len(stored(db)) >= 2)
    assert len(pythons()) == 3 and scratch_folders() > earlier
    sweeping().kill()
    process.communicate(timeout=PATIENCE_S)
    until(lambda: not pythons())
    assert scratch_folders() == earlier
    kept = stored(db)

    assert "2 new configurations" in run(TUNER, *SWEEP, f"--trials={len(kept) + 2}")
    assert stored(db)[: len(kept)] == kept
    assert [status for *_, status in stored(db)] == ["ok"] * (len(kept) + 2)
    assert not pythons() and scratch_folders() == earlier

    assert "direct" in run(TUNER, "report")
    run(TUNER, "report", "--format=html", "-o", "отчёт.html")
    assert "</html>" in (folder / "отчёт.html").read_text()
    run(TUNER, "merge", "*.db", "--db", "all.sqlite")
    assert len(stored(folder / "all.sqlite")) == len(stored(db))


def test_a_crash_is_stored_and_the_sweep_goes_on(folder):
    run(PYTHON, windows_path(Path(__file__).with_name("crashing.py")), *SWEEP, "--trials=2")
    assert [status for *_, status in stored(folder / "tuner.db")] == ["crash", "ok"]


def test_an_endless_kernel_is_ended_at_its_deadline(folder):
    run(*sabotaged(sabotage.ENDLESS), *SWEEP, "--trials=2", "--deadline=10s")
    assert [status for *_, status in stored(folder / "tuner.db")] == ["ok", "timeout"]
    assert not pythons()


def test_ctrl_c_ends_an_endless_kernel_and_frees_the_device_for_a_waiting_sweep(folder):
    def stuck():
        with closing(sqlite3.connect(db, timeout=30)) as connection:
            marked = {uuid for (uuid,) in connection.execute("SELECT trial_uuid FROM running")}
        return marked - {uuid for uuid, *_ in stored(db)}

    db = folder / "tuner.db"
    first = start(*sabotaged(sabotage.ENDLESS), *SWEEP, "--trials=2", "--deadline=1h")
    until(lambda: db.exists() and stored(db) and stuck())
    parent, started = sweeping(), list(pythons())
    second = start(TUNER, *SWEEP, "--trials=1", "--db=second.db")
    assert any("waiting for another sweep" in line for line in second.stderr)
    parent.send_signal(signal.SIGINT)  # which Wine turns into Ctrl-C
    assert "Interrupted" in first.communicate(timeout=20)[1]
    assert first.returncode == 130
    until(lambda: not any(map(alive, started)))
    second.communicate(timeout=PATIENCE_S)
    assert (second.returncode, len(stored(db)), len(stored(folder / "second.db"))) == (0, 1, 1)


def test_a_reader_that_leaves_is_no_error(folder):
    process = start("cmd", "/c", f"{windows_path(TUNER)} layers survey | cmd /c exit")
    assert process.communicate(timeout=PATIENCE_S) == ("", "")
