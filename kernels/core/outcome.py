"""What came of building, checking and timing one configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tuner.errors import Status


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Times and errors are None where the configuration never got that far."""

    status: Status
    message: str = ""
    time_us: float | None = None  # clock time of one run among back-to-back runs
    spread_us: float | None = None  # interquartile range of the samples
    device_us: float | None = None  # time of one run while the queue is never empty
    device_spread_us: float | None = None
    gpu_mhz: float | None = None  # the GPU's clock after the last sample, where the system shows it
    error: float | None = None  # norm of the difference over the norm of the reference
    peak_error: float | None = None  # largest difference over the largest reference value
    stage_times_us: Mapping[str, float] = field(default_factory=dict)  # from events, in launch order

    @property
    def ran(self) -> bool:
        """Says whether it gave a plausible result. Other limits may admit one that was inaccurate."""
        return self.status in (Status.OK, Status.INACCURATE)
