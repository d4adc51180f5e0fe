"""A whole sweep, as the command and `tune` run it."""

import math
import os
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from tuner.db.backend.address import or_default
from tuner.db.backend.database import reach
from tuner.db.store import Store
from tuner.device.discovery.listing import Device
from tuner.device.discovery.places import Places
from tuner.device.lock import exclusive
from tuner.device.measure.processes import DeviceProcesses, default_jobs
from tuner.errors import DeviceError, InputError
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import limits_from
from tuner.kernels.core.network import Network, distinct
from tuner.kernels.methods import winograd
from tuner.sweep.loop import Sweep
from tuner.sweep.progress import Bar
from tuner.sweep.settings import Settings, parse_duration
from tuner.table.table import Table

if TYPE_CHECKING:
    from tuner.farm.devices import Seat
    from tuner.sweep.farm.roster import Roster


_ENDING_S, _FITTING_S = 0.5, 2.5  # after the last trial: for closing and printing, and to fit a rule


@dataclass(frozen=True)
class Swept:
    tables: list[Table]  # one for each kind of device, the strongest first
    trials: int  # new in this sweep
    finals_s: float | None  # of a single device
    crew: Sequence["Seat"] = ()  # empty for a single device

    @property
    def table(self) -> Table:
        return self.tables[0]


@contextmanager
def engage(places: Places) -> Iterator["Device | Roster"]:
    """A single device is swept in this very process."""
    devices = [] if places.scheduler else places.choose()
    if len(devices) == 1:
        yield devices[0]
        return
    from tuner.sweep.farm.roster import Roster

    with Roster() as roster:
        if places.scheduler:
            roster.muster(places.scheduler, places.devices)
        else:
            roster.add(devices)
        yield roster


def sweep(
    networks: Sequence[Network],
    devices: "Device | Roster",
    store: Store,
    settings: Settings,
    *,
    progress: bool,
    started: float | None = None,
) -> Swept:
    """The time budget counts from `started`, on the monotonic clock, or else from now."""
    started = started or monotonic()
    from tuner.selection.derive import MIN_TO_FIT, refit

    layers = distinct(layer for network in networks for layer in network.layers)
    for layer in layers:
        if missing := [tile for tile in layer.tiles if tile not in winograd.tiles(layer)]:
            warnings.warn(f"{layer.describe()} has no Winograd tile {', '.join(missing)}", stacklevel=1)
    for network in networks:
        store.add_network(network)
    budget_s = settings.time_s or math.inf
    deadline = started + budget_s - min(_ENDING_S + _FITTING_S * (len(layers) >= MIN_TO_FIT), budget_s / 10)
    crew: list[Seat] = []
    failure = finals_s = None
    if isinstance(devices, Device):
        targets = [devices.target]
        trials, finals_s = _sweep_alone(layers, devices, store, settings, deadline, progress)
    else:
        from tuner.farm.coordinator import Dispatch

        with Bar(shown=progress) as bar:
            dispatch = Dispatch(layers, devices, store, settings, bar.show)
            try:
                dispatch.run(deadline)
            except DeviceError as error:  # other kinds may have finished, and get their rules
                failure = error
        targets, crew = [kind.target for kind in dispatch.kinds.values()], dispatch.crew
        trials = sum(seat.trials for seat in crew)
    for target in targets:
        refit(store, target)
    if failure:
        raise failure
    return Swept([Table.from_store(store, one, settings.limits) for one in targets], trials, finals_s, crew)


def _sweep_alone(
    layers: Sequence[Layer], device: Device, store: Store, settings: Settings, deadline: float, progress: bool
) -> tuple[int, float]:
    asked = monotonic()
    with exclusive(device.unit):
        deadline += monotonic() - asked  # waiting for another sweep does not count
        jobs = settings.jobs or default_jobs(device)
        with DeviceProcesses(device, jobs, settings.deadline_s) as processes, Bar(shown=progress) as bar:
            work = Sweep(layers, processes, store, settings)
            work.trials.recover()
            for step in work.run(deadline):
                bar.show(step)
    return work.trials.stored, work.finals.spent_s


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
    methods: Iterable[str] = (),
    fast_math: bool = False,
    max_error: float | None = None,
    max_workspace: int | str | None = None,
    sampler: str = "guided",
    seed: int = 0,
    jobs: int | None = None,
    cooldown: str | float = Settings.cooldown_s,
    deadline: str | float = Settings.deadline_s,
    retry_failed: bool = False,
    name: str | None = None,
    progress: bool = False,
) -> Table:
    """What `tuner sweep` does; the options are its flags. Returns the (strongest) device's table.

    Results go into `db`, else $TUNER_DB, else tuner.db. With a `name`, reports show the layers as a network.
    """
    started = monotonic()
    given = tuple(layers) if isinstance(layers, Iterable) else (layers,)
    if not given or not all(isinstance(layer, Layer) for layer in given):
        raise InputError(
            "tune takes a list of one or more Layer objects; read_layers makes one from a source"
        )
    settings = Settings(
        methods=(methods,) if isinstance(methods, str) else tuple(methods),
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
    places, db = Places.of(device, remote, runner, scheduler), or_default(db)
    reach(db)
    with engage(places) as devices, Store(db, create=True) as store:
        return sweep([network], devices, store, settings, progress=progress, started=started).table
