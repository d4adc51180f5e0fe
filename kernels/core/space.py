"""The configurations of one method for one layer on one device."""

import itertools
import math
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

Params = Mapping[str, Any]  # values are ints, or strings for unordered choices such as `form` and `tile`
AS_WRITTEN = "text"  # the one parameter of an imported time whose own are in a notation other than ours


@dataclass(frozen=True)
class Parameter:
    """Numeric `values` ascend.

    A parameter with a `stage` changes only that stage's time, so stages can be tuned side by side. One
    with `forms` exists only while the parameter `form` has one of those values.
    """

    name: str
    values: tuple[Any, ...]
    stage: str = ""
    forms: tuple[str, ...] = ()

    def snap(self, value: Any) -> Any:
        """Returns the nearest allowed value."""
        if value in self.values:
            return value
        return min(self.values, key=lambda allowed: distance(allowed, value))


class Bound(NamedTuple):
    """A configuration is valid when every `amount` is at most its `limit`."""

    what: str
    amount: int
    limit: int


@dataclass(frozen=True)
class Space:
    """`guesses` are good configurations, the default first; they need be neither complete nor valid.

    They may be given as a function that yields them, since a lookup needs only the first, or none.
    """

    parameters: Sequence[Parameter]
    bounds: Callable[[Params], Iterable[Bound]]
    guesses: Sequence[Params] | Callable[[], Iterable[Params]]

    @cached_property
    def hints(self) -> Sequence[Params]:
        return list(self._guess())

    @cached_property
    def default(self) -> Params | None:
        """It is None when no configuration fits the device."""
        return next(filter(None, map(self.nearest, self._guess())), None)

    @cached_property
    def starts(self) -> list[Params]:
        """Returns the hints made valid, the default first. They cover every form and tile that fits."""
        return list({key(params): params for params in map(self.nearest, self.hints) if params}.values())

    @cached_property
    def _guessed(self) -> Iterable[Params]:
        return self.guesses() if callable(self.guesses) else self.guesses

    @cached_property
    def _forms(self) -> tuple[Any, ...]:
        return next((parameter.values for parameter in self.parameters if parameter.name == "form"), (None,))

    def with_value(self, name: str, value: Any) -> "Space":
        """Returns the configurations that have this value of `name`, or no such parameter."""
        parameters = [replace(p, values=(value,)) if p.name == name else p for p in self.parameters]
        return replace(self, parameters=parameters)

    def without(self, name: str, values: Collection[Any]) -> "Space":
        """Returns the configurations that have none of these values of `name`."""
        parameters = [
            replace(p, values=tuple(one for one in p.values if one not in values)) if p.name == name else p
            for p in self.parameters
        ]
        return replace(self, parameters=parameters)

    def active(self, form: str | None) -> list[Parameter]:
        return [parameter for parameter in self.parameters if not parameter.forms or form in parameter.forms]

    def violation(self, params: Params) -> str | None:
        """Says why `params` is not a configuration of this space, or returns None if it is."""
        active = self.active(params.get("form"))
        for parameter in active:  # first, since another form has other parameters
            if parameter.name in params and params[parameter.name] not in parameter.values:
                allowed = f"{parameter.values}, which this layer and this device allow"
                return f"{parameter.name} is {params[parameter.name]!r}, not one of {allowed}"
        names = dict.fromkeys(parameter.name for parameter in active)
        for fault, odd in (("unknown", params.keys() - names), ("missing", names.keys() - params)):
            if odd:
                return f"{fault}: {', '.join(sorted(odd))}. The parameters here are {', '.join(names)}"
        for bound in self.bounds(params):
            if bound.amount > bound.limit:
                return f"{bound.what}: {bound.amount}, over the limit of {bound.limit}"
        return None

    def fits(self, params: Params) -> bool:
        """Says whether a complete configuration of allowed values is within the bounds."""
        return all(amount <= limit for _, amount, limit in self.bounds(params))

    def neighbours(self, params: Params, names: Collection[str] | None = None) -> Iterator[Params]:
        """Moves each number in turn, or each that is named, to its next value either way.

        They may not fit.
        """
        for parameter in self.active(params.get("form")):
            if not isinstance(value := params[parameter.name], str) and (
                names is None or parameter.name in names
            ):
                yield from ({**params, parameter.name: one} for one in _adjacent(parameter.values, value))

    def nearest(self, wanted: Params) -> Params | None:
        """Finds a valid configuration near `wanted`, which may be from another layer, device or release."""
        params: Params = self.completed(wanted)
        excess = self._excess(params)
        while excess > 0:
            moves = ((self._excess(moved), moved) for moved in self.neighbours(params))
            least, params = min(moves, key=lambda move: move[0], default=(excess, params))
            if least >= excess:
                return None
            excess = least
        return params

    def draw(self, rng: random.Random, fixed: Params | None = None) -> Params | None:
        """Returns a random valid configuration with the `fixed` values, or None if none turns up."""
        for _ in range(200):
            params = dict(fixed or {})
            for parameter in self.parameters:
                if parameter.name == "form":
                    params.setdefault("form", rng.choice(parameter.values))
            for parameter in self.active(params.get("form")):
                params.setdefault(parameter.name, rng.choice(parameter.values))
            if self.fits(params):
                return params
        return self.nearest(params)

    def __iter__(self) -> Iterator[Params]:
        """Yields every valid configuration."""
        for form in self._forms:
            axes = {p.name: (form,) if p.name == "form" else p.values for p in self.active(form)}
            points = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
            yield from filter(self.fits, points)

    def completed(self, wanted: Params) -> dict[str, Any]:
        """Allowed values for exactly the active parameters; gaps are filled from a hint of the same form."""
        form = wanted.get("form")
        if form not in self._forms:
            hinted = (hint.get("form") for hint in self.hints)
            form = next((name for name in hinted if name in self._forms), self._forms[0])
        merged = {**wanted, "form": form}
        if any(parameter.name not in merged for parameter in self.active(form)):
            merged = {**next((hint for hint in self.hints if hint.get("form") == form), {}), **merged}
        return {p.name: p.snap(merged.get(p.name, p.values[0])) for p in self.active(form)}

    def _guess(self) -> Iterable[Params]:
        """A list is made once. An iterator can be read only once, so each reader gets its own."""
        if callable(self.guesses) and isinstance(self._guessed, Iterator):
            return self.guesses()
        return self._guessed

    def _excess(self, params: Params) -> float:
        return sum(math.log((a + 1) / (limit + 1)) for _, a, limit in self.bounds(params) if a > limit)


def key(params: Params) -> tuple[tuple[str, Any], ...]:
    """Returns a hashable identity."""
    return tuple(sorted(params.items()))


def distance(a: Any, b: Any) -> float:
    """Counts the doublings between two sizes, or 1 between unequal choices."""
    if isinstance(a, int) and isinstance(b, int) and a > 0 and b > 0:
        return abs(math.log2(a / b))
    return float(a != b)


def format_params(params: Params) -> str:
    return " ".join(f"{name}=" * (name != AS_WRITTEN) + str(value) for name, value in params.items())


def covering(values: Iterable[int], size: int) -> tuple[int, ...]:
    """Keeps the ascending `values` up to the first that covers `size`; larger ones only add padding."""
    kept = []
    for value in sorted(set(values)):
        kept.append(value)
        if value >= size:
            break
    return tuple(kept)


def _adjacent(values: tuple[Any, ...], value: Any) -> list[Any]:
    index = values.index(value)
    return [values[near] for near in (index - 1, index + 1) if 0 <= near < len(values)]
