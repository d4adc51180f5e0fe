"""The sweep's side of a farm, with scripted stations that join, fail and lag at random. Times are made up."""

import math
import pickle
import random
import warnings
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.db.synthetic import GPU, LAYER, outcome
from tuner import DeviceError
from tuner.cluster.lines import Ended, Received
from tuner.db.records import Finalist, Trial
from tuner.db.store import Store
from tuner.device.discovery.listing import Device
from tuner.errors import Status
from tuner.farm import coordinator as dispatch
from tuner.farm.devices import Offer
from tuner.farm.messages import Call, Machine, Outlook, greeting
from tuner.kernels.methods import code_hash
from tuner.sweep.farm.roster import Roster
from tuner.sweep.settings import Settings
from tuner.sweep.trials import record_downfall

MALI, CPU = replace(GPU, name="Mali-G52"), replace(GPU, name="cores", kind="cpu")
LAYERS = [replace(LAYER, height=size) for size in range(8, 14)]


class Station:
    """A line with a generator at its end. A trial takes a second of the rack's clock."""

    def __init__(self, rack):
        self.rack, self.held, self.reply, self.post = rack, [], None, None
        self.script, self.waiting = self.work(), False

    def send(self, frame):
        self.reply, self.waiting = pickle.loads(frame), False

    def close(self):
        self.rack.stations.remove(self)

    def ask(self, name, *args, outlook=None):
        self.waiting = True
        yield pickle.dumps(Call(name, args, True, outlook))
        return self.reply.value

    def work(self):
        self.waiting = True
        yield greeting()
        self.post, unfinished = self.reply, []
        yield pickle.dumps(Call("pace", (self.rack.paces_us.get(self.post.host, 10.0),), False))
        while True:
            self.held = []
            stint = yield from self.ask("next_stint", unfinished)
            self.held, cap, counts = stint.layers, self.post.settings.trial_cap, {}
            self.careful = stint.careful
            ends_at = self.rack.now + stint.seconds
            for layer in stint.layers:
                counts[layer] = len((yield from self.ask("past", layer, ["direct"])).trials["direct"])
            unfinished = []
            while (left := [layer for layer in counts if counts[layer] < cap]) and self.rack.now < ends_at:
                layer = min(left, key=counts.get)
                outlook = Outlook(len(left), sum(cap - counts[one] for one in left))
                yield from self.run(layer, counts[layer], outlook)
                counts[layer] += 1
                if self.reply.recall:
                    unfinished = left
                    break
            for layer in stint.layers:
                if layer not in unfinished:
                    trials = (yield from self.ask("past", layer, ["direct"])).trials["direct"]
                    finalists = [Finalist(one, one.outcome, self.post.host) for one in trials[:1]]
                    yield pickle.dumps(Call("set_finalists", (layer, finalists), False))

    def run(self, layer, number, outlook):
        names = {
            "plan_hash": str(number),
            "code_hash": code_hash(),
            "host": self.post.host,
            "unit": self.post.device.unit,
        }
        trial = Trial(
            layer=layer,
            method="direct",
            params={"n": number},
            outcome=outcome(None, Status.MACHINE_DOWN),
            **names,
        )
        deadly = (layer, number) == self.rack.deadly
        if self.careful or not (deadly and self.rack.sudden):
            yield from self.ask("mark_running", trial, "0", outlook=outlook)
        if deadly:
            yield None
        done_at = self.rack.now + 1
        while self.rack.now < done_at:
            yield b""
        yield pickle.dumps(Call("add_trial", (replace(trial, outcome=outcome()),), False))


