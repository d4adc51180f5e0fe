"""The sweep's own part in a farm: it seats the devices, hands out stints, and stores what comes back."""

import math
import pickle
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from tuner.cluster.lines import Ended, Event, Line, Received
from tuner.db.store import Store
from tuner.errors import DeviceError
from tuner.farm import messages
from tuner.farm import portions as sharing
from tuner.farm.devices import Kind, Offer, Seat, common_target
from tuner.farm.messages import Call, Outlook, Post, Reply, Stint
from tuner.farm.pace import laggards
from tuner.farm.recorder import Clerk
from tuner.kernels.core.layer import Layer
from tuner.sweep.farm.roster import Roster
from tuner.sweep.farm.station import this_machine
from tuner.sweep.progress import Progress
from tuner.sweep.settings import Settings

_REVIEW_S = 0.25
_GATHER_S = 60.0  # for the first stations to start


class Dispatch:
    def __init__(
        self,
        layers: Sequence[Layer],
        roster: Roster,
        store: Store,
        settings: Settings,
        show: Callable[[Progress], object],
    ) -> None:
        self._layers, self._roster, self._store, self._settings = layers, roster, store, settings
        self._show_progress = show
        self._order = {layer: at for at, layer in enumerate(layers)}
        self._clerk = Clerk(store)
        self._home = this_machine().identity
        self._weight = cache(partial(sharing.weight, settings))
        self.kinds: dict[object, Kind] = {}  # by identity, the strongest first
        self.crew: list[Seat] = []  # lost ones too
        self._seats: dict[Line, Seat] = {}
        self._tried: set[Offer] = set()
        self._replies: list[tuple[Seat, object]] = []  # held back until the commit
        self._due = False  # a review
        self.started_at = self._deadline = math.inf

    def run(self, deadline: float) -> None:
        """Raises DeviceError if the cluster was lost, or some kind's last device with work left."""
        gathered_at, review_at = time.monotonic() + _GATHER_S, 0.0
        while True:
            now = time.monotonic()
            if self._due or now > review_at:
                self._due, review_at = False, now + _REVIEW_S
                self._seat_offers(now)
                # Each has then dealt with what it left running, before a twin can be given that layer.
                if self.started_at > now and (
                    now > gathered_at or all(s.asking for s in self._seats.values())
                ):
                    self.started_at, self._deadline = now, deadline
                if self.started_at <= now:
                    self._deal(now)
                    self._show(now)
                    if self._finished(now):
                        break
            self._reply()
            self._take(self._roster.events(_REVIEW_S))
        if left := [f"{len(k.waiting):,} on {k.target.name}" for k in self.kinds.values() if k.waiting]:
            raise DeviceError(
                f"no device is left for the unfinished layers ({', '.join(left)}); "
                "every finished trial is stored, and the same command goes on from here"
            )

    def _take(self, events: Sequence[Event]) -> None:
        """One commit for all that came meanwhile, so the busier the sweep, the less each trial costs."""
        if not events:
            return
        read, failure = [self._read(event) for event in events], None
        # A mark need only wait for the disk if its kernel can take this very machine down.
        marks = (one[0] for one in read if isinstance(one, tuple) and one[1].name == "mark_running")
        with self._store.together(durable=any(seat.offer.machine.identity == self._home for seat in marks)):
            for one in read:
                try:
                    self._answer(*one) if isinstance(one, tuple) else self._take_one(one)
                except (DeviceError, RuntimeError) as error:  # what came with it is kept
                    failure = error
        if failure:
            raise failure

    def _read(self, event: Event) -> Event | tuple[Seat, Call]:
        if isinstance(event, Received) and (seat := self._seats.get(event.line)) and seat.greeted:
            return seat, pickle.loads(event.frame)
        return event

    def _take_one(self, event: Event) -> None:
        if not isinstance(event, Received | Ended) or (seat := self._seats.get(event.line)) is None:
            self._roster.take(event)
        elif isinstance(event, Ended):
            self._lose(seat, event.why)
        elif why := messages.mismatch(event.frame):
            self._lose(seat, why)
        else:
            seat.greeted, offer = True, seat.offer
            others = (one.offer for one in self._seats.values() if not one.offer.disturbs(offer))
            device = replace(
                offer.device, target=replace(seat.kind.target, platform=offer.device.target.platform)
            )
            paced = self._roster.open_ended or len(seat.kind.seats) > 1
            post = Post(device, offer.host, self._settings, 1 + sum(map(offer.shares_cores, others)), paced)
            seat.line.send(pickle.dumps(post))

    def _answer(self, seat: Seat, call: Call) -> None:
        if seat.lost:
            return
        seat.outlook = call.outlook or seat.outlook
        match call.name, call.args:
            case "next_stint", (unfinished,):
                seat.stint, seat.asking, seat.recalled, self._due = [], True, False, True
                helpers = [twin for twin in self._idle(seat.kind) if twin is not seat]
                sharing.spread(unfinished, [seat, *helpers], self._weight)
            case "pace", (pace_us,):
                seat.pace_us = pace_us
                self._flag(seat.kind)
            case "warn", (text,):
                warnings.warn(f"{seat.offer.name}: {text}", stacklevel=1)
            case "give_up", (why,):
                self._lose(seat, why)
            case "crash", (traceback,):  # a fault of ours, which each twin would meet in turn
                raise RuntimeError(f"in the station of {seat.offer.name}: {traceback}")
            case _:
                value = getattr(self._clerk, call.name)(seat, *call.args)
                if call.answered:
                    self._replies.append((seat, value))

    def _reply(self) -> None:
        for seat, value in self._replies:
            if not seat.lost:
                seat.line.send(pickle.dumps(Reply(value, self._clerk.news(seat), seat.recalled)))
        self._replies.clear()

    def _seat_offers(self, now: float) -> None:
        """A device that two workers see is seated once. The other offer stands by."""
        taken = {seat.offer.place for seat in self._seats.values()}
        if self._tried.issuperset(self._roster.offers):
            return
        targets = self._roster.targets
        for identity in dict.fromkeys(target.identity for target in targets):
            if identity not in self.kinds and now < self._deadline:
                target = common_target([one for one in targets if one.identity == identity])
                if any(kind.target.model == target.model for kind in self.kinds.values()):
                    warnings.warn(
                        f"{target.name} runs under more than one driver; each gets all layers", stacklevel=1
                    )
                self.kinds[identity] = Kind(target, waiting=list(self._layers))
        for offer in self._roster.offers:
            kind = self.kinds.get(offer.device.target.identity)
            if kind is None or offer in self._tried or offer.place in taken:
                continue
            self._tried.add(offer)
            if differences := kind.differences(offer.device.target):
                warnings.warn(
                    f"{offer.name} is refused: it differs from its twins in {', '.join(differences)}",
                    stacklevel=1,
                )
                continue
            seat = Seat(offer, kind, offer.site.open(messages.STATION))
            self._seats[seat.line] = seat
            taken.add(offer.place)
            kind.seats.append(seat)
            self.crew.append(seat)

    def _deal(self, now: float) -> None:
        seats = self._seats.values()
        for kind in self.kinds.values():
            # A time budget goes where it wins most, which a device can judge only among layers that it holds.
            at_once = self._settings.time_s is not None or len(kind.seats) == 1
            if at_once and kind.waiting and (ready := [one for one in kind.seats if one.asking or one.stint]):
                sharing.spread(kind.waiting, ready, self._weight)
                kind.waiting = []
        for seat in seats:
            if seat.asking and (seat.allotted or seat.kind.waiting) and sharing.free_to_start(seat, seats):
                seat.allotted = seat.allotted or sharing.take_portion(seat.kind, self._weight)
                self._begin(seat, now)
        for kind in self.kinds.values():
            if idle := len(self._idle(kind)):
                sharing.relieve(kind.seats, idle, now)

    def _begin(self, seat: Seat, now: float) -> None:
        kind, layers = seat.kind, sorted(seat.allotted, key=self._order.__getitem__)
        seconds = (self._deadline - now) / sharing.turns(seat, self._seats.values())
        inherited = not kind.dealt.isdisjoint(layers)
        careful = seat.offer.machine.identity == self._home or not kind.risky.isdisjoint(layers)
        self._replies.append((seat, Stint(layers, seconds, inherited, careful)))
        kind.dealt.update(layers)
        seat.stint, seat.allotted, seat.asking = layers, [], False
        seat.began, seat.ends_at = (now, seat.trials), now + seconds
        seat.outlook = Outlook(len(layers), self._trials_of(layers))

    def _idle(self, kind: Kind) -> list[Seat]:
        waiting = (seat for seat in kind.seats if seat.asking and seat.idle)
        return [seat for seat in waiting if sharing.free_to_start(seat, self._seats.values())]

    def _lose(self, seat: Seat, why: str) -> None:
        kind = seat.kind
        del self._seats[seat.line]
        kind.seats.remove(seat)
        seat.line.close()
        seat.lost = self._due = True
        kind.waiting += [*seat.stint, *seat.allotted]
        kind.risky.update(seat.stint)
        kind.lost_at = time.monotonic()
        if seat.running:
            self._clerk.suspect(kind, seat.running)
        waiting = self._roster.open_ended and kind.waiting and not kind.seats
        wait = f"; waiting {self._settings.deadline_s:g} s for another {kind.target.name}" if waiting else ""
        warnings.warn(f"{seat.offer.name} is lost: {why}{wait}", stacklevel=1)

    def _flag(self, kind: Kind) -> None:
        for seat, factor in laggards({seat: seat.pace_us for seat in kind.seats if seat.pace_us}).items():
            if seat.lag is None:
                warnings.warn(
                    f"{seat.offer.name} takes {factor:.1f} times as long as its twins on the same "
                    "convolution, so its layers' times will be too high; check its cooling, power and "
                    "clock, and what else runs there",
                    stacklevel=1,
                )
            seat.lag = max(factor, seat.lag or 0.0)

    def _finished(self, now: float) -> bool:
        if not all(seat.idle for seat in self._seats.values()):
            return False
        hopeful = self._roster.open_ended and now < self._deadline
        awaited = (
            kind.seats or (hopeful and now < kind.lost_at + self._settings.deadline_s)
            for kind in self.kinds.values()
            if kind.waiting
        )
        return not any(awaited) and not (hopeful and self._roster.surveying)

    def _trials_of(self, layers: Sequence[Layer]) -> float:
        return len(layers) * len(self._settings.methods) * min(self._settings.trial_cap, 1e9)

    def _show(self, now: float) -> None:
        working = [seat for seat in self._seats.values() if seat.stint]
        waiting = [layer for seat in self._seats.values() for layer in seat.allotted]
        waiting += [layer for kind in self.kinds.values() for layer in kind.waiting]
        progress = Progress(
            f"{len(working)} of {len(self._seats)} devices at work",
            sum(seat.trials for seat in self.crew),
            self._trials_of(waiting) + sum(seat.outlook.trials for seat in working),
            max((seat.outlook.finals_s for seat in working), default=0.0),
            self._deadline - now,
        )
        self._show_progress(progress)
