"""Sweeps through a real sshd, with the CPU runtime behind it."""

import itertools
import json
import os
import pickle
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from tests.commands import tuner
from tests.device.remote.servers import wait_until
from tests.model.graphs import assert_close
from tests.runtime.native import quick_cpu
from tests.sweep.sabotage import ENDLESS, edited, inserted
from tests.sweep.test_steps import residual
from tuner import DeviceError, Layer, Model, Table
from tuner.cli.models.variants import read_variants
from tuner.db.store import Store
from tuner.device.children.processes import DeviceProcesses
from tuner.device.measure.answers import Answers
from tuner.device.measure.measurer import Measurer
from tuner.device.opencl.measurer import OpenCLMeasurer
from tuner.device.remote import child, link, measurer
from tuner.errors import Fault
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import Network
from tuner.kernels.core.plan import Buffer
from tuner.kernels.core.tensor import LayerTensors
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.runtime.wire import Request
from tuner.sweep.models import NamedGraph
from tuner.sweep.settings import Settings
from tuner.tuning import sweep

LAYER = Layer(6, 6, 4, 4, 3, padding=1)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:lost the link")]


def default_plan(device, layer=LAYER, method="direct"):
    return make_plan(layer, method, make_space(layer, method, device.target).default, device.target)


def start_screening(processes, plan, layer=LAYER):
    answers = processes.references.sample(layer, 0).result()
    return processes.submit(0, Measurer.screen, answers, plan, Limits(), float("inf"))


def screen(processes, plan, layer=LAYER):
    try:
        return start_screening(processes, plan, layer).result()
    except Fault as fault:
        return fault


def swept(device, db, layers, **settings):
    settings = Settings(**{"methods": ("direct",), "trials": 2, "jobs": 1, "cooldown_s": 0, **settings})
    with Store(db, create=True) as store:
        table = sweep([Network("test", layers)], device, store, settings, progress=False).table
        return table, [
            t for layer in layers for m in settings.methods for t in store.trials(device.target, layer, m)
        ]


def interfere(monkeypatch, kind, actions):
    """Calls `actions[n]` once the nth request of this kind is on its way."""
    send, seen = link.Link.send, itertools.count(1)

    def sending(self, data):
        send(self, data)
        if data[:4] == bytes([kind, 0, 0, 0]):
            actions.pop(next(seen), bool)()

    monkeypatch.setattr(link.Link, "send", sending)
    return actions


def test_the_device_is_the_one_that_pyopencl_describes(far, board):
    assert far.target == quick_cpu().target
    assert (far.unit, far.host) == ("ssh:board/cpu", os.uname().nodename.replace("localhost", "board"))
    assert {pickle.loads(pickle.dumps(far)), far} == {far}
    with DeviceProcesses(far, 1, 60) as processes:
        assert float(processes.boot()) == pytest.approx(psutil.boot_time(), abs=9)
        assert not any(runner.net_connections("inet") for runner in board.runners())
    wait_until(lambda: not board.runners())
    assert not list((board.home / "scratch").iterdir())


def test_a_sweep_whose_link_is_cut_midway_gives_a_complete_table(far, board, tmp_path, monkeypatch):
    layers = (LAYER, Layer(5, 9, 3, 8, 1, dtype="qasymm8", layout="nchw"))
    cut = board.cable.cut
    pending = [
        interfere(monkeypatch, Request.BUILD, {3: cut}),
        interfere(monkeypatch, Request.STORE, {2: cut}),
        interfere(monkeypatch, Request.TIME, {12: cut}),
    ]
    with pytest.warns(UserWarning, match="lost the link to ssh:board"):
        table, trials = swept(far, tmp_path / "a.db", layers, methods=("direct", "gemm"))
    assert not any(pending)
    assert [(one.outcome.status, one.unit) for one in trials] == [("ok", far.unit)] * 8
    assert all(table.lookup(layer).checked for layer in layers)
    assert all(0 < table.lookup(layer).device_us <= table.lookup(layer).time_us for layer in layers)


