"""Element-wise formulas over views."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tuner.kernels.steps.view import Index, Shape, Storage, View


class Apply(NamedTuple):
    operation: str
    operands: tuple[int, ...]  # the numbers of earlier terms


Term = View | float | Apply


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
        return [view.storage for view in self.views if view.storage.values is None]

    @property
    def operations(self) -> list[str]:
        return list(dict.fromkeys(term.operation for term in self.terms if isinstance(term, Apply)))

    def reading(self, storage: Storage) -> list[View]:
        return [view for view in self.views if view.storage is storage]

    def moved(self, move: Callable[[Index], Index]) -> "Formula":
        terms = tuple(term.moved(move) if isinstance(term, View) else term for term in self.terms)
        return Formula(move(Index.dense(self.shape)).shape, terms)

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
                texts.append(term.printed(name) if isinstance(term, View) else f"{term:.9g}")
                continue
            texts.append(f"{term.operation}({', '.join(texts[operand] for operand in term.operands)})")
            if uses[number] > 1:
                lines.append(f"v{len(lines)} = {texts[-1]}")
                texts[-1] = f"v{len(lines) - 1}"
        return [*lines, f"{left} = {texts[-1]}"]
