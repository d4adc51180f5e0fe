"""A table holds choices for each measured layer, and a lookup returns one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Choice:
    """A choice says how to run a layer. `params` are opaque, and may change between releases."""

    method: str
    params: Mapping[str, Any]
    source: str = (
        "measured"  # or predicted (from the device's other layers), default, or given (by the caller)
    )
    time_us: float | None = None  # of a measured choice, by the host's clock
    device_us: float | None = None  # the same while the queue is never empty; the first release has none
    spread_us: float | None = None  # the interquartile range of the samples of `time_us`
    device_spread_us: float | None = None
    plan_hash: str = ""  # of the plan that passed the full check; empty if none did
    stale: bool = False  # the evidence is from another driver, device or version of the kernels
    expected_slowdown: float | None = None  # of a predicted method against the best, on held-out layers

    @property
    def checked(self) -> bool:
        """Tells whether this very plan passed the full check on this device and driver."""
        return bool(self.plan_hash) and not self.stale
