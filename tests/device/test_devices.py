import json
import os

import pytest

from tests.commands import tuner
from tuner import DeviceError, InputError
from tuner.device.cache import ProgramCache
from tuner.device.listing import Device, candidates
from tuner.device.measure import timing
from tuner.device.opencl.executor import Executor
from tuner.kernels.core.plan import Program
from tuner.kernels.core.target import Target

pytestmark = pytest.mark.slow


def test_devices_lists_each_once_with_its_self_test(cpu):
    done = tuner("devices", "--format=json")
    entries = json.loads(done.stdout)
    assert done.returncode == 0
    assert len({(entry["name"], entry["driver"], entry["unit"]) for entry in entries}) == len(entries)
    assert sum(entry["default"] for entry in entries) == 1
    assert [e["self_test"] for e in entries if e["name"] == cpu.target.name] == ["ok"]


def test_a_device_that_fails_its_self_test_gets_the_cause_and_the_remedy(tmp_path):
    broken = {"POCL_EXTRA_BUILD_FLAGS": "-Dsums=", "TUNER_CACHE": str(tmp_path)}
    done = tuner("sweep", "--device=portable", "--db", tmp_path / "a.db", env=os.environ | broken)
    if "no device matches" in done.stderr:
        pytest.skip("PoCL is not installed")
    assert done.returncode == 1
    assert "self-test failed (build-error" in done.stderr
    assert "install" in done.stderr
    assert not (tmp_path / "a.db").exists()


def test_the_strongest_gpu_comes_first():
    cpu, built_in, card = (
        Device(Target(name="pthread", kind="cpu", compute_units=64), "cpu:0"),
        Device(Target(name="Intel Iris Xe", compute_units=96), "a"),
        Device(Target(name="NVIDIA RTX", compute_units=20), "b"),
    )
    found = [cpu, built_in, card]
    assert candidates(found, None) == [card, built_in, cpu]
    assert candidates(found, "IRIS") == candidates(found, "1") == [built_in]
    with pytest.raises(InputError, match="this machine has: NVIDIA RTX"):
        candidates(found, "mali")
    with pytest.raises(DeviceError, match=r"no OpenCL device .* install"):
        candidates([], None)


def test_the_cache_survives_a_damaged_entry(executor, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path))
    program = Program("__kernel void nothing(__global int *p) { *p = 1; }")
    Executor(executor.queue).build(program)
    (entry,) = (tmp_path / "programs").iterdir()
    entry.write_bytes(entry.read_bytes()[:-40] + bytes(40) + b"!")
    assert program not in ProgramCache(executor.target)
    Executor(executor.queue).build(program)
    assert program in ProgramCache(executor.target)
    assert program not in ProgramCache(Target(driver="another"))


def test_the_cache_keeps_to_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path))
    monkeypatch.setenv("TUNER_CACHE_SIZE", "10KB")
    cache, programs = ProgramCache(Target()), [Program(str(number)) for number in range(30)]
    for program in programs:
        for path in tmp_path.glob("programs/*"):
            os.utime(path, (0, path.stat().st_mtime - 10))
        cache.put(program, bytes(1000))
    assert [program for program in programs if program in cache] == programs[-9:]


def test_stopping_rules():
    assert timing.screened_enough([50_000.0], 0.05, best_us=10)
    assert not timing.screened_enough([1100.0], 0, best_us=90)
    assert not timing.screened_enough([1100.0, 400.0], 0, best_us=90)
    assert timing.screened_enough([1100.0, 1090.0], 0, best_us=90)
    assert not timing.screened_enough([10.0, 14.0, 9.0], 0, best_us=10)
    assert timing.screened_enough([10.0, 10.1, 10.0], 0, best_us=10)
    steady, noisy = (
        timing.TimeSamples([10.0, 10.05, 30.0, 10.1] * 2),
        timing.TimeSamples([10.0, 12.0, 14.0, 30.0] * 2),
    )
    assert not timing.rounds_enough([timing.TimeSamples(steady.clock_us[:4])], 0, 1)
    assert not timing.rounds_enough([steady, noisy], 0, 1)
    assert timing.rounds_enough([steady], 0, 1)
    assert timing.rounds_enough([steady, noisy], 2, 1)
    behind, disturbed = timing.TimeSamples([20.0] * 3), timing.TimeSamples([20.0, 50.0, 90.0])
    assert timing.still_close([steady, behind, disturbed]) == [True, False, True]
    assert timing.runs_per_sample(0.1, 4, 2000) * 4 == timing.MAX_LAUNCHES
