"""What bounds and steers a sweep."""

import math
import re
from dataclasses import dataclass, field

from tuner.errors import InputError
from tuner.kernels.core.layer import one_of
from tuner.kernels.core.libraries import LIBRARIES
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.method import Method
from tuner.kernels.methods.registry import METHOD_NAMES, find_method, loaded_names
from tuner.search import Sampler, checked_sampler

DEFAULT_TRIALS = 20
_SECONDS = {"h": 3600, "m": 60, "s": 1, "": 1}


@dataclass(frozen=True, kw_only=True)
class Settings:
    methods: tuple[str, ...] = ()  # empty for all of ours, or of the library's
    library: str = ""
    trials: int | None = None  # for each problem and method; DEFAULT_TRIALS unless `time_s` is given
    time_s: float | None = None
    limits: Limits = field(default_factory=Limits)
    sampler: Sampler = "guided"
    seed: int = 0
    jobs: int | None = None
    cooldown_s: float = 2.0
    deadline_s: float = 60.0  # of one build, and of one trial beyond its expected time
    retry_failed: bool = False
    own: tuple[Method, ...] = field(init=False)  # the user's among `methods`, to travel to a farm's processes

    def __post_init__(self) -> None:
        library = self.library and one_of("library", self.library, tuple(LIBRARIES))
        known = loaded_names(library)
        given = () if set(self.methods) == set(METHOD_NAMES) else self.methods
        named = [one_of("method", method, known) for method in given] or (known if library else METHOD_NAMES)
        named = [*named, *known[: bool(library)]]  # gains are quoted over a library's own choice
        own = [find_method(name) for name in named if not library and name not in METHOD_NAMES]
        object.__setattr__(self, "library", library)
        object.__setattr__(self, "methods", tuple(name for name in known if name in named))
        object.__setattr__(self, "own", tuple(own))
        object.__setattr__(self, "sampler", checked_sampler(self.sampler))
        for name, least, most in (("trials", 1, 10**9), ("jobs", 1, 256), ("seed", 0, 2**62)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and least <= value <= most):
                raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
        for name in ("time_s", "deadline_s"):
            if getattr(self, name) == 0:
                raise InputError(f"the {name[:-2]} must be more than zero")

    @property
    def trial_cap(self) -> float:
        return self.trials or (math.inf if self.time_s else DEFAULT_TRIALS)

    def trials_of(self, problems: int) -> float:
        """Returns the most that so many problems get, for the progress bar."""
        return problems * len(self.methods) * min(self.trial_cap, 1e9)


def format_duration(seconds: float) -> str:
    """Writes it as `parse_duration` reads it, rounded up past two minutes."""
    if seconds > 120:
        return f"{math.ceil(seconds / 60)}m"
    return f"{seconds:.3g}s" if seconds < 10 else f"{seconds:.0f}s"


def parse_duration(value: str | float) -> float:
    """Returns the seconds in `90`, `45s`, `10m` or `1h30m`."""
    text = str(value).lower().replace(" ", "")
    part = r"(\d{1,9}(?:\.\d+)?)(?:([hms])(?:ours?|rs?|in|ins|inutes?|ec|ecs|econds?)?|$)"
    if not re.fullmatch(f"(?:{part})+", text):
        raise InputError(f"{value!r} is not a length of time; write it like 90s, 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
