"""A lattice holds some parameters as rows of positions, and gives moves between rows and their features."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tuner.kernels.core.space import Parameter, Params, Space
from tuner.search.model import MAX_POINTS, Reals

Positions = tuple[int, ...]
PositionRows = NDArray[np.int64]

_PRODUCT_SCALE = 0.6  # a step in one parameter moves several products, which would outweigh it
_STEPS = np.array([-1, 1] * 5 + [-2, 2])


class Lattice:
    """`anchor` is any valid configuration that has the `parameters`."""

    def __init__(self, space: Space, parameters: Sequence[Parameter], anchor: Params) -> None:
        self.parameters = parameters
        self.size = math.prod(len(p.values) for p in parameters)
        self._counts = np.array([len(p.values) for p in parameters])
        self._choices = np.array([_is_choice(p) for p in parameters])
        self._offsets = np.cumsum(self._counts) - self._counts
        self._radix = [math.prod(len(p.values) for p in parameters[:end]) for end in range(len(parameters))]
        self._table = _feature_table(space, parameters, anchor)
        self.feature_count: int = self._table.shape[1]

    def row(self, params: Params) -> Positions:
        return tuple([p.values.index(params[p.name]) for p in self.parameters])

    def values(self, row: Sequence[int]) -> Params:
        return {p.name: p.values[position] for p, position in zip(self.parameters, row, strict=True)}

    def stack(self, rows: Sequence[Positions]) -> PositionRows:
        return np.array(rows, dtype=np.int64).reshape(len(rows), len(self.parameters))

    def code(self, row: Sequence[int]) -> int:
        """Returns one number for each distinct row."""
        return sum(map(operator.mul, row, self._radix))

    def codes(self, rows: PositionRows) -> list[int]:
        codes: list[int] = (rows @ self._radix).tolist()
        return codes

    def features(self, rows: PositionRows) -> Reals:
        features: Reals = self._table[(rows + self._offsets).T].sum(axis=0)
        return features

    def single_changes(self, row: PositionRows) -> PositionRows:
        """Returns every row that differs from `row` in at most one parameter."""
        columns = np.repeat(np.arange(len(row)), self._counts)
        rows = np.tile(row, (len(columns), 1))
        everyone = np.arange(len(columns))
        rows[everyone, columns] = everyone - self._offsets[columns]
        return rows

    def moves(self, centres: PositionRows, rng: np.random.Generator) -> PositionRows:
        """Returns each centre with up to four parameters stepped.

        The second step mostly opposes the first, as in doubling an item while halving its group.
        """
        rows = centres.copy()
        count, width = rows.shape
        steps = _STEPS[rng.integers(len(_STEPS), size=(4, count))]
        chances = rng.random((4, count))
        steps[1] = np.where(chances[0] < 0.3, -steps[0], steps[1])
        steps[1:] *= chances[1:] < np.array([[0.85], [0.4], [0.2]])
        for columns, step in zip(rng.integers(width, size=(4, count)), steps, strict=True):
            rows[np.arange(count), columns] += step
        # A step off the end of a parameter turns back; an unordered one has no ends.
        last = self._counts - 1
        turned: PositionRows = np.maximum(last - np.abs(last - np.abs(rows)), 0)
        np.remainder(rows, self._counts, out=turned, where=self._choices)
        return turned


def _is_choice(parameter: Parameter) -> bool:
    """Tells whether the values have no order."""
    return isinstance(parameter.values[0], str)


def _feature_table(space: Space, parameters: Sequence[Parameter], anchor: Params) -> Reals:
    """Returns a line for each value of each parameter. A configuration's features sum its values' lines.

    The features are the logarithms of the sizes and of their telling products, and a flag for each choice.
    """
    starts = np.cumsum([0, *(len(p.values) for p in parameters)])
    columns: list[Reals] = []
    products: dict[object, Reals] = defaultdict(lambda: np.zeros(starts[-1]))
    amounts = _log_amounts(space, anchor)
    for parameter, start in zip(parameters, starts, strict=False):
        lines = slice(start, start + len(parameter.values))
        if _is_choice(parameter):
            columns.extend(np.eye(starts[-1])[lines])
            continue
        sizes = np.zeros(starts[-1])
        sizes[lines] = np.log2(parameter.values) if parameter.values[0] > 0 else range(len(parameter.values))
        columns.append(sizes)
        # item_m multiplies with item_n to the outputs of an item, and with group_m to the side of a block.
        if "_" in parameter.name:
            for place, word in enumerate(parameter.name.rsplit("_", 1)):
                products[place, word] += sizes
        # A bound's amount is close to a product of powers of the parameters, so one slope each describes it.
        here = parameter.values.index(anchor[parameter.name])
        there = here - 1 if here else 1
        moved = _log_amounts(space, {**anchor, parameter.name: parameter.values[there]})
        for bound in (bound for bound in amounts if bound in moved):
            slope = (moved[bound] - amounts[bound]) / (sizes[start + there] - sizes[start + here])
            products[bound] += slope * sizes
    owners = np.repeat(np.arange(len(parameters)), np.diff(starts))
    distinct = {column.round(2).tobytes(): column for column in products.values()}
    for column in distinct.values():
        if len(set(owners[column != 0])) > 1:
            columns.append(column * _PRODUCT_SCALE)
    return np.stack(columns[:MAX_POINTS], axis=1)


def _log_amounts(space: Space, params: Params) -> dict[tuple[int, str], float]:
    bounds = enumerate(space.bounds(params))
    return {
        (place, what): math.log2(amount) for place, (what, amount, limit) in bounds if min(amount, limit) > 0
    }
