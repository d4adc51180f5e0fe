"""A whole sweep, as the command and `tune` run it."""

import math
import os
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from time import monotonic

from tuner.db.backend.address import or_default
from tuner.db.backend.database import reach
from tuner.db.model_timing import ModelTiming
from tuner.db.store import Store
from tuner.device.children.processes import DeviceProcesses, default_jobs
from tuner.device.discovery.places import Places
from tuner.device.listing import Device
from tuner.device.lock import exclusive
from tuner.errors import DeviceError, InputError
from tuner.farm.coordinator import Coordinator
from tuner.farm.devices import Member
from tuner.farm.pool import LocalPool, Pool
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import limits_from
from tuner.kernels.core.network import Network, distinct
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.target import Target
from tuner.kernels.methods import winograd
from tuner.kernels.own.files import Named, method_names
from tuner.search import Sampler
from tuner.selection.derive import MIN_TO_FIT, refit
from tuner.sweep.finals.whole_model import WholeModel
from tuner.sweep.loop import Sweep
from tuner.sweep.machine_crashes import recover
from tuner.sweep.models import ModelSweep, NamedGraph
from tuner.sweep.progress import Bar, Progress
from tuner.sweep.settings import Settings, format_duration, parse_duration
from tuner.table.table import Table

_ENDING_S = 0.5  # for closing and printing
_ENDING_SHARE = 0.06  # of a time budget, at most: a guess that is too high must not end the sweep early
_TOO_SHORT = 1.08  # a first pass that needs this many times the budget gets a warning
_TYPES_SHARE = 0.3  # of a time budget, at most, for comparing f16 with f32

_Run = Callable[[Sequence[Problem], float], Iterable[Progress]]  # tunes these problems until a deadline


@dataclass(frozen=True)
class Swept:
    tables: list[Table]  # one for each kind of device, the strongest first
    trials: int  # new in this sweep
    problems: Sequence[Problem]
    timings: Sequence[tuple[Target, ModelTiming]]  # of the models that could be timed whole
    finals_s: float | None = None  # of a single device
    members: Sequence[Member] = ()  # of a farm

    @property
    def table(self) -> Table:
        return self.tables[0]


@contextmanager
def open_devices(places: Places) -> Iterator[Device | Pool]:
    """A single device is swept in this very process, and several in a pool."""
    if places.scheduler:
        try:
            from tuner.farm.cluster import ClusterPool
        except ImportError as error:
            raise InputError(f"--scheduler needs Dask ({error}); the `farm` extra has it") from None
        with ClusterPool(places.scheduler, places.devices) as cluster:
            cluster.wait_for_devices()
            yield cluster
    elif len(devices := places.choose()) > 1:
        with LocalPool(devices) as pool:
            yield pool
    else:
        yield devices[0]


def sweep(
    networks: Sequence[Network],
    devices: Device | Pool,
    store: Store,
    settings: Settings,
    *,
    progress: bool,
    started: float | None = None,
    models: Sequence[NamedGraph] = (),
) -> Swept:
    """The time budget counts from `started`, on the monotonic clock, or else from now."""
    started, budget_s = started or monotonic(), settings.time_s or math.inf
    layers = distinct(layer for network in networks for layer in network.layers)
    for layer in layers:
        missing = [tile for tile in layer.tiles if tile not in winograd.tiles(layer)]
        if missing and not settings.library:
            warnings.warn(f"{layer.describe()} has no Winograd tile {', '.join(missing)}", stacklevel=1)
    targets = [devices.target] if isinstance(devices, Device) else devices.targets
    wholes = ModelSweep(models, targets, store, settings)
    for network in networks:
        store.add_network(network)

    def search(run: _Run, timings_s: float) -> list[Problem]:
        """A model in f16 first has a share of the time to settle the types of its convolutions."""
        deadline = started + budget_s - _ending_s(len(layers), budget_s) - timings_s
        if twins := wholes.in_both_types():
            _follow(run(twins, min(started + _TYPES_SHARE * budget_s, deadline)), math.inf, shown=progress)
        problems: list[Problem] = [*layers, *wholes.settle_steps()]
        _follow(run(problems, deadline), budget_s, shown=progress)
        return problems

    if isinstance(devices, Device):
        asked, jobs = monotonic(), settings.jobs or default_jobs(devices)
        with exclusive(devices.unit), DeviceProcesses(devices, jobs, settings.deadline_s) as processes:
            started += monotonic() - asked  # waiting for another sweep does not count
            if settings.time_s:  # they open during the import that follows
                processes.start_builders()
            recover(store, devices.target, devices.host, devices.unit, float(processes.boot()))
            done: list[Sweep] = []

            def run(problems: Sequence[Problem], deadline: float) -> Iterable[Progress]:
                done.append(Sweep(problems, processes, store, settings))
                return done[-1].run(deadline, peak_rates=any(isinstance(one, Layer) for one in problems))

            problems = search(run, wholes.timing_s)
            tables = _tables(store, targets, settings)
            timings = _time_whole(wholes, tables, store, lambda whole: whole.time(processes))
        trials, finals_s = sum(one.trials.stored for one in done), sum(one.finals.spent_s for one in done)
        return Swept(tables, trials, problems, timings, finals_s)
    farm = Coordinator(devices, store, settings)
    try:
        problems = search(farm.run, wholes.timing_s * len(set(targets)))
    except DeviceError:  # other kinds may have finished, and get their rules
        _tables(store, [kind.target for kind in farm.kinds.values()], settings)
        raise
    members, targets = list(farm.members.values()), [kind.target for kind in farm.kinds.values()]
    tables = _tables(store, targets, settings)
    timings = _time_whole(wholes, tables, store, farm.time_whole)
    return Swept(tables, sum(one.trials for one in members), problems, timings, members=members)


