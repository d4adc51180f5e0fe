"""What came of timing a whole model, once its steps were tuned."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from tuner.kernels.core.limits import Limits
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.core.space import Params


def model_key(steps: Iterable[StepProblem]) -> str:
    """Hashes a model's steps in their order. Pairs are left out, since those depend on the device."""
    return _digest(one.key for one in steps if not one.is_pair)


def model_outline(steps: Iterable[StepProblem]) -> str:
    """Hashes what a model's steps do, whichever types a sweep has given them."""
    return _digest(sorted({one.description for one in steps if not one.is_pair}))


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(texts).encode()).hexdigest()[:32]


class Kept(NamedTuple):
    """A step runs this way in one model, for as long as its winner is the one that was slower there."""

    method: str
    params: Params
    instead_of: str  # that winner's method and parameters


@dataclass(frozen=True, kw_only=True)
class ModelTiming:
    key: str  # of the model's steps, in their order
    name: str
    limits: Limits  # of the sweep
    before_us: float  # of a run with what was known before the sweep,
    after_us: float  # and with what it has kept
    kept: Mapping[str, Kept]  # by the key of each step that does not run its winner
    in_f32: tuple[int, ...] = ()  # the numbers of the steps that are faster so, in a model that asks for f16
    # Reports find the model by this and its name once some steps are in f32, since those have other keys.
    outline: str = ""
    peak_bytes: int | None = None  # the most device memory that it takes, with what the sweep has kept

    def __post_init__(self) -> None:
        if not (0 < self.before_us < math.inf and 0 < self.after_us < math.inf):
            raise ValueError(f"the times of the model {self.name!r} must be over zero")

    def to_data(self) -> dict[str, Any]:
        return asdict(self) | {"kept": {key: one._asdict() for key, one in self.kept.items()}}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "ModelTiming":
        return cls(
            key=str(data["key"]),
            name=str(data["name"]),
            limits=Limits(**data["limits"]),
            before_us=float(data["before_us"]),
            after_us=float(data["after_us"]),
            kept={
                key: Kept(str(one["method"]), dict(one["params"]), str(one["instead_of"]))
                for key, one in data["kept"].items()
            },
            in_f32=tuple(map(int, data["in_f32"])),
            outline=str(data.get("outline", "")),
            peak_bytes=None if data.get("peak_bytes") is None else int(data["peak_bytes"]),
        )