def test_a_link_that_stays_down_stops_the_sweep_and_the_command_goes_on(far, board, tmp_path, monkeypatch):
    def unplug():
        board.cable.plugged = False
        board.cable.cut()

    monkeypatch.setattr(child, "RECONNECT_S", 0.5)
    interfere(monkeypatch, Request.COMPARE, {2: unplug})
    with pytest.raises(DeviceError, match=r"cannot reach ssh:board.*is kept"):
        swept(far, tmp_path / "a.db", (LAYER,))
    with Store(tmp_path / "a.db") as store:
        assert [one.outcome.status for one in store.trials(far.target, LAYER, "direct")] == ["ok"]

    board.cable.plugged = True
    where = ["--remote=ssh:board", f"--device={far.target.name}", "--db=a.db", "--jobs=1", "--cooldown=0"]
    done = tuner("sweep", "mb1ic4ih6oc4kh3ph1", "--method=direct", "--trials=2", *where, cwd=tmp_path)
    assert "1 new configuration" in done.stderr
    assert Table.from_db(tmp_path / "a.db").lookup(LAYER).checked
    sent = board.cable.sent_bytes
    done = tuner("check", "--max-slowdown=1000", "--format=json", *where, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)
    assert board.cable.sent_bytes > sent


def test_silence_is_not_taken_for_a_slow_kernel_and_the_old_runner_is_ended(far, board, monkeypatch):
    monkeypatch.setattr(link, "SILENCE_S", 3)
    with DeviceProcesses(far, 1, 60) as processes:
        assert screen(processes, default_plan(far)).status == "ok"
        old, processes._deadline_s = board.runners(), 2
        interfere(monkeypatch, Request.POISON, {1: board.cable.go_dead})
        with pytest.warns(UserWarning, match="no answer in time"):
            assert screen(processes, default_plan(far)).status == "ok"
        wait_until(lambda: not any(one.is_running() for one in old))
    board.cable.cut()


@pytest.mark.parametrize(("restarts", "status"), [(1, "ok"), (2, "machine-down")])
def test_a_plan_is_blamed_only_if_the_machine_restarts_under_it_twice(
    far, board, monkeypatch, restarts, status
):
    later = []
    monkeypatch.setattr(measurer, "time", SimpleNamespace(time=lambda: time.time() + sum(later)))

    def restart():
        later.append(600)
        board.cable.cut()

    interfere(monkeypatch, Request.POISON, dict.fromkeys(range(1, restarts + 1), restart))
    with DeviceProcesses(far, 1, 60) as processes:
        before = float(processes.boot())
        assert screen(processes, default_plan(far)).status == status
        assert float(processes.boot()) - before == pytest.approx(600 * restarts, abs=9)


def test_a_damaged_request_is_sent_again(far, monkeypatch):
    send, spoilt = link.Link.send, [Request.STORE, Request.LOAD_PLANS]

    def sending(self, data):
        if spoilt and data[:4] == bytes([spoilt[0], 0, 0, 0]):
            at = 5 if spoilt.pop(0) == Request.STORE else 40  # the size, and then the payload
            data = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        send(self, data)

    monkeypatch.setattr(link.Link, "send", sending)
    with DeviceProcesses(far, 1, 60) as processes, pytest.warns(UserWarning, match="damaged on the way"):
        assert screen(processes, default_plan(far)).status == "ok"
    assert not spoilt


def test_each_fault_is_the_local_one_and_the_tensors_cross_once(far, board, monkeypatch):
    layer = Layer(100, 100, 32, 1, 1)
    plan, huge = default_plan(far, layer), Buffer("huge", "workspace", (2**40,), "float32")
    wide = replace(plan.run[0], local_size=2**19)
    faults = [
        (inserted(plan, "misspelt;"), "build-error", "misspelt"),
        (inserted(plan, "out += 1L << 42;"), "crash", "died (Segmentation fault)"),
        (inserted(plan, "return;"), "wrong", "unwritten"),
        (inserted(plan, "out[100 * 100] = 0;"), "wrong", "past the end of the buffer 'output'"),
        (replace(plan, buffers=(*plan.buffers, huge)), "out-of-memory", "INVALID_BUFFER_SIZE"),
        (replace(plan, run=(wide,)), "launch-refused", "clEnqueueNDRangeKernel failed: INVALID_WORK"),
        (plan, "ok", ""),
    ]
    monkeypatch.setattr(link, "SILENCE_S", 2.5)  # less than the deadline below, so the beats must come
    sent = board.cable.sent_bytes
    with DeviceProcesses(far, 1, 60) as processes:
        for faulty, status, words in faults:
            outcome = screen(processes, faulty, layer)
            assert (outcome.status, words in outcome.message) == (status, True), outcome
        endless = inserted(plan, ENDLESS)
        for build in processes.build(endless):
            build.result()
        processes._deadline_s = 3
        assert str(screen(processes, endless, layer)) == "timeout: it had not finished after 3 s"
        assert screen(processes, plan, layer).status == "ok"
    assert (
        1
        < (board.cable.sent_bytes - sent) / sum(one.size_bytes for one in LayerTensors.of(layer).buffers)
        < 1.5
    )


