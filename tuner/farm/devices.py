"""The devices of a farm as the sweep sees them, and which are of one kind."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from tuner.cluster.lines import Line, Site
from tuner.db.records import Trial
from tuner.device.discovery.listing import Device
from tuner.farm.messages import Machine, Outlook
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.target import Target

# Drivers report what happens to be free, so twins differ in these.
_MEMORY = ("global_memory_bytes", "max_buffer_bytes")


@dataclass(frozen=True, eq=False)
class Offer:
    """A device that has passed its self-test, and where its station would run."""

    site: Site
    device: Device
    machine: Machine
    host: str

    @property
    def name(self) -> str:
        return f"{self.site.name}, {self.device.unit}" if self.site.name else self.device.unit

    @property
    def place(self) -> tuple[object, ...]:
        """The same for two workers that see one device."""
        return self.machine.identity, self.device.unit, self.device.target.identity

    def shares_cores(self, other: "Offer") -> bool:
        return self.machine.identity == other.machine.identity and bool(
            self.machine.cores & other.machine.cores
        )

    def disturbs(self, other: "Offer") -> bool:
        """Whether the two must take turns. A CPU device is loaded by any station's builders on its cores."""
        if self.place[:2] == other.place[:2]:
            return True
        return "cpu" in (self.device.target.kind, other.device.target.kind) and self.shares_cores(other)


@dataclass(eq=False)
class Seat:
    """An offer that was taken up."""

    offer: Offer
    kind: "Kind"
    line: Line
    greeted: bool = False
    asking: bool = False  # for a stint
    allotted: list[Layer] = field(default_factory=list)  # for its next stint
    stint: list[Layer] = field(default_factory=list)
    outlook: Outlook = field(default_factory=lambda: Outlook(0, 0))
    recalled: bool = False
    began: tuple[float, int] = (0.0, 0)  # the clock and `trials` at the start of the stint
    ends_at: float = math.inf
    running: Trial | None = None
    trials: int = 0
    winners_sent: int = 0
    pace_us: float | None = None
    lag: float | None = None  # the most that it was found slower than its twins
    lost: bool = False

    @property
    def load(self) -> int:
        return len(self.allotted) + (self.outlook.layers if self.stint else 0)

    @property
    def idle(self) -> bool:
        return not self.stint and not self.allotted


@dataclass(eq=False)
class Kind:
    """Devices of one model under one driver. All make their plans for `target`."""

    target: Target
    seats: list[Seat] = field(default_factory=list)
    waiting: list[Layer] = field(default_factory=list)  # allotted to no seat
    lost_at: float = 0.0  # when it last lost a seat
    dealt: set[Layer] = field(default_factory=set)
    risky: set[Layer] = field(default_factory=set)  # were with a device when it was lost

    def differences(self, target: Target) -> list[str]:
        """In what a device of this identity would not run this kind's plans as its twins do."""
        ours, theirs = asdict(self.target), asdict(target)
        return [name for name in ours if ours[name] != theirs[name] and name not in (*_MEMORY, "platform")]


def common_target(twins: Sequence[Target]) -> Target:
    """What most of them report, with the least memory that any has."""
    least = {name: min(getattr(twin, name) for twin in twins) for name in _MEMORY}
    return Counter(replace(twin, **least) for twin in twins).most_common(1)[0][0]