def _time_whole(
    wholes: ModelSweep, tables: list[Table], store: Store, time: Callable[[WholeModel], ModelTiming | None]
) -> list[tuple[Target, ModelTiming]]:
    """Stores each model's timing on each kind of device, and adds it to that device's table."""
    timings = []
    for at, table in enumerate(tables):
        for timing in filter(None, map(time, wholes.to_time(table))):
            store.set_model_timing(table.target, timing)
            tables[at] = replace(tables[at], models={**tables[at].models, timing.key: timing})
            timings.append((table.target, timing))
    return timings


def _ending_s(layers: int, budget_s: float) -> float:
    """Guesses the time after the last trial. The import that a rule needs shows this machine's speed."""
    fitting_s = 0.0
    if layers >= MIN_TO_FIT and budget_s < math.inf:
        started = monotonic()
        import_module("sklearn.ensemble")
        fitting_s = max(monotonic() - started, 1.0) * (0.1 + layers / 100)
    return min(_ENDING_S + fitting_s, _ENDING_SHARE * budget_s)


def _follow(steps: Iterable[Progress], budget_s: float, *, shown: bool) -> None:
    warned = False
    with Bar(shown=shown) as bar:
        for step in steps:
            bar.show(step)
            if not warned and step.first_pass_s > _TOO_SHORT * budget_s:
                warned = True
                warnings.warn(
                    f"the time of {format_duration(budget_s)} is too short: the first pass, which tries "
                    f"every method once on every layer, needs at least {format_duration(step.first_pass_s)}."
                    " The sweep will stop before that is done",
                    stacklevel=1,
                )


def _tables(store: Store, targets: Sequence[Target], settings: Settings) -> list[Table]:
    for target in targets:
        refit(store, target)
    return [Table.from_store(store, target, settings.limits) for target in targets]


def tune(
    layers: Iterable[Layer],
    *,
    trials: int | None = None,
    time: str | float | None = None,
    db: str | os.PathLike[str] | None = None,
    device: str | int | Iterable[str] | None = None,
    remote: str | Iterable[str] | None = None,
    runner: str | Path | None = None,
    scheduler: str | None = None,
    library: str | None = None,
    library_path: str | os.PathLike[str] | None = None,
    methods: Named | Iterable[Named] = (),
    fast_math: bool = False,
    max_error: float | None = None,
    max_workspace: int | str | None = None,
    sampler: Sampler = "guided",
    seed: int = 0,
    jobs: int | None = None,
    cooldown: str | float = Settings.cooldown_s,
    deadline: str | float = Settings.deadline_s,
    retry_failed: bool = False,
    name: str | None = None,
    progress: bool = False,
) -> Table:
    """Does what `tuner sweep` does; the options are its flags. Returns the (strongest) device's table.

    `methods` may hold `KernelMethod` objects, and `sampler` may be any of Optuna's.
    Results go into `db`, else $TUNER_DB, else tuner.db. With a `name`, reports show the layers as a network.
    """
    started = monotonic()
    given = tuple(layers) if isinstance(layers, Iterable) else (layers,)
    if not given or not all(isinstance(layer, Layer) for layer in given):
        raise InputError(
            "tune takes a list of one or more Layer objects; read_layers makes one from a source"
        )
    settings = Settings(
        methods=tuple(method_names(methods)),
        library=library or "",
        trials=trials,
        time_s=None if time is None else parse_duration(time),
        limits=limits_from(fast_math, max_error, max_workspace),
        sampler=sampler,
        seed=seed,
        jobs=jobs,
        cooldown_s=parse_duration(cooldown),
        deadline_s=parse_duration(deadline),
        retry_failed=retry_failed,
    )
    network = Network(name or f"tune-{zlib.crc32(repr(given).encode()):08x}", given)
    places, db = Places.of(device, remote, runner, scheduler, settings.library, library_path), or_default(db)
    reach(db)
    with open_devices(places) as devices, Store(db, create=True) as store:
        return sweep([network], devices, store, settings, progress=progress, started=started).table
