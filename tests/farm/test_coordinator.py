"""The coordinator, with a scripted pool whose devices join, fail and lag at random. Times are made up."""

import math
import pickle
import random
import warnings
from collections import Counter
from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.db.synthetic import GPU, LAYER, outcome
from tuner import DeviceError
from tuner.db.records import Finalist, Trial
from tuner.db.store import Store
from tuner.device.listing import Device
from tuner.errors import Status
from tuner.farm import coordinator
from tuner.farm.coordinator import Coordinator
from tuner.farm.devices import Machine, Offer
from tuner.farm.messages import Call, Letter
from tuner.farm.pool import Pool
from tuner.kernels.methods.plans import code_hash
from tuner.sweep.machine_crashes import recover
from tuner.sweep.settings import Settings

MALI, CPU = replace(GPU, name="Mali-G52"), replace(GPU, name="cores", kind="cpu")
LAYERS = [replace(LAYER, height=size) for size in range(8, 14)]


class Board:
    """Runs a task as a generator, which yields while it waits. A trial takes a second of the rack's clock."""

    def __init__(self, rack, member, setup):
        self.rack, self.member, self.setup = rack, member, setup
        self.task, self.script, self.held, self.answers = None, None, [], []

    def tell(self, method, *args, wants_answer=False):
        self.rack.letters.put(Letter(self.setup.name, pickle.dumps(Call(method, args)), wants_answer))

    def ask(self, method, *args):
        self.tell(method, *args, wants_answer=True)
        while not self.answers:
            yield
        return pickle.loads(self.answers.pop())

    def run(self, task):
        if (start := (yield from self.ask(Coordinator.begin, task.name))) is None:
            return
        self.tell(Coordinator.compare_pace, self.rack.paces_us.get(self.setup.host, 10.0))
        self.held, cap, ends_at = task.problems, self.setup.settings.trial_cap, self.rack.now + start.seconds
        trials = {layer: past.trials["direct"] for layer, past in start.pasts.items()}
        while (left := [one for one in trials if len(trials[one]) < cap]) and self.rack.now < ends_at:
            layer = min(left, key=lambda one: len(trials[one]))
            trials[layer].append((yield from self.try_one(layer, len(trials[layer]), start.careful)))
        for layer, own in trials.items():
            self.tell(Coordinator.set_finalists, layer, [Finalist(one, one.outcome) for one in own[:1]])
        self.held = []
        yield from self.ask(Coordinator.end, left)

    def try_one(self, layer, number, careful):
        place = {"host": self.setup.host, "unit": self.setup.device.unit, "code_hash": code_hash()}
        down = outcome(None, Status.MACHINE_DOWN)
        trial = Trial(
            problem=layer, method="direct", params={"n": number}, outcome=down, plan_hash=str(number), **place
        )
        deadly = (layer, number) == self.rack.deadly
        if careful or not (deadly and self.rack.sudden):
            yield from self.ask(Coordinator.mark_running, trial, "0")
        done_at = self.rack.now + 1
        while deadly or self.rack.now < done_at:
            yield deadly
        self.tell(Coordinator.add_trial, trial := replace(trial, outcome=outcome()))
        return trial


