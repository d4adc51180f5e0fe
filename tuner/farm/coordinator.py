"""The sweep's own part in a farm: it takes devices in, submits tasks, and stores what comes back."""

import math
import pickle
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import Empty
from uuid import uuid4

from tuner.db.model_timing import ModelTiming
from tuner.db.store import Store
from tuner.errors import DeviceError
from tuner.farm import task_sizes
from tuner.farm.devices import DeviceKind, Member, Offer, common_target, machine_of
from tuner.farm.messages import Call, Setup, Start, Task
from tuner.farm.pool import Pool
from tuner.farm.recorder import FarmRecorder
from tuner.kernels.core.problem import Problem
from tuner.kernels.problems.plans import methods_of
from tuner.sweep.finals.whole_model import WholeModel
from tuner.sweep.machine_crashes import recover
from tuner.sweep.progress import Progress
from tuner.sweep.settings import Settings

_REVIEW_S = 0.25
_READY_S = 5.0  # for devices that join together, so that the first does not get all the first tasks
_LAST_SHARE = 0.05  # of a time budget: with less left, no problem gets another turn


@dataclass(eq=False)
class _Submitted:
    task: Task
    kind: DeviceKind
    future: Future[None]
    member: Member | None = None  # that is running it
    seconds: float = 0.0
    measures_peak_rates: bool = False


