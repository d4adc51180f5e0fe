"""A problem is what a sweep tunes: a convolution layer, or a step of a model as it is fused."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.kernels.core.layer import FLOAT_DTYPES, Layer, one_of
from tuner.kernels.core.space import Params


@dataclass(frozen=True, kw_only=True)
class StepProblem:
    """Steps that have the same printed form have the same `key`, and are one problem in any model.

    It is plain data, so that a table can be read without NumPy. kernels/problems/ makes its plans.
    """

    key: str
    kind: str = field(compare=False)  # a step that is no convolution has one method, of this name
    spec: str = field(compare=False, repr=False)  # the step as JSON, without the values of its constants
    description: str = field(compare=False)
    dtype: str = field(compare=False)  # whose limit on errors holds
    operations: int = field(compare=False)
    input_size: int = field(compare=False)  # in elements, as is the output's
    output_size: int = field(compare=False)
    layer: Layer | None = field(default=None, compare=False)  # whose methods it has, if it is a convolution
    name: str = field(default="", compare=False)
    count: int = field(default=1, compare=False)  # how often it occurs in its model
    tiles: tuple[str, ...] = field(default=(), compare=False)  # only a layer names any
    # These methods and parameters are tried first: they are what its model runs without this sweep.
    starts: tuple[tuple[str, Params], ...] = field(default=(), compare=False, repr=False)
    most_trials: float = field(default=math.inf, compare=False)  # of each method, whatever the sweep allows
    is_new: bool = field(default=False, compare=False)  # any times that it has are this sweep's own

    def describe(self) -> str:
        return f"{self.description} {self.dtype}"

    @property
    def label(self) -> str:
        return self.name or self.describe()

    @property
    def is_pair(self) -> bool:
        """Tells whether it does the work of two other steps of its model, and competes with those."""
        return self.kind == "pair"

    def to_data(self) -> dict[str, Any]:
        """Returns what a database and a table store of it."""
        plain = {name: getattr(self, name) for name in (*_TEXTS, "dtype", *_NUMBERS)}
        return plain | {"layer": self.layer and self.layer.to_columns(), "spec": json.loads(self.spec)}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "StepProblem":
        plain: dict[str, Any] = {name: str(data[name]) for name in _TEXTS}
        plain |= {name: int(data[name]) for name in _NUMBERS}
        return cls(
            **plain,
            dtype=one_of("type", data["dtype"], FLOAT_DTYPES),
            layer=data["layer"] and Layer.from_columns(data["layer"]),
            spec=json.dumps(data["spec"]),
        )


_TEXTS = ("key", "kind", "description")
_NUMBERS = ("operations", "input_size", "output_size")

Problem = Layer | StepProblem


def layer_of(problem: Problem) -> Layer | None:
    """Returns the layer whose methods and parameters the problem has, if it is a convolution."""
    return problem if isinstance(problem, Layer) else problem.layer
