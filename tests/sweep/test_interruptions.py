"""Sweeps that are killed, interrupted, or started side by side."""

import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
import pytest

from tests.commands import TINY, TUNER, tuner
from tuner.device.lock import exclusive

pytestmark = pytest.mark.slow
PATIENCE_S = 120


def start(db, *options, command=TUNER):
    args = [
        *command,
        "sweep",
        TINY,
        "--device=cpu",
        "--method=direct",
        "--cooldown=0",
        f"--db={db}",
        *options,
    ]
    return subprocess.Popen(args, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def stored(db):
    with closing(sqlite3.connect(db, timeout=30)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        with suppress(sqlite3.OperationalError):  # killed before the schema was made
            return connection.execute("SELECT uuid, params, status FROM trials ORDER BY id").fetchall()
    return []


def until(condition):
    for _ in range(PATIENCE_S * 50):
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError("it never happened")


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def kill(process):
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate()
    until(lambda: not any(map(alive, children)))


def test_killed_at_random_moments_it_loses_and_repeats_nothing(tmp_path):
    db, rng, kept = tmp_path / "a.db", random.Random(0), []
    for turn in range(5):
        process = start(db, "--trials=500", "--jobs=1")
        if turn:
            until(lambda kept=kept: len(stored(db)) > len(kept))
        else:
            until(db.exists)
        time.sleep(rng.uniform(0, 0.4) ** 2)
        seen = stored(db)
        kill(process)
        now = stored(db)
        assert now[: len(kept)] == kept
        assert now[: len(seen)] == seen
        kept = now
    assert len({params for _, params, _ in kept}) == len(kept) >= 4
    assert {status for *_, status in kept} == {"ok"}
    process = start(db, f"--trials={len(kept)}")
    process.communicate()
    assert process.returncode == 0
    assert stored(db) == kept


def test_ctrl_c_and_sigkill_end_even_an_endless_kernel(tmp_path):
    script = (
        "import pytest; from tests.sweep.sabotage import *; from tuner.cli import main\n"
        "sabotage(pytest.MonkeyPatch(), 'direct', lambda p, first: p if first else inserted(p, ENDLESS))\n"
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a shell's & ignores it
        "main()"
    )
    db = tmp_path / "a.db"

    def stuck():
        process = start(db, "--trials=2", "--deadline=1h", command=[sys.executable, "-c", script])

        def marked():
            with closing(sqlite3.connect(db, timeout=30)) as connection:
                return connection.execute("SELECT trial_uuid FROM running").fetchall()

        until(lambda: db.exists() and stored(db))
        earlier = marked() if (tmp_path / "again").exists() else []
        until(lambda: marked() not in ([], earlier))
        (tmp_path / "again").touch()
        time.sleep(0.5)
        return process

    process = stuck()
    assert tuner("report", "--db", db).returncode == 0
    children = psutil.Process(process.pid).children(recursive=True)
    os.kill(process.pid, signal.SIGINT)
    assert "Interrupted" in process.communicate(timeout=PATIENCE_S)[1]
    assert process.returncode == 130
    until(lambda: not any(map(alive, children)))
    kill(stuck())
    assert len(stored(db)) == 1


def test_a_second_sweep_waits_for_the_unit(cpu, tmp_path):
    one_core = cpu.unit.split(",")[0]
    with exclusive(one_core):
        process = start(tmp_path / "a.db", "--trials=1")
        assert any("waiting for another sweep" in line for line in process.stderr)
        assert stored(tmp_path / "a.db") == []
    process.communicate(timeout=PATIENCE_S)
    assert (process.returncode, len(stored(tmp_path / "a.db"))) == (0, 1)