class Coordinator(FarmRecorder):
    def __init__(self, pool: Pool, store: Store, settings: Settings) -> None:
        super().__init__(store)
        self._pool, self._settings = pool, settings
        self._home = machine_of().identity
        self.kinds: dict[object, DeviceKind] = {}  # by identity, the strongest first
        self.members: dict[str, Member] = {}  # by name, lost ones too
        self._seen: set[Offer] = set()
        self._tasks: dict[str, _Submitted] = {}
        self._review_at = 0.0
        self._timing: ModelTiming | None = None

    def run(self, problems: Sequence[Problem], deadline: float) -> Iterator[Progress]:
        """Works while it is iterated. Raises DeviceError if the cluster or a kind's last device is lost."""
        self._problems, self._deadline, self._first_pass_s = problems, deadline, 0.0
        self._order = {problem: at for at, problem in enumerate(problems)}
        for kind in self.kinds.values():  # that an earlier call has taken in
            kind.waiting, kind.deadline = list(problems), None
            kind.turns.clear()
        while True:
            if (now := time.monotonic()) > self._review_at:
                self._review_at = now + _REVIEW_S
                more_offers = self._pool.refresh()
                self._update_members(now)
                self._collect_failures()
                for kind in self.kinds.values():
                    self._submit(kind, now)
                if not (self._tasks or self._waits_for_devices(now) or (more_offers and now < deadline)):
                    break
                yield self._progress(now)
            self._read_letters()
        if left := [f"{len(k.waiting):,} on {k.target.name}" for k in self.kinds.values() if k.waiting]:
            raise DeviceError(
                f"no device is left for the unfinished layers ({', '.join(left)}); "
                "every finished trial is stored, and the same command goes on from here"
            )

    def time_whole(self, whole: WholeModel) -> ModelTiming | None:
        """Has any device of the model's kind time it, once `run` has ended."""
        kind, self._timing = self.kinds[whole.after.target.identity], None
        future = (
            self._pool.submit(Task(f"time-{uuid4().hex}", kind.name, (), whole)) if kind.members else None
        )
        while future and kind.members and not future.done():
            self._pool.refresh()
            self._update_members(time.monotonic())
            self._read_letters()
        if not future or not future.done() or future.cancelled() or future.exception():
            warnings.warn(f"{whole.name} was not timed as a whole: its device was lost", stacklevel=1)
        return self._timing

    def set_timing(self, member: Member, timing: ModelTiming | None) -> None:
        self._timing = timing

    def begin(self, member: Member, name: str) -> Start | None:
        """Returns None for a task that was withdrawn, or for which no time is left."""
        if (submitted := self._tasks.get(name)) is None:
            return None
        kind, problems = submitted.kind, submitted.task.problems
        if submitted.member not in (None, member):  # Dask noticed first, and runs the task again
            self._lose(submitted.member, "its worker has left the cluster")
        others = [one for one in self._tasks.values() if one.kind is kind and one is not submitted]
        left_s = (kind.deadline or math.inf) - time.monotonic()
        interrupted = not kind.interrupted.isdisjoint(problems)
        tried = any(one.trials for one in kind.members)
        if left_s < 0 and tried and not interrupted:
            del self._tasks[name]
            self._review_at = 0.0
            return None
        rest = [*kind.waiting, *(problem for one in others for problem in one.task.problems)]
        round_s = min(left_s, task_sizes.round_s(self._settings)) if rest else left_s
        submitted.member = member
        submitted.seconds = task_sizes.seconds_for(problems, rest, kind, round_s, self._settings)
        # One task measures the peak rates if there are none, and the last one if its winners beat them.
        peak_rates = self._store.peak_rates(kind.target)
        last = not kind.waiting and all(one.member for one in others)
        submitted.measures_peak_rates = (last or not peak_rates) and not any(
            one.measures_peak_rates for one in others
        )
        return Start(
            seconds=submitted.seconds,
            most_seconds=left_s if tried else math.inf,
            pasts={
                problem: self._store.past(kind.target, problem, methods_of(problem, kind.target))
                for problem in problems
            },
            winners=self._new_winners(member),
            peak_rates=peak_rates,
            measure_peak_rates=submitted.measures_peak_rates,
            interrupted=interrupted,
            careful=interrupted or member.went_down or member.offer.machine.identity == self._home,
        )

    def note_progress(self, member: Member, progress: Progress) -> None:
        member.progress, own = progress, self._task_of(member)
        first_turn = not any(own.kind.turns[one] for one in own.task.problems)
        if self._settings.time_s and own.seconds > 0 and first_turn:
            round_s = min(self._settings.time_s, task_sizes.round_s(self._settings))
            self._first_pass_s = max(self._first_pass_s, round_s * progress.first_pass_s / own.seconds)

    def end(self, member: Member, unfinished: Sequence[Problem]) -> None:
        submitted, kind = self._task_of(member), member.kind
        del self._tasks[submitted.task.name]
        kind.turns.update(submitted.task.problems)
        kind.interrupted.difference_update(submitted.task.problems)
        kind.waiting += [self._problems[self._order[problem]] for problem in unfinished]
        member.progress, self._review_at = None, 0.0

    def _task_of(self, member: Member) -> _Submitted:
        return next(one for one in self._tasks.values() if one.member is member)

    def _read_letters(self) -> None:
        """All that came meanwhile is one commit, so the busier the sweep, the less each trial costs."""
        letters = []
        with suppress(Empty):
            letters.append(self._pool.letters.get(timeout=_REVIEW_S))
        letters += [self._pool.letters.get() for _ in range(self._pool.letters.qsize())]
        if not letters:
            return
        answers = []
        # A mark need only wait for the disk if its kernel can take this very machine down.
        senders = (self.members[letter.device] for letter in letters if letter.wants_answer)
        with self._store.together(durable=any(one.offer.machine.identity == self._home for one in senders)):
            for name, content, wants_answer in letters:
                if (member := self.members[name]).lost:
                    continue
                if content is None:
                    member.ready, self._review_at = True, 0.0
                elif isinstance(content, str):
                    self._lose(member, content)
                else:
                    call: Call = pickle.loads(content)
                    answer = call.method(self, member, *call.args)
                    answers += [(member, answer)] * wants_answer
        for member, answer in answers:
            if not member.lost:
                self._pool.answer(member, pickle.dumps(answer))

    def _update_members(self, now: float) -> None:
        """A device that two workers see is used through one. The other offer stands by."""
        offers = set(self._pool.offers)
        for member in self._present():
            if member.offer not in offers:
                self._lose(member, "its worker has left the cluster")
        if self._seen >= offers:
            return
        targets = self._pool.targets
        for identity in dict.fromkeys(target.identity for target in targets):
            if identity not in self.kinds and (now < self._deadline or not self.members):
                target = common_target([one for one in targets if one.identity == identity])
                if any(kind.target.model == target.model for kind in self.kinds.values()):
                    warnings.warn(
                        f"{target.name} runs under more than one driver; each gets all layers", stacklevel=1
                    )
                self.kinds[identity] = DeviceKind(target, list(self._problems))
        taken = {member.offer.place for member in self._present()}
        for offer in self._pool.offers:
            kind = self.kinds.get(offer.device.target.identity)
            if kind and offer not in self._seen and offer.place not in taken:
                self._seen.add(offer)
                if differences := ", ".join(kind.differences(offer.device.target)):
                    warnings.warn(
                        f"{offer.label} is refused: it differs from the others in {differences}", stacklevel=1
                    )
                else:
                    taken.add(offer.place)
                    self._add(Member(offer, kind, now))

    def _add(self, member: Member) -> None:
        offer, kind = member.offer, member.kind
        self.members[member.name] = member
        kind.members.append(member)
        member.went_down = recover(
            self._store, kind.target, offer.host, offer.device.unit, offer.machine.booted
        )
        others = {one.place: one for one in self._pool.offers if not one.disturbs(offer)}.values()
        identical = sum(one.identity == kind.target.identity for one in self._pool.targets)
        setup = Setup(
            name=member.name,
            kind=kind.name,
            device=replace(offer.device, target=replace(kind.target, platform=offer.device.target.platform)),
            host=offer.host,
            settings=self._settings,
            neighbours=sum(map(offer.shares_cores, others)),
            compared=self._pool.open_ended or identical > 1,
        )
        self._pool.add(member, setup)

    def _lose(self, member: Member, why: str) -> None:
        """Its running task stays with the pool, which runs it again. Tasks that wait are cut anew."""
        kind = member.kind
        kind.members.remove(member)
        member.lost, kind.lost_at, self._review_at = True, time.monotonic(), 0.0
        self._pool.remove(member)
        if member.running:
            self._suspect(kind, member.running)
        for submitted in [one for one in self._tasks.values() if one.kind is kind]:
            if submitted.member is member:
                kind.interrupted.update(submitted.task.problems)
                submitted.member, submitted.measures_peak_rates = None, False
            if not kind.members or not (
                submitted.member or kind.interrupted.issuperset(submitted.task.problems)
            ):
                submitted.future.cancel()
                self._take_back(submitted)
        waiting = self._pool.open_ended and kind.waiting and not kind.members
        wait = f"; waiting {self._settings.deadline_s:g} s for another {kind.target.name}" if waiting else ""
        warnings.warn(f"{member.offer.label} is lost: {why}{wait}", stacklevel=1)

    def _collect_failures(self) -> None:
        """A task that ends well has called `end` before."""
        for submitted in [one for one in self._tasks.values() if one.future.done()]:
            error = None if submitted.future.cancelled() else submitted.future.exception()
            if isinstance(error, RuntimeError):  # a fault of ours, which each device would meet in turn
                raise error
            if submitted.member is None:  # else the news of its device's loss is still on the way
                self._take_back(submitted)

    def _take_back(self, submitted: _Submitted) -> None:
        del self._tasks[submitted.task.name]
        submitted.kind.waiting += submitted.task.problems

    def _submit(self, kind: DeviceKind, now: float) -> None:
        ready = sum(member.ready for member in kind.members)
        if not ready or any(not one.ready and now < one.joined_at + _READY_S for one in kind.members):
            return
        # Kinds that disturb each other take turns, the strongest first, and divide the time.
        rivals = [other for other in self.kinds.values() if kind.disturbs(other)]
        if any(one.kind in rivals for one in self._tasks.values()):
            return
        if kind.deadline is None:
            kind.deadline = now + (self._deadline - now) / (1 + sum(one.deadline is None for one in rivals))
        elif now > kind.deadline - _LAST_SHARE * (self._settings.time_s or 0):
            owed = (one for one in kind.waiting if now < kind.deadline and not kind.turns[one])
            kind.waiting = list({*owed, *kind.interrupted.intersection(kind.waiting)})
        room = task_sizes.TASKS_PER_DEVICE * ready - sum(one.kind is kind for one in self._tasks.values())
        for _ in range(room):
            if not kind.waiting:
                return
            if self._pool.open_ended or len(kind.members) > 1:
                problems = task_sizes.next_problems(kind, self._problems, self._settings)
                problems.sort(key=self._order.__getitem__)
            else:  # a time budget is best spent by one sweep that sees all problems
                problems, kind.waiting = kind.waiting, []
            task = Task(f"tune-{uuid4().hex}", kind.name, problems)
            self._tasks[task.name] = _Submitted(task, kind, self._pool.submit(task))

    def _present(self) -> list[Member]:
        return [member for kind in self.kinds.values() for member in kind.members]

    def _waits_for_devices(self, now: float) -> bool:
        """Returns whether problems wait for a device that is starting, or for one that may yet join."""
        patient = self._pool.open_ended and now < self._deadline
        return any(
            kind.members or (patient and now < kind.lost_at + self._settings.deadline_s)
            for kind in self.kinds.values()
            if kind.waiting
        )

    def _progress(self, now: float) -> Progress:
        working = [member.progress for member in self._present() if member.progress]
        unstarted = sum(len(one.task.problems) for one in self._tasks.values() if not one.member)
        unstarted += sum(len(kind.waiting) for kind in self.kinds.values())
        busy = sum(one.member is not None for one in self._tasks.values())
        return Progress(
            doing=f"{busy} of {len(self._present())} devices at work",
            done=sum(member.trials for member in self.members.values()),
            to_do=self._settings.trials_of(unstarted) + sum(one.to_do for one in working),
            finals_s=max((one.finals_s for one in working), default=0.0),
            budget_left_s=self._deadline - now,
            first_pass_s=self._first_pass_s,
        )
