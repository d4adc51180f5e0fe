"""What came of building, checking and timing one configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    INACCURATE = "inaccurate"  # timed, but over the error limit in force
    WRONG = "wrong"  # past any error limit, left output unwritten, or wrote outside a buffer
    NOT_APPLICABLE = "not-applicable"
    TOO_LARGE = "too-large"  # does not fit the device's memory or 32-bit indices
    OVER_WORKSPACE = "over-workspace"  # needs more than --max-workspace
    BUILD_ERROR = "build-error"
    BUILD_TIMEOUT = "build-timeout"
    LAUNCH_REFUSED = "launch-refused"  # by the driver, most often for needing too many registers
    OUT_OF_MEMORY = "out-of-memory"
    CONTEXT_LOST = "context-lost"
    CRASH = "crash"
    TIMEOUT = "timeout"
    MACHINE_DOWN = "machine-down"  # was running when the machine stopped


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Times and errors are None where the configuration never got that far."""

    status: Status
    message: str = ""
    time_us: float | None = None  # clock time of one run among back-to-back runs
    spread_us: float | None = None  # interquartile range of the samples
    device_us: float | None = None  # time of one run while the queue is never empty
    device_spread_us: float | None = None
    error: float | None = None  # norm of the difference over the norm of the reference
    peak_error: float | None = None  # largest difference over the largest reference value
    stage_times_us: Mapping[str, float] = field(default_factory=dict)  # from events, in launch order

    @property
    def ran(self) -> bool:
        """Whether it gave a plausible result. Other limits may admit one that was inaccurate."""
        return self.status in (Status.OK, Status.INACCURATE)
