"""Search spaces in which every point has been measured, read from a CSV file."""

import csv
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.errors import InputError
from tuner.kernels.core.layer import COLUMNS, SHAPE_COLUMNS, Layer
from tuner.kernels.core.space import Bound, Parameter, Params, Space, distance, key
from tuner.search.result import KINDS, Identity, kind_of

_KIND_DISTANCE = 100  # so that the nearest point keeps its form and tile if it can


@dataclass(frozen=True)
class RecordedSpace(Space):
    """Its valid configurations are those that were recorded, which may be a thin sample of the grid."""

    points: Sequence[Params] = ()
    _matching: dict[Identity, list[Params]] = field(default_factory=dict, compare=False)
    _distances: dict[tuple[str, Any], NDArray[np.float64]] = field(default_factory=dict, compare=False)

    def __iter__(self) -> Iterator[Params]:
        return iter(self.points)

    def draw(self, rng: random.Random, fixed: Params | None = None) -> Params | None:
        points = self._with(fixed or {})
        return rng.choice(points) if points else None

    def nearest(self, wanted: Params) -> Params | None:
        total = np.zeros(len(self.points))
        for name, value in wanted.items():
            if (name, value) not in self._distances:
                column = np.array([distance(point.get(name), value) for point in self.points])
                self._distances[name, value] = column * (_KIND_DISTANCE if name in KINDS else 1)
            total += self._distances[name, value]
        return self.points[int(total.argmin())]

    def _with(self, fixed: Params) -> list[Params]:
        if (identity := key(fixed)) not in self._matching:
            self._matching[identity] = [point for point in self.points if fixed.items() <= point.items()]
        return self._matching[identity]


@dataclass(frozen=True)
class Recording:
    """One layer's space. A failed configuration has an infinite time."""

    layer: Layer
    times_us: Mapping[Identity, float]

    @cached_property
    def winner(self) -> Params:
        return dict(min(self.times_us, key=self.times_us.__getitem__))

    def slowdown(self, tried: Sequence[Params]) -> float:
        """The best time among `tried` over the optimum; if all failed, the worst time stands in."""
        worst_us = max(us for us in self.times_us.values() if us < math.inf)
        return (
            min([worst_us, *(self.times_us[key(params)] for params in tried)])
            / self.times_us[key(self.winner)]
        )

    def space(self, seed: int) -> RecordedSpace:
        """A recording names no default, so the hints are a random point of each form and tile."""
        shuffled = random.Random(seed).sample(self._space.points, len(self.times_us))
        return replace(self._space, guesses=list({kind_of(point): point for point in shuffled}.values()))

    @cached_property
    def _space(self) -> RecordedSpace:
        points: list[Params] = [dict(identity) for identity in self.times_us]
        forms = {point.get("form") for point in points}
        values: dict[str, dict[Any, set[Any]]] = defaultdict(lambda: defaultdict(set))
        for point in points:
            for name, value in point.items():
                values[name][point.get("form")].add(value)
        parameters = []
        for name, by_form in values.items():
            if name in KINDS or len(forms) == 1:
                only = () if by_form.keys() == forms else tuple(by_form)
                parameters.append(Parameter(name, tuple(sorted(set().union(*by_form.values()))), forms=only))
            else:
                parameters += [
                    Parameter(name, tuple(sorted(own)), forms=(form,)) for form, own in by_form.items()
                ]
        return RecordedSpace(parameters, self._bounds, (), points)

    def _bounds(self, params: Params) -> list[Bound]:
        return [Bound("configurations not recorded", int(key(params) not in self.times_us), 0)]


def read_recordings(path: Path, shapes: Mapping[str, Layer]) -> list[Recording]:
    """Columns: `name`, `time_us` (blank for a failure) and the parameters (blank where a form lacks one).

    A layer's shape comes from the file's own shape columns, or else from `shapes` by its name.
    """
    layers: dict[str, Layer] = {}
    times_us: dict[str, dict[Identity, float]] = defaultdict(dict)
    with path.open(newline="") as file:
        reader = csv.DictReader(file)
        columns = reader.fieldnames or ()
        if not {"name", "time_us"} <= set(columns):
            raise InputError(f"{path} needs the columns name and time_us")
        names = [column for column in columns if column not in ("name", "time_us", *COLUMNS)]
        for row in reader:
            if row["name"] not in layers:
                layers[row["name"]] = _layer(row, shapes)
            params = {name: _value(row[name]) for name in names if row[name]}
            times_us[row["name"]][key(params)] = float(row["time_us"] or math.inf)
    recordings = [
        Recording(layers[name], times) for name, times in times_us.items() if min(times.values()) < math.inf
    ]
    if not recordings:
        raise InputError(f"{path} has no measured time")
    return recordings


def _layer(row: Mapping[str, str], shapes: Mapping[str, Layer]) -> Layer:
    if all(row.get(column) for column in SHAPE_COLUMNS):
        given = {column: _value(row[column]) for column in COLUMNS if row.get(column)}
        defaults = {"dtype": "f32", "layout": "nhwc", "bias": False, "activation": None}
        return Layer.from_columns(defaults | given, name=row["name"])
    if row["name"] not in shapes:
        raise InputError(f"{row['name']} is not a headline layer, so the file needs its shape columns")
    return shapes[row["name"]]


def _value(text: str) -> Any:
    """pandas writes 4 as 4.0 in a column that has blanks."""
    number = {"True": "1", "False": "0"}.get(text, text).removesuffix(".0")
    return int(number) if number.removeprefix("-").isdigit() else text
