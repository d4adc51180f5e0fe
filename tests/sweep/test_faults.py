"""Each fault is brought about with real kernels and processes, becomes a stored status, and stops nothing."""

import os
from concurrent.futures import wait
from dataclasses import replace
from uuid import uuid4

import psutil
import pytest

from tests.sweep.sabotage import ENDLESS, edited, inserted, sabotage
from tests.sweep.test_interruptions import until
from tuner import DeviceError, Layer
from tuner.db.store import Store
from tuner.device.children.child import LocalChild
from tuner.device.children.processes import DeviceProcesses
from tuner.device.measure.measurer import Measurer
from tuner.kernels.core.network import Network
from tuner.kernels.core.plan import Buffer, Program
from tuner.sweep.settings import Settings
from tuner.sweep.trials import Trials
from tuner.tuning import sweep

pytestmark = pytest.mark.slow
LAYER = Layer(6, 6, 4, 4, 3, padding=1)


def swept(cpu, db, layer=LAYER, **settings):
    settings = Settings(**{"methods": ("direct",), "trials": 2, "jobs": 1, "cooldown_s": 0, **settings})
    with Store(db, create=True) as store:
        table = sweep([Network("test", (layer,))], cpu, store, settings, progress=False).table
        return table, store.trials(cpu.target, layer, "direct"), store.finalists(cpu.target, layer)


def assert_stored_and_passed_over(result, status, message):
    table, (faulty, sound), _ = result
    assert (faulty.outcome.status, sound.outcome.status) == (status, "ok")
    assert message in faulty.outcome.message
    assert table.lookup(LAYER).params == sound.params


