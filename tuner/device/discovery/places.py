"""Which devices `--device`, `--remote` and `--scheduler` mean."""

import os
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from tuner.device.address import RemoteMachine
from tuner.device.discovery.self_test import (
    choose_device,
    choose_with_library,
    list_devices,
    self_test,
    with_proven_features,
)
from tuner.device.listing import Device, candidates
from tuner.errors import DeviceError, InputError

ALL = "all"
_TESTED_AT_ONCE = 4  # devices of one machine


@dataclass(frozen=True)
class Places:
    devices: tuple[str, ...] = ()
    remotes: tuple[str, ...] = ()
    runner: str | Path | None = None
    scheduler: str | None = None
    library: str = ""
    library_path: Path | None = None

    def __post_init__(self) -> None:
        if self.library and (
            self.remotes or self.scheduler or len(self.devices) > 1 or any(map(_is_all, self.devices))
        ):
            raise InputError(
                "a library is tuned on one device of this machine; run tuner on the board itself"
            )
        for remote in self.remotes or (None,):
            RemoteMachine.named(remote, self.runner)
        if self.scheduler is not None and not self.scheduler.strip():
            raise InputError("--scheduler takes an address, such as tcp://HOST:8786")
        if self.scheduler and self.remotes:
            raise InputError("give --scheduler or --remote, not both; two sweeps can share a database")

    @classmethod
    def of(
        cls,
        device: str | int | Iterable[str] | None,
        remote: str | Iterable[str] | None,
        runner: str | Path | None,
        scheduler: str | None,
        library: str = "",
        library_path: str | os.PathLike[str] | None = None,
    ) -> Self:
        return cls(
            _several(str(device) if isinstance(device, int) else device),
            tuple(dict.fromkeys(_several(remote))),
            runner,
            scheduler,
            library,
            Path(library_path) if library_path else None,
        )

    def choose(self) -> list[Device]:
        """Chooses devices here, or on each remote machine. Every machine must give one."""
        if self.library:
            return [choose_with_library(next(iter(self.devices), None), self.library, self.library_path)]
        if len(self.remotes) < 2:
            return _choose(self.devices, self.runner, True, next(iter(self.remotes), None))
        with ThreadPoolExecutor(len(self.remotes)) as pool:
            chosen = pool.map(partial(_choose, self.devices, self.runner, False), self.remotes)
            return [device for devices in chosen for device in devices]


def on_a_worker(texts: Sequence[str]) -> list[Device]:
    """Returns all matches, or with no text all GPUs, else the strongest. Only `all` gives two of a unit."""
    listed = candidates(list_devices(), None)
    if not texts:
        wanted = [[device] for device in listed if device.target.kind == "gpu"]
        return _working(wanted) if wanted else _working([listed])
    by_unit: dict[object, list[Device]] = {}
    for text, found in _matches(listed, texts, strict=False):
        for device in found:
            by_unit.setdefault(device if _is_all(text) else device.unit, []).append(device)
    return _working(list(by_unit.values()))


def _choose(
    texts: Sequence[str], runner: str | Path | None, strict: bool, remote: str | None
) -> list[Device]:
    """Each text adds the strongest match that no other has taken. If `strict`, each must match something."""
    if len(texts) < 2 and not any(map(_is_all, texts)):
        return [choose_device(next(iter(texts), None), remote, runner)]
    listed = candidates(list_devices(remote, runner), None)
    wanted: list[Device] = []
    for text, found in sorted(_matches(listed, texts, strict=strict), key=lambda match: len(match[1])):
        wanted += [device for device in found if device not in wanted][: None if _is_all(text) else 1]
    return _working([[device] for device in listed if device in wanted])


def _matches(listed: list[Device], texts: Sequence[str], *, strict: bool) -> list[tuple[str, list[Device]]]:
    real = [device for device in listed if device.target.kind != "other"] or listed  # no simulators
    matches, misses = [], []
    for text in texts:
        try:
            matches.append((text, real if _is_all(text) else candidates(listed, text)))
        except InputError as miss:
            misses.append(miss)
    if misses and (strict or not matches):
        raise misses[0]
    return matches


def _working(choices: Sequence[Sequence[Device]]) -> list[Device]:
    """Returns the first device of each choice that passes the self-test."""
    failures: list[str] = []

    def first(devices: Sequence[Device]) -> Device | None:
        for device in devices:
            if (failure := self_test(device)) is None:
                return with_proven_features(device)
            failures.append(f"{device.target.name} at {device.unit}: {failure}")
        return None

    with ThreadPoolExecutor(_TESTED_AT_ONCE) as pool:
        working = list(dict.fromkeys(filter(None, pool.map(first, choices))))
    if not working:
        raise DeviceError("no working device. " + " ".join(failures))
    for failure in failures:
        warnings.warn(f"passing over {failure}", stacklevel=1)
    return working


def _is_all(text: str) -> bool:
    return text.strip().lower() == ALL


def _several(value: str | Iterable[str] | None) -> tuple[str, ...]:
    if value is None:
        return ()
    given = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(one, str) for one in given):
        raise InputError(f"a device or a remote is text, or a list of texts, not {value!r}")
    return given
