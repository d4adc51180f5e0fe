"""The devices of a farm as the coordinator sees them, and which are of one kind."""

import math
import socket
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from uuid import uuid4

import psutil

from tuner.db.records import Trial
from tuner.device.listing import Device, usable_cores
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.target import Target
from tuner.sweep.progress import Progress

# Drivers report what happens to be free, so identical devices differ in these.
_MEMORY = ("global_memory_bytes", "max_buffer_bytes")


@dataclass(frozen=True)
class Machine:
    identity: str  # the same for all its containers, and not for boards that were given one name
    cores: frozenset[int]  # those that a device's processes may use
    booted: float  # in seconds since the epoch


def machine_of(device: Device | None = None) -> Machine:
    """Returns the machine that holds the device, or else this one."""
    if device and device.remote:
        return Machine(device.remote.address.machine, frozenset({0}), device.remote.booted)
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii")
    except OSError:
        identity = f"{socket.gethostname()} {psutil.boot_time():.0f}"
    return Machine(identity, frozenset(usable_cores()), psutil.boot_time())


@dataclass(frozen=True, eq=False)
class Offer:
    """A device that has passed its self-test."""

    device: Device
    machine: Machine
    host: str
    worker: str = ""  # the address of the Dask worker that sees it
    worker_label: str = ""

    @property
    def label(self) -> str:
        return f"{self.worker_label}, {self.device.unit}" if self.worker else self.device.unit

    @property
    def place(self) -> tuple[object, ...]:
        """Two workers that see one device have the same place."""
        return self.machine.identity, self.device.unit, self.device.target.identity

    def shares_cores(self, other: "Offer") -> bool:
        return self.machine.identity == other.machine.identity and bool(
            self.machine.cores & other.machine.cores
        )

    def disturbs(self, other: "Offer") -> bool:
        """Returns whether the two must take turns. A CPU device is loaded by any builder on its cores."""
        if self.place[:2] == other.place[:2]:
            return True
        return "cpu" in (self.device.target.kind, other.device.target.kind) and self.shares_cores(other)


@dataclass(eq=False)
class DeviceKind:
    """Devices of one model under one driver. All make their plans for `target`."""

    target: Target
    waiting: list[Problem]  # in no task
    name: str = field(default_factory=lambda: f"tuner-{uuid4().hex}")
    members: list["Member"] = field(default_factory=list)  # that are not lost
    turns: Counter[Problem] = field(default_factory=Counter)  # the tasks that each problem has been through
    interrupted: set[Problem] = field(default_factory=set)  # were with a device when it was lost
    deadline: float | None = None  # set at its first task
    lost_at: float = -math.inf  # when it last lost a device

    def differences(self, target: Target) -> list[str]:
        """Lists the properties in which a device of this identity would not run plans as the others do."""
        ours, theirs = asdict(self.target), asdict(target)
        return [name for name in ours if ours[name] != theirs[name] and name not in (*_MEMORY, "platform")]

    def disturbs(self, other: "DeviceKind") -> bool:
        return other is not self and any(
            a.offer.disturbs(b.offer) for a in self.members for b in other.members
        )


@dataclass(eq=False)
class Member:
    """A device that takes part in the sweep."""

    offer: Offer
    kind: DeviceKind
    joined_at: float
    name: str = field(default_factory=lambda: f"tuner-{uuid4().hex}")
    ready: bool = False
    lost: bool = False
    went_down: bool = False  # its machine last stopped under a trial
    running: Trial | None = None
    progress: Progress | None = None  # of its present task
    trials: int = 0
    winners_sent: int = 0
    pace_us: float | None = None
    slowness: float | None = None  # the most that it was found slower than the others of its kind


def common_target(identical: Sequence[Target]) -> Target:
    """Returns what most of them report, with the least memory that any has."""
    least = {name: min(getattr(one, name) for one in identical) for name in _MEMORY}
    return Counter(replace(one, **least) for one in identical).most_common(1)[0][0]
