"""Oclgrind simulates a device and prints each stray access and each race."""

import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import TUNER, tuner
from tuner.kernels import methods
from tuner.kernels.methods.registry import METHOD_NAMES

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed"),
]


def simulate(tmp_path, *command, options=()):
    log = tmp_path / "results"
    done = subprocess.run(
        ["oclgrind", "--data-races", "--uniform-writes", "--log", log, *options, *command],
        capture_output=True,
        text=True,
        check=False,
    )
    return done, log.read_text() if log.exists() else ""


def test_no_stray_access_and_no_race_in_any_portable_kernel(tmp_path):
    done, results = simulate(tmp_path, sys.executable, "-m", "tests.kernels.under_oclgrind", "4", "0")
    assert done.returncode == 0, done.stderr[-2000:]
    assert results == ""
    sources = "".join(path.read_text() for path in Path(methods.__file__).parents[1].rglob("*.cl"))
    unportable = {
        "clear_arrivals",
        "gemm_mma",
        "gemm_wgmma",
        "pack_scalings",
        "pack_fragments",
        "gemm_dots",
        "gemm_shuffled",
    }
    unportable |= {"copy_memory", "multiply_add"}  # the sweep below runs these two
    assert (
        set(done.stdout.split()) - {"conv"}
        == set(re.findall(r"KERNEL\s+(?:#endif\s+)?void (\w+)", sources)) - unportable
    )


def test_a_stray_access_would_be_seen(tmp_path):
    _, results = simulate(tmp_path, sys.executable, "-m", "tests.kernels.under_oclgrind", "broken", "0")
    assert "Invalid write" in results


def test_a_sweep_on_a_very_small_gpu(tmp_path):
    db = tmp_path / "small.db"
    sweep = [
        *TUNER,
        "sweep",
        "mb1ic8ih9oc8kh3ph1",
        "--device=oclgrind",
        "--trials=3",
        "--cooldown=0",
        f"--db={db}",
    ]
    done, results = simulate(tmp_path, *sweep, options=["--max-wgsize", "64", "--local-mem-size", "8192"])
    assert (done.returncode, results) == (0, ""), done.stderr
    rows = csv.DictReader(tuner("report", "--db", db, "--format=csv").stdout.splitlines())
    assert {(row["method"], row["status"], row["trials"]) for row in rows} == {
        (method, "ok", "3") for method in METHOD_NAMES
    }