class Rack(Roster):
    name = ip = ""

    def __init__(self, monkeypatch, targets, seed=0):
        super().__init__()
        self.rng, self.now, self.stations, self.paces_us = random.Random(seed), 0.0, [], {}
        self.deadly, self.sudden, self.mishaps, self.open_ended = None, False, 0, True
        self.joins_at = self.fails_at = None
        monkeypatch.setattr(dispatch, "time", SimpleNamespace(monotonic=lambda: self.now))
        for target in targets:
            self.plug(target)

    def plug(self, target, machine=None):
        name = f"board{len(self.offers)}"
        self.offers.append(Offer(self, Device(target, name), Machine(machine or name, frozenset({0})), name))

    def open(self, module):
        self.stations.append(Station(self))
        return self.stations[-1]

    def events(self, wait_s):
        self.now += 0.25
        assert self.now < 1000
        events = [Ended(self.stations[0], "unplugged")] if self.now == self.fails_at else []
        if self.now == self.joins_at:
            self.plug(GPU)
        for station in self.rng.sample(self.stations, len(self.stations)):
            if station.post and self.mishaps and self.rng.random() < 0.02:
                self.mishaps -= 1
                events.append(Ended(station, "unplugged"))
                self.plug(station.post.device.target)
            elif not station.waiting and (frame := next(station.script)) != b"":
                events.append(Received(station, frame) if frame else Ended(station, "it went down"))
        held = [(s.post.device.target, layer) for s in self.stations for layer in s.held]
        assert len(held) == len(set(held)), "a layer is with two twins"
        offers = [
            offer for offer in self.offers for s in self.stations if s.held and s.post.host == offer.host
        ]
        assert not any(a is not b and a.disturbs(b) for a in offers for b in offers)
        return events

    def sweep(self, store, **settings):
        self.farm = dispatch.Dispatch(LAYERS, self, store, Settings(methods=("direct",), **settings), bool)
        with warnings.catch_warnings(record=True, action="always") as caught:
            self.farm.run(self.now + settings.get("time_s", math.inf))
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
def test_a_twin_that_joins_late_gets_a_share(store, monkeypatch, settings):
    rack = Rack(monkeypatch, [GPU])
    rack.joins_at = 8
    rack.sweep(store, **settings)
    first, late = (seat.trials for seat in rack.farm.crew)
    assert 0.6 * first < late <= first
    assert rack.now < settings.get("time_s", math.inf) + 6


def test_under_a_time_budget_the_layers_of_a_lost_device_do_not_wait_for_the_end(store, monkeypatch):
    rack = Rack(monkeypatch, [GPU] * 3)
    rack.fails_at = 3
    assert rack.sweep(store, time_s=60) == ["board0 is lost: unplugged"]
    counts = list(map(len, trials_of(store, GPU)))
    assert max(counts) - min(counts) <= 2 < min(counts)


@pytest.mark.parametrize(("sudden", "lost"), [(False, 2), (True, 3)])
def test_a_configuration_cannot_take_a_whole_rack_down(store, monkeypatch, sudden, lost):
    """A `sudden` one stops its board before a mark that was not waited for has left."""
    rack = Rack(monkeypatch, [GPU] * 4)
    rack.deadly, rack.sudden = (LAYERS[2], 1), sudden
    assert len(rack.sweep(store, trials=3)) == lost
    assert [one.outcome.status for one in trials_of(store, GPU)[2]] == ["ok", "machine-down", "ok"]
    for seat in rack.farm.crew:  # the boards come back, with their marks
        if mark := store.take_running(GPU, seat.offer.host, seat.offer.device.unit):
            record_downfall(store, GPU, mark[0])
    assert list(map(len, trials_of(store, GPU))) == [3] * 6


def test_when_the_last_of_a_kind_is_lost_the_others_finish_and_the_sweep_says_so(store, monkeypatch):
    rack = Rack(monkeypatch, [GPU, MALI])
    rack.fails_at = 6
    with pytest.raises(DeviceError, match="6 on Synthetic GPU"):
        rack.sweep(store, trials=2, deadline_s=100)
    assert rack.now > 106
    assert list(map(len, trials_of(store, MALI))) == [2] * 6
    assert sum(map(len, trials_of(store, GPU))) > 0


def test_a_cpu_takes_turns_with_the_gpus_whose_builders_use_its_cores(store, monkeypatch):
    rack = Rack(monkeypatch, [])
    for target in (GPU, GPU, CPU):
        rack.plug(target, machine="desktop")
    rack.sweep(store, time_s=60)
    counts = [seat.trials for seat in rack.farm.crew]
    assert min(counts) > 0.7 * max(counts)
    assert rack.now < 68
    assert [station.post.sharers for station in rack.stations] == [2, 2, 1]


def test_only_a_board_much_slower_than_its_own_twins_is_flagged(store, monkeypatch):
    rack = Rack(monkeypatch, [GPU, GPU, GPU, MALI])
    rack.paces_us = {"board1": 13.0, "board2": 25.0, "board3": 900.0}
    (warning,) = rack.sweep(store, trials=1)
    assert warning.startswith("board2 takes")
    assert [seat.lag for seat in rack.farm.crew] == [None, None, 2.5, None]


def test_twins_plan_alike_and_one_that_cannot_is_refused(store, monkeypatch):
    small, odd = replace(GPU, global_memory_bytes=2**30), replace(GPU, local_memory_bytes=1)
    rack = Rack(monkeypatch, [odd, GPU, small])
    assert rack.sweep(store, trials=1) == [
        "board0 is refused: it differs from its twins in local_memory_bytes"
    ]
    assert Counter(station.post.device.target for station in rack.stations) == {small: 2}