class Rack(Pool):
    """As Dask does, it gives a waiting task to any free device of its kind, and runs a lost one again."""

    def __init__(self, monkeypatch, targets, seed=0):
        super().__init__()
        self.rng, self.now, self.boards, self.queue, self.paces_us = random.Random(seed), 0.0, {}, [], {}
        self.deadly, self.sudden, self.mishaps, self.open_ended, self.plugged = None, False, 0, True, 0
        self.joins_at = self.fails_at = None
        monkeypatch.setattr(coordinator, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(coordinator, "_REVIEW_S", 0)
        for target in targets:
            self.plug(target)

    def plug(self, target, machine=None):
        name, self.plugged = f"board{self.plugged}", self.plugged + 1
        self.offers.append(Offer(Device(target, name), Machine(machine or name, frozenset({0}), 0.0), name))

    def unplug(self, board):
        self.offers.remove(board.member.offer)
        del self.boards[board.member]
        self.queue[:0] = [board.task] if board.task else []

    def add(self, member, setup):
        self.boards[member] = Board(self, member, setup)
        self.letters.put(Letter(setup.name, None))

    def submit(self, task):
        self.queue.append((task, Future()))
        return self.queue[-1][1]

    def answer(self, member, content):
        if member in self.boards:
            self.boards[member].answers.append(content)

    def remove(self, member):
        assert member not in self.boards

    def close(self):
        pass

    def tick(self):
        self.now += 0.125
        assert self.now < 1000
        if self.now == self.fails_at:
            self.unplug(next(iter(self.boards.values())))
        if self.now == self.joins_at:
            self.plug(GPU)
        for board in self.rng.sample(list(self.boards.values()), len(self.boards)):
            if self.mishaps and self.rng.random() < 0.01:
                self.mishaps -= 1
                self.unplug(board)
                self.plug(board.member.offer.device.target)
            elif self.step(board):
                self.unplug(board)
        busy = [board for board in self.boards.values() if board.held]
        held = [(board.setup.kind, layer) for board in busy for layer in board.held]
        assert len(held) == len(set(held)), "a layer is with two identical devices"
        assert not any(a is not b and a.member.offer.disturbs(b.member.offer) for a in busy for b in busy)

    def step(self, board):
        """Returns whether the board went down."""
        waiting = (one for one in self.queue if one[0].kind == board.setup.kind and not one[1].cancelled())
        if not board.task and (task := next(waiting, None)):
            self.queue.remove(task)
            board.task, board.script = task, board.run(task[0])
        try:
            return board.task and next(board.script)
        except StopIteration:
            board.task = None

    def sweep(self, store, **settings):
        self.farm = Coordinator(self, store, Settings(methods=("direct",), **settings))
        with warnings.catch_warnings(record=True, action="always") as caught:
            self.now = 0.125
            for _ in self.farm.run(LAYERS, settings.get("time_s", math.inf)):
                self.tick()
        self.members = list(self.farm.members.values())
        return [str(one.message) for one in caught]


@pytest.fixture
def store():
    with Store("sqlite://", create=True) as opened:
        yield opened


def trials_of(store, target):
    return [store.trials(target, layer, "direct") for layer in LAYERS]


@pytest.mark.parametrize("seed", range(8))
def test_whoever_comes_and_goes_each_kind_gets_every_trial_once(store, monkeypatch, seed):
    rack = Rack(monkeypatch, [GPU] * (1 + seed % 4) + [MALI], seed)
    rack.mishaps = 4
    rack.sweep(store, trials=5)
    assert rack.mishaps < 4
    for target in (GPU, MALI):
        assert [[one.plan_hash for one in trials] for trials in trials_of(store, target)] == [
            list("01234")
        ] * 6
        assert all(store.finalists(target, layer) for layer in LAYERS)


@pytest.mark.parametrize("settings", [{"trials": 12}, {"time_s": 40}])
def test_a_device_that_joins_late_gets_a_share(store, monkeypatch, settings):
    rack = Rack(monkeypatch, [GPU])
    rack.joins_at = 8
    rack.sweep(store, **settings)
    first, late = (member.trials for member in rack.members)
    assert 0.6 * first < late <= first
    assert rack.now < settings.get("time_s", math.inf) + 6


def test_under_a_time_budget_the_layers_of_a_lost_device_do_not_wait_for_the_end(store, monkeypatch):
    rack = Rack(monkeypatch, [GPU] * 3)
    rack.fails_at = 3
    assert rack.sweep(store, time_s=60) == ["board0 is lost: its worker has left the cluster"]
    counts = list(map(len, trials_of(store, GPU)))
    assert min(counts) > 0.4 * sum(counts) / len(counts)


@pytest.mark.parametrize(("sudden", "lost"), [(False, 2), (True, 3)])
def test_a_configuration_cannot_take_a_whole_rack_down(store, monkeypatch, sudden, lost):
    """A `sudden` one stops its board before a mark that was not waited for has left."""
    rack = Rack(monkeypatch, [GPU] * 4)
    rack.deadly, rack.sudden = (LAYERS[2], 1), sudden
    assert len(rack.sweep(store, trials=3)) == lost
    assert [one.outcome.status for one in trials_of(store, GPU)[2]] == ["ok", "machine-down", "ok"]
    for member in rack.members:  # the boards come back, with their marks
        recover(store, GPU, member.offer.host, member.offer.device.unit, booted=600)
    assert list(map(len, trials_of(store, GPU))) == [3] * 6


def test_when_the_last_of_a_kind_is_lost_the_others_finish_and_the_sweep_says_so(store, monkeypatch):
    rack = Rack(monkeypatch, [GPU, MALI])
    rack.fails_at = 6
    with pytest.raises(DeviceError, match="4 on Synthetic GPU"):
        rack.sweep(store, trials=2, deadline_s=100)
    assert rack.now >= 106
    assert list(map(len, trials_of(store, MALI))) == [2] * 6
    assert sum(map(len, trials_of(store, GPU))) > 0


def test_a_cpu_takes_turns_with_the_gpus_whose_builders_use_its_cores(store, monkeypatch):
    rack = Rack(monkeypatch, [])
    for target in (GPU, GPU, CPU):
        rack.plug(target, machine="desktop")
    rack.sweep(store, time_s=60)
    counts = [member.trials for member in rack.members]
    assert min(counts) > 0.7 * max(counts)
    assert rack.now < 68
    assert [board.setup.neighbours for board in rack.boards.values()] == [1, 1, 0]


def test_only_a_board_much_slower_than_those_of_its_kind_is_flagged(store, monkeypatch):
    rack = Rack(monkeypatch, [GPU, GPU, GPU, MALI])
    rack.paces_us = {"board1": 13.0, "board2": 25.0, "board3": 900.0}
    (warning,) = rack.sweep(store, trials=1)
    assert warning.startswith("board2 takes")
    assert [member.slowness for member in rack.members] == [None, None, 2.5, None]


def test_identical_devices_plan_alike_and_one_that_cannot_is_refused(store, monkeypatch):
    small, odd = replace(GPU, global_memory_bytes=2**30), replace(GPU, local_memory_bytes=1)
    rack = Rack(monkeypatch, [odd, GPU, small])
    assert rack.sweep(store, trials=1) == [
        "board0 is refused: it differs from the others in local_memory_bytes"
    ]
    assert Counter(board.setup.device.target for board in rack.boards.values()) == {small: 2}