def test_the_device_finds_the_same_errors_as_the_local_checker(far, board, monkeypatch):
    """Large enough to be screened on a sample, and to be checked in several strips."""
    layers = [
        Layer(420, 400, 2, 7, 1, layout="nchw", dtype="f16"),
        Layer(150, 140, 2, 7, 1, batch=2, dtype="qasymm8_signed"),
        Layer(3, 5, 2, 3, 1, batch=3, layout="nchw", dtype="qasymm8"),
        Layer(420, 400, 2, 7, 1),
    ]
    monkeypatch.setattr(measurer, "_STORED_BYTES", 1 << 20)
    local = OpenCLMeasurer()
    local.open(quick_cpu())
    with DeviceProcesses(far, 1, 60) as processes:
        for layer in layers:
            params = make_space(layer, "direct", far.target).nearest({"float_terms": 0})
            plan = edited(make_plan(layer, "direct", params, far.target), "[y][x][v] = 0;", "[y][x][v] = 99;")
            for method, last in ((Measurer.screen, [1.0]), (Measurer.verify, [])):
                answers = Answers.compute(layer, 3, whole=not last)
                here = method(local, answers, plan, Limits(), *last)
                there = processes.submit(0, method, answers, plan, Limits(), *last).result()
                assert here.error > 1e-4
                assert (there.error, there.peak_error) == pytest.approx(
                    (here.error, here.peak_error), rel=1e-3
                )
        assert len(list((board.home / "scratch").glob("*/tensors-*"))) == 1  # the older ones made room


def test_stopping_ends_an_endless_kernel_on_the_device(far, board, monkeypatch):
    launched = threading.Event()
    interfere(monkeypatch, Request.TIME, {1: launched.set})

    def interrupt():
        assert launched.wait(60)
        time.sleep(0.3)
        assert len(board.runners()) >= 2
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), DeviceProcesses(far, 1, 600) as processes:
        start_screening(processes, inserted(default_plan(far), ENDLESS))
        interrupt()
    wait_until(lambda: not board.runners())


def test_a_full_disk_on_the_device_stops_the_sweep_and_blames_nothing(far, board, tmp_path):
    layer = Layer(200, 200, 32, 1, 1)
    (board.home / "environment").write_text("ulimit -f 2000\n")
    try:
        with pytest.raises(DeviceError, match=r"cannot store the tensors .*: File too large\. Make room"):
            swept(far, tmp_path / "a.db", (layer,), trials=1)
    finally:
        (board.home / "environment").unlink()
    with Store(tmp_path / "a.db") as store:
        assert not store.trials(far.target, layer, "direct")


def test_the_devices_program_cache_keeps_to_its_size(far, board):
    cache = board.home / "runtime"
    recent = set(cache.iterdir())
    (cache / "old").touch()
    os.truncate(cache / "old", 256 << 20)
    os.utime(cache / "old", (0, 0))
    with DeviceProcesses(far, 1, 60) as processes:
        for build in processes.build(default_plan(far)):
            build.result()
        assert not processes.build(default_plan(far))
    assert recent and recent <= set(cache.iterdir())
    assert not (cache / "old").exists()


def test_a_models_steps_are_tuned_and_the_model_is_timed_whole(far, board, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.sweep.models._MOST_S", 1.0)
    net, y, path = residual(tmp_path)
    models = [NamedGraph("net", read_variants([str(path)], [], [])[0].graph)]
    settings = Settings(methods=("direct",), trials=2, jobs=1, cooldown_s=0)
    with Store(tmp_path / "a.db", create=True) as store:
        done = sweep([], far, store, settings, progress=False, models=models)
    assert len(done.table.steps) == 4
    assert all(0 < timing.after_us <= timing.before_us for _, timing in done.timings)
    assert len(done.timings) == 1
    model = Model(path, done.table, device=far.target.platform)
    assert_close(model(net.feed["x"]), net.values[y], 1e-5)
