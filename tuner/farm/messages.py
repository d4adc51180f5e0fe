"""What passes between the sweep's own process and the processes that sweep its devices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tuner.db.records import Past
from tuner.device.listing import Device
from tuner.kernels.core.problem import Problem
from tuner.process.child import Service
from tuner.sweep.finals.whole_model import WholeModel
from tuner.sweep.settings import Settings
from tuner.sweep.store_protocol import Winner


@dataclass(frozen=True)
class Setup:
    """Says how one device is to work, in all its tasks."""

    name: str  # of the device, unique among all sweeps
    kind: str  # the same for identical devices of one sweep
    device: Device
    host: str
    settings: Settings
    neighbours: int  # other devices whose builders use the same cores at the same time
    compared: bool  # with identical devices, now or later, to find a slow one


@dataclass(frozen=True)
class Task:
    """Any device of the kind may sweep these problems. For how long is settled when a device begins."""

    name: str
    kind: str
    problems: Sequence[Problem]
    whole: WholeModel | None = None  # a model to time, in the place of any problems


@dataclass(frozen=True)
class Start:
    """A device asks for this as it begins a task, since a task that is run again has more to go on."""

    seconds: float
    most_seconds: float  # for a first trial, if that takes longer
    pasts: Mapping[Problem, Past]
    winners: Sequence[Winner]  # those that are new to this device
    peak_rates: dict[str, float]
    measure_peak_rates: bool
    interrupted: bool  # a device was lost under these problems, so they are owed finals whatever the time
    careful: bool  # no launch until its mark is stored


class Call(NamedTuple):
    """Names a method of the coordinator, which gets the calling device as its first argument."""

    method: Callable[..., Any]
    args: tuple[Any, ...]


class Letter(NamedTuple):
    """A device sends a pickled `Call`, or as text why it is lost, or None once it is ready for tasks."""

    device: str
    content: bytes | str | None
    wants_answer: bool = False


class Sweeper(Service, ABC):
    @abstractmethod
    def run(self, setup: Setup, task: Task, folder: Path) -> None:
        """`folder` is for temporary files, since this process is ended by a kill."""
