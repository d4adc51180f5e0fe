"""Element-wise formulas over views."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tuner.kernels.steps.operations import OPERATIONS
from tuner.kernels.steps.view import Index, Shape, Storage, View


class Apply(NamedTuple):
    operation: str
    operands: tuple[int, ...]  # the numbers of earlier terms


class Whole(NamedTuple):
    """A literal that is no float."""

    value: int
    type: str


Term = View | float | Whole | Apply


@dataclass(frozen=True)
class Formula:
    """Gives each position in `shape` the value of its last term. Every view has that shape."""

    shape: Shape
    terms: tuple[Term, ...]

    @classmethod
    def of(cls, view: View) -> "Formula":
        return cls(view.shape, (view,))

    @property
    def views(self) -> list[View]:
        return [term for term in self.terms if isinstance(term, View)]

    @property
    def reads(self) -> list[Storage]:
        return [storage for view in self.views for storage in view.storages if storage.values is None]

    @property
    def tables(self) -> list[Storage]:
        return [lookup.table for view in self.views for lookup in view.lookups]

    @property
    def order(self) -> list[int]:
        """Lists the axes as they lie in the largest tensor that it reads, the slowest first."""
        return max(self.views, key=lambda view: view.storage.size).index.order

    @cached_property
    def types(self) -> list[str]:
        """Returns the type of each term."""
        found: list[str] = []
        for term in self.terms:
            if isinstance(term, Apply):
                found.append(OPERATIONS[term.operation].result or found[term.operands[-1]])
            else:
                found.append(term.type if isinstance(term, View | Whole) else "float")
        return found

    @property
    def type(self) -> str:
        return self.types[-1]

    @property
    def element(self) -> str:
        """Returns what a new tensor of its values states as its type, which for floats is nothing."""
        return "" if self.type == "float" else self.type

    @property
    def operations(self) -> list[str]:
        return list(dict.fromkeys(term.operation for term in self.terms if isinstance(term, Apply)))

    def reading(self, storage: Storage) -> list[View]:
        return [view for view in self.views if view.storage is storage]

    def moved(self, move: Callable[[Index], Index]) -> "Formula":
        terms = tuple(term.moved(move) if isinstance(term, View) else term for term in self.terms)
        return Formula(move(Index.dense(self.shape)).shape, terms)

    def split(self, shape: Shape) -> "Formula":
        return self.moved(lambda index: index.split(shape))

    def through(self, layout: Index, wanted: Index) -> "Formula | None":
        """Moves each of its views as `Index.through` does."""
        moved = {view: Formula.of(new) for view in self.views if (new := view.through(layout, wanted))}
        return self.substituted(wanted.shape, moved) if moved.keys() == set(self.views) else None

    def inlining(self, out: View, other: "Formula") -> "Formula | None":
        """Computes the other formula wherever it read that one's output, which must be a whole tensor.

        Its axes are cut if need be, as when it reads a reshaped tensor. Its positions keep their order.
        """
        views = self.reading(out.storage)
        if not out.whole or out.storage in self.tables or not all(view.plain for view in views):
            return None
        inner = {view: moved for view in views if (moved := other.through(out.index, view.index))}
        if failed := [view for view in views if view not in inner]:
            shape = failed[0].index.cut_at(out.index.strides)
            return self.split(shape).inlining(out, other) if shape != self.shape else None
        return self.substituted(self.shape, inner)

    def substituted(self, shape: Shape, formulas: Mapping[View, "Formula"]) -> "Formula":
        """Puts a formula in the place of each of these views. Equal terms become one."""
        numbers: dict[Term, int] = {}

        def append(formula: Formula, replacing: Mapping[View, Formula]) -> int:
            own: list[int] = []
            for term in formula.terms:
                if isinstance(term, Apply):
                    term = Apply(term.operation, tuple(own[operand] for operand in term.operands))
                if isinstance(term, View) and term in replacing:
                    own.append(append(replacing[term], {}))
                else:
                    own.append(numbers.setdefault(term, len(numbers)))
            return own[-1]

        append(self, formulas)
        return Formula(shape, tuple(numbers))

    def printed(self, left: str, name: Callable[[Storage], str]) -> list[str]:
        """Returns lines that end by giving `left` its value. An operation that is used twice gets a line."""
        uses = Counter(number for term in self.terms if isinstance(term, Apply) for number in term.operands)
        texts, lines = list[str](), list[str]()
        for number, term in enumerate(self.terms):
            if not isinstance(term, Apply):
                texts.append(term.printed(name) if isinstance(term, View) else _literal(term))
                continue
            texts.append(f"{term.operation}({', '.join(texts[operand] for operand in term.operands)})")
            if uses[number] > 1:
                lines.append(f"v{len(lines)} = {texts[-1]}")
                texts[-1] = f"v{len(lines) - 1}"
        return [*lines, f"{left} = {texts[-1]}"]


def _literal(term: float | Whole) -> str:
    return f"{term.type}({term.value})" if isinstance(term, Whole) else f"{term:.9g}"