FAULTS = {
    "build error": (lambda plan: inserted(plan, "misspelt;"), "build-error", "misspelt"),
    "crash": (lambda plan: inserted(plan, "out += 1L << 42;"), "crash", "died"),
    "no output": (lambda plan: inserted(plan, "return;"), "wrong", "unwritten"),
    "wrong sign": (
        lambda plan: edited(plan, "[v] += FACTOR", "[v] -= FACTOR"),
        "wrong",
        "the limit is 5e-05",
    ),
    "slightly off": (
        lambda plan: edited(plan, "[y][x][v] = 0;", "[y][x][v] = 0.002f;"),
        "inaccurate",
        "error",
    ),
    "write past the end": (lambda plan: inserted(plan, "out[6 * 6 * 4] = 0;"), "wrong", "past the end"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_kernel(cpu, tmp_path, monkeypatch, fault):
    change, status, message = FAULTS[fault]
    sabotage(monkeypatch, "direct", lambda plan, is_default: change(plan) if is_default else plan)
    assert_stored_and_passed_over(swept(cpu, tmp_path / "a.db"), status, message)


def test_an_endless_kernel(cpu, tmp_path, monkeypatch):
    sabotage(monkeypatch, "direct", lambda plan, is_default: inserted(plan, ENDLESS) if is_default else plan)
    assert_stored_and_passed_over(swept(cpu, tmp_path / "a.db", deadline_s=12), "timeout", "12 s")


def test_a_compiler_that_hangs(cpu, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "never.h")
    include = f'\n#include "{tmp_path}/never.h"\n'
    sabotage(monkeypatch, "direct", lambda plan, is_default: inserted(plan, include) if is_default else plan)
    assert_stored_and_passed_over(swept(cpu, tmp_path / "a.db", deadline_s=12), "build-timeout", "12 s")


def test_exhausted_memory(cpu, tmp_path, monkeypatch):
    """The device claims more memory than it will hand out."""
    boastful = replace(cpu, target=replace(cpu.target, max_buffer_bytes=2**50, global_memory_bytes=2**50))
    monkeypatch.setattr("tuner.kernels.methods.plans._MAX_ELEMENTS", 2**50)
    huge = (Buffer("huge", "workspace", (2**40,), "float32"),)
    sabotage(monkeypatch, "direct", lambda p, is_default: replace(p, buffers=p.buffers + huge * is_default))
    assert_stored_and_passed_over(swept(boastful, tmp_path / "a.db"), "out-of-memory", "")


def test_a_lost_context(cpu, tmp_path, monkeypatch):
    if "intel" not in cpu.target.platform.lower():
        pytest.skip("PoCL crashes on a dead context; the runtime of the `intel` extra reports it")
    (tmp_path / "once").touch()
    monkeypatch.setenv("LOSE_CONTEXT", str(tmp_path / "once"))
    monkeypatch.setattr(LocalChild, "service", "tests.sweep.measurers:Forgetful")
    assert_stored_and_passed_over(swept(cpu, tmp_path / "a.db"), "context-lost", "INVALID_CONTEXT")


def test_a_fast_kernel_that_is_wrong_outside_the_sample_cannot_win(cpu, tmp_path, monkeypatch):
    layer = Layer(200, 200, 4, 4, 3)
    guard = "if ((y < OUT_H) & (x < OUT_W)"
    slow = "for (int i = 0; i < 2000; i++) sums_ += ((volatile __global const float *)epilogue)[0];"

    def change(plan, is_default):
        if is_default:
            return edited(plan, guard, f"if (y == 100 && x == 101) run += 1.0f; {guard}")
        return inserted(plan, f"float sums_ = 0; {slow}")

    sabotage(monkeypatch, "direct", change)
    for _ in range(2):  # nor after going on
        table, (cheat, honest), _ = swept(cpu, tmp_path / "a.db", layer)
        assert cheat.outcome.status == "ok"
        assert table.lookup(layer).params == honest.params
    with Store(tmp_path / "a.db") as store:
        assert set(store.failed_finalists(cpu.target, layer)) == {cheat.uuid}


@pytest.mark.parametrize(("rebooted", "status"), [(True, "machine-down"), (False, "ok")])
def test_what_took_the_machine_down_is_not_run_again(cpu, tmp_path, monkeypatch, rebooted, status):
    def power_cut(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Trials, "finish", power_cut)
        swept(cpu, tmp_path / "a.db")
    boot = psutil.boot_time()
    monkeypatch.setattr(psutil, "boot_time", lambda: boot + 600 * rebooted)
    _, trials, _ = swept(cpu, tmp_path / "a.db", retry_failed=True)
    assert [(t.is_default, t.outcome.status) for t in trials] == [(True, status), (False, "ok")]


def test_a_killed_trial_is_tried_again_by_the_next_sweeps_but_not_for_ever(cpu, tmp_path, monkeypatch):
    def statuses(**settings):
        table, trials, _ = swept(cpu, tmp_path / "a.db", trials=1, **settings)
        assert (LAYER in table.measured) == (trials[-1].outcome.status == "ok")
        return [one.outcome.status for one in trials]

    monkeypatch.setattr(LocalChild, "service", "tests.sweep.measurers:Doomed")
    for attempts in (1, 2, 3, 3):
        assert statuses() == ["out-of-memory"] * attempts
    monkeypatch.undo()
    assert statuses(retry_failed=True) == ["out-of-memory"] * 3 + ["ok"]
    assert len(statuses(retry_failed=True)) == 4


def test_a_finalist_that_was_killed_gets_its_finals_from_the_next_sweep(cpu, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(LocalChild, "service", "tests.sweep.measurers:Doomed")
        patch.setenv("KILLED_IN", "verify")
        assert LAYER not in swept(cpu, tmp_path / "a.db", trials=1)[0].measured
    table, trials, _ = swept(cpu, tmp_path / "a.db", trials=1)
    assert (table.lookup(LAYER).checked, len(trials)) == (True, 1)


def test_a_child_that_is_killed_while_idle_costs_no_trial(cpu):
    with DeviceProcesses(cpu, 1, 60) as processes:
        processes.submit(0, Measurer.ping).result()
        (child,) = processes._children.values()
        child.kill()
        until(lambda: not child.alive)
        processes.submit(0, Measurer.self_test).result()
        assert child not in processes._children.values()


def test_a_builder_that_is_still_opening_holds_back_a_cpus_timing_but_no_program(cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(LocalChild, "service", "tests.sweep.measurers:Tardy")
    monkeypatch.setenv("OPEN_LATE", str(token := tmp_path / "token"))
    programs = [Program(f"__kernel void k{uuid4().hex}(__global int *x) {{ *x = 1; }}") for _ in range(3)]
    with DeviceProcesses(cpu, 2, 60) as processes:
        processes.submit(0, Measurer.ping).result()
        token.touch()
        assert len([build.result() for build in processes.build_programs(programs)]) == 3
        until(lambda: not token.exists())
        measured = processes.submit(0, Measurer.ping)
        assert wait([measured], 0.5).not_done
        token.touch()
        measured.result()


def test_a_gpus_contexts_are_made_three_at_a_time(cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(LocalChild, "service", "tests.sweep.measurers:Queueing")
    monkeypatch.setenv("OPENING", str(tmp_path))
    with DeviceProcesses(replace(cpu, target=replace(cpu.target, kind="gpu")), 4, 60) as processes:
        processes.start_builders()
        until(lambda: len(processes._children) == 5 and len(list(tmp_path.iterdir())) >= 3)
        assert len(wait(processes._openings, 1).not_done) == 4
        first = set(tmp_path.iterdir())
        assert len(first) == 3
        first.pop().unlink()
        until(lambda: len(set(tmp_path.iterdir()) - first) == 1)


def test_what_leaves_the_device_unusable_is_never_run_again(cpu, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match="is gone"):
        patch.setattr(LocalChild, "service", "tests.sweep.measurers:Doomed")
        patch.setenv("DEVICE_GONE", str(tmp_path / "gone"))
        swept(cpu, tmp_path / "a.db")
    _, trials, _ = swept(cpu, tmp_path / "a.db", retry_failed=True)
    assert [one.outcome.status for one in trials] == ["machine-down", "ok"]


def test_a_device_that_is_gone_stops_the_sweep(cpu, tmp_path):
    with pytest.raises(DeviceError, match="is gone"):
        swept(replace(cpu, unit="pci:unplugged"), tmp_path / "a.db")
