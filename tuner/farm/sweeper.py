"""A device's own process: it sweeps each task's problems, and reports to the coordinator."""

import math
import pickle
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Concatenate

from tuner.db.records import Finalist, Past, Trial
from tuner.device.children.processes import DeviceProcesses, default_jobs
from tuner.device.lock import exclusive
from tuner.farm.coordinator import Coordinator
from tuner.farm.devices import Member
from tuner.farm.messages import Call, Setup, Start, Sweeper, Task
from tuner.farm.pace import measure_pace
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.target import Target
from tuner.process.child import P, T
from tuner.process.serve import ask_parent, tell_parent
from tuner.sweep.loop import Sweep
from tuner.sweep.store_protocol import Winner

_PACE_EVERY_S, _PROGRESS_EVERY_S = 60.0, 5.0


def tell(method: Callable[Concatenate[Coordinator, Member, P], None], *args: P.args, **_: P.kwargs) -> None:
    tell_parent(pickle.dumps(Call(method, args)))


def ask(method: Callable[Concatenate[Coordinator, Member, P], T], *args: P.args, **_: P.kwargs) -> T:
    """The answer comes once everything told so far is stored."""
    answer: T = pickle.loads(ask_parent(pickle.dumps(Call(method, args))))
    return answer


class DeviceSweeper(Sweeper):
    def __init__(self) -> None:
        self._processes: DeviceProcesses | None = None  # they end when this process is killed
        self._winners: list[Winner] = []
        self._paced_at = -math.inf
        warnings.showwarning = lambda message, *_, **__: tell(Coordinator.warn, str(message))

    def run(self, setup: Setup, task: Task, folder: Path) -> None:
        settings = setup.settings
        # Each neighbour keeps a core for its search and one for its measuring.
        jobs = max(1, (default_jobs(setup.device) - 2 * setup.neighbours) // (1 + setup.neighbours))
        processes = self._processes or DeviceProcesses(
            setup.device, settings.jobs or jobs, settings.deadline_s, folder
        )
        self._processes = processes
        with exclusive(setup.device.unit):
            if task.whole:
                ask(Coordinator.set_timing, task.whole.time(processes))
                return
            if (start := ask(Coordinator.begin, task.name)) is None:
                return
            began, shown_at = time.monotonic(), 0.0
            self._winners += start.winners
            if setup.compared and time.monotonic() > self._paced_at + _PACE_EVERY_S:
                tell(Coordinator.compare_pace, measure_pace(processes))
                self._paced_at = time.monotonic()
            settings = replace(settings, time_s=settings.time_s and max(start.seconds, 0.01))
            sweep = Sweep(task.problems, processes, _FarStore(start, self._winners), settings, setup.host)
            for progress in sweep.run(
                began + start.seconds,
                latest=began + start.most_seconds,
                interrupted=start.interrupted,
                peak_rates=start.measure_peak_rates,
            ):
                if time.monotonic() > shown_at + _PROGRESS_EVERY_S:
                    shown_at = time.monotonic()
                    tell(Coordinator.note_progress, progress)
        ask(Coordinator.end, sweep.unfinished())


class _FarStore:
    """Stands for the coordinator's database. Nothing else writes a task's problems while it runs."""

    def __init__(self, start: Start, winners: list[Winner]) -> None:
        self._start, self._winners, self._peak_rates = start, winners, start.peak_rates

    def past(self, target: Target, problem: Problem, methods: Iterable[str]) -> Past:
        return self._start.pasts[problem]

    def winners(self) -> list[Winner]:
        return self._winners

    def peak_rates(self, target: Target) -> dict[str, float]:
        return self._peak_rates

    def set_peak_rates(self, target: Target, peak_rates: Mapping[str, float]) -> None:
        self._peak_rates = dict(peak_rates)
        tell(Coordinator.set_peak_rates, peak_rates)

    def mark_running(self, target: Target, trial: Trial, boot_id: str) -> None:
        (ask if self._start.careful else tell)(Coordinator.mark_running, trial, boot_id)

    def clear_running(self, host: str, unit: str) -> None:
        tell(Coordinator.clear_running)

    def add_trial(self, target: Target, trial: Trial) -> None:
        tell(Coordinator.add_trial, trial)

    def set_finalists(self, target: Target, problem: Problem, finalists: Sequence[Finalist]) -> None:
        tell(Coordinator.set_finalists, problem, finalists)
