"""A step as JSON data, from which it can be tuned without its model. Databases and tables store this.

It has the size and type of each tensor, and the tables of indices, but no weight and no other constant. A
step of 8-bit values gives nothing to check with arbitrary scales, so it has a typical value of each constant.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tuner.kernels.core.layer import Layer, one_of
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import ITEM_BYTES
from tuner.kernels.steps.formula import Apply, Formula, Term, Whole
from tuner.kernels.steps.operations import OPERATIONS, VALUE_TYPES
from tuner.kernels.steps.view import Edge, Index, Lookup, Storage, View

Constants = Callable[[int, str, float | None], Array]
Weights = Callable[[Layer, int | None], Array]

_LOOKED_AT = 4096  # of a constant's values, for their median


class SpecWriter:
    """Tensors are numbered as they are met. `elements` has the type of each that is in memory."""

    def __init__(self, elements: Mapping[Storage, str], *, typical: bool) -> None:
        self._elements, self._typical = elements, typical
        self._numbers: dict[Storage, int] = {}
        self.tensors: list[dict[str, Any]] = []

    def tensor(self, storage: Storage, *, table: bool = False) -> int:
        if storage not in self._numbers:
            self._numbers[storage] = len(self.tensors)
            self.tensors.append({"size": int(storage.size)})
        own = self.tensors[self._numbers[storage]]
        if storage.values is None:
            own["element"] = self._elements.get(storage, "")
            if storage.name and own["element"] == "float16":  # no guard looks at a model's own halves
                own["of_model"] = True
        elif table:
            own["table"] = storage.values.astype(int).tolist()
        elif self._typical:
            own["typical"] = f"{np.sort(storage.values[:_LOOKED_AT])[min(storage.size, _LOOKED_AT) // 2]:.3g}"
        if storage.type != "float" or (storage.values is not None and storage.element == "float16"):
            own["type"] = storage.element
        return self._numbers[storage]

    def view(self, view: View) -> dict[str, Any]:
        return {
            "tensor": self.tensor(view.storage),
            "index": _index_data(view.index),
            "bounds": [[_index_data(coordinate), int(size)] for coordinate, size in view.bounds],
            "lookups": [
                [self.tensor(table, table=True), _index_data(entry), int(stride), int(size)]
                for table, entry, stride, size in view.lookups
            ],
            "fill": repr(float(view.fill)),  # JSON has no infinity
        }

    def formula(self, formula: Formula) -> dict[str, Any]:
        return {"shape": list(map(int, formula.shape)), "terms": list(map(self._term, formula.terms))}

    def _term(self, term: Term) -> object:
        if isinstance(term, Apply):
            return [term.operation, *term.operands]
        if isinstance(term, Whole):
            return term._asdict()
        return self.view(term) if isinstance(term, View) else repr(float(term))


class SpecReader:
    """`constants` and `weights` supply the values that a spec lacks.

    The first gets a size, a type and any typical value. The second gets the zero point of int8 weights.

    Every number is read as a number and every name is looked up, so no text of a file reaches a kernel.
    """

    def __init__(
        self,
        tensors: list[Mapping[str, Any]],
        constants: Constants,
        weights: Weights,
    ) -> None:
        self.weights = weights
        self.elements: dict[Storage, str] = {}
        self._tensors = [Storage(int(one["size"]), "port" * ("of_model" in one)) for one in tensors]
        for storage, one in zip(self._tensors, tensors, strict=True):
            storage.element = one_of("element", one["type"], tuple(ITEM_BYTES)) if "type" in one else ""
            if "table" in one:
                storage.values = np.array(one["table"], np.float32)
            elif "element" not in one:
                typical = float(one["typical"]) if "typical" in one else None
                storage.values = constants(storage.size, storage.element or "float32", typical)
            elif one["element"]:
                self.elements[storage] = one_of("element", one["element"], tuple(ITEM_BYTES))

    def tensor(self, number: int) -> Storage:
        return self._tensors[number]

    def view(self, data: Mapping[str, Any]) -> View:
        return View(
            self.tensor(data["tensor"]),
            _index(data["index"]),
            tuple(Edge(_index(coordinate), int(size)) for coordinate, size in data["bounds"]),
            tuple(
                Lookup(self.tensor(table), _index(at), *map(int, more))
                for table, at, *more in data["lookups"]
            ),
            float(data["fill"]),
        )

    def formula(self, data: Mapping[str, Any]) -> Formula:
        return Formula(tuple(map(int, data["shape"])), tuple(map(self._term, data["terms"])))

    def _term(self, data: Any) -> Term:
        if isinstance(data, list):
            return Apply(one_of("operation", data[0], tuple(OPERATIONS)), tuple(map(int, data[1:])))
        if isinstance(data, dict) and "value" in data:
            return Whole(int(data["value"]), one_of("type", data["type"], VALUE_TYPES))
        return self.view(data) if isinstance(data, dict) else float(data)


def _index_data(index: Index) -> list[Any]:
    return [list(map(int, index.shape)), list(map(int, index.strides)), int(index.offset)]


def _index(data: list[Any]) -> Index:
    shape, strides, offset = data
    return Index(tuple(map(int, shape)), tuple(map(int, strides)), int(offset))
