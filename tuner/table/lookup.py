"""A table answers with a measured winner, else by its rule, else with the default."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any

from tuner.errors import InputError, NotApplicable, Status
from tuner.kernels.choosing.conditions import OwnMethod
from tuner.kernels.core.layer import Layer
from tuner.kernels.methods.plans import code_hash, make_plan
from tuner.kernels.methods.registry import (
    METHOD_NAMES,
    applies,
    default_methods,
    loaded_names,
    may_choose,
    not_loaded,
)
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.methods.stored_params import plan_today
from tuner.table.choice import Choice
from tuner.table.contents import TableContents
from tuner.table.prediction import Neighbours, usable_params
from tuner.table.rule import kind

CLOSE = 3.0  # doublings. With no rule to go by, only a layer this similar lends its parameters.
_REMEMBERED = 4096  # answers; a server that sees endless new shapes must not grow without bound


def require_loaded(table: TableContents, choice: Choice) -> None:
    """Raises InputError unless the choice's method is loaded, as it must be to make its plan."""
    if choice.method in table.own and choice.method not in loaded_names():
        raise InputError(not_loaded(choice.method, table.own[choice.method].file))


def last_resort(table: TableContents) -> list[str]:
    """Lists the methods that are not ours, the one that loses least on its own measured layers first.

    They follow the rule and our defaults. For imported times, they take the place of those defaults.
    """
    losses = defaultdict(list)
    for choices in table.measured.values():
        for one in choices:
            losses[one.method].append(math.log((one.time_us or 1) / (choices[0].time_us or 1)))
    return sorted(losses.keys() & table.own, key=lambda name: (fmean(losses[name]), name))


class Lookups:
    def __init__(self, table: TableContents) -> None:
        self._table, self._target = table, table.target
        self._answers: dict[Layer, Choice] = {}

    def answer(self, layer: Layer) -> Choice:
        choice = self._answers.get(layer)
        if choice is None:
            measured = layer in self._table.measured
            choice = self._recall(layer) if measured else self._as_fused(layer) or self._predict(layer)
            if len(self._answers) >= _REMEMBERED:
                self._answers.clear()
            if self._is_settled:
                self._answers[layer] = choice
        return choice

    @property
    def _is_settled(self) -> bool:
        return not self._table.own  # else loading a file may change an answer

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self._table.measured)

    @cached_property
    def _last_resort(self) -> list[str]:
        return last_resort(self._table)

    @cached_property
    def _other_code(self) -> bool:
        return self._table.code_hash != code_hash()

    @cached_property
    def _stale(self) -> bool:
        """Tells whether predictions rest mostly on stale results, going by a few from across the table."""
        if self._table.foreign:
            return True
        sample = list(self._table.measured)[:: len(self._table.measured) // 3 + 1]
        return 2 * sum(self._recall(layer).stale for layer in sample) > len(sample)

    def _recall(self, layer: Layer) -> Choice:
        results = self._table.measured[layer]
        # The first release let plans that keep values in half win under strict limits.
        choice = next((one for one in results if self._table.limits.admits(one.params)), None)
        if choice is None:
            return self._nearest(layer)
        if self._table.foreign:
            methods = [other.method for other in self._table.measured[layer]]
            return self._first(layer, methods, "predicted") or self._default(layer)
        if choice.method in self._table.own and choice.method not in loaded_names():
            return choice  # only its file can tell whether it is stale
        if not choice.stale and not self._other_code and choice.method in METHOD_NAMES:
            return choice
        plan = plan_today(layer, choice.method, choice.params, self._target)
        if plan is not None and self._table.limits.has_room(plan.workspace_bytes):
            return replace(choice, stale=choice.stale or not plan.has_digest(choice.plan_hash))
        return self._nearest(layer)

    def _as_fused(self, layer: Layer) -> Choice | None:
        """A model's step that has this very layer lends it its winner, and the time that it took so."""
        steps, limits = {} if self._table.foreign else self._table.steps, self._table.limits
        for choice in (one for step, found in steps.items() if step.layer == layer for one in found):
            if choice.method in METHOD_NAMES and limits.admits(choice.params):
                plan = plan_today(layer, choice.method, choice.params, self._target)
                if plan is not None and limits.has_room(plan.workspace_bytes):
                    return replace(choice, plan_hash="", source="predicted")
        return None

    def _nearest(self, layer: Layer) -> Choice:
        """Answers for a measured layer whose results cannot be used. It is its own nearest neighbour."""
        methods = [other.method for other in self._table.measured[layer]]
        for method in filter(self._allows, methods):
            if params := self._params(layer, method, warm_start=True):
                return Choice(method=method, params=params, source="predicted", stale=True)
        return replace(self._default(layer), stale=True)

    def _predict(self, layer: Layer) -> Choice:
        tree = self._table.rule.get(kind(layer))
        if tree and (choice := self._first(layer, tree.leaf(layer).methods, "predicted")):
            return replace(choice, expected_slowdown=None if self._table.foreign else tree.slowdown)
        guess = self._default(layer)
        neighbours = self._neighbours.nearest(layer, guess.method)
        close = bool(neighbours) and neighbours[0][0] <= CLOSE
        return (close and self._first(layer, [guess.method], "predicted")) or guess

    def _default(self, layer: Layer) -> Choice:
        ours = default_methods(layer, self._target)
        asked = [name for name in self._table.methods if name in loaded_names()]
        choice = (
            self._first(layer, ours, "default")
            or self._first(layer, self._last_resort, "predicted")
            or self._first(layer, asked, "default")
        )
        if choice := choice or self._without_file(layer):
            return choice
        methods, shape = ", ".join(self._table.methods) or "every method", layer.describe()
        for name in self._table.methods:
            if name not in loaded_names():
                advice = not_loaded(name, self._table.own.get(name, OwnMethod()).file)
                raise NotApplicable(name, "lookup", f"it was not timed on a layer like {shape}, and {advice}")
        if self._table.methods and not any(applies(layer, name) for name in self._table.methods):
            raise NotApplicable(methods, "lookup", f"the table has no method that applies to {shape}")
        reason = f"none fits {shape} on {self._target.name}{self._why_too_large(layer, ours)}"
        raise NotApplicable(methods, "lookup", reason, Status.TOO_LARGE)

    def _why_too_large(self, layer: Layer, methods: Iterable[str]) -> str:
        """If the likeliest method's default fits the device, it is the table's limits that rule it out."""
        try:
            if method := next(filter(self._allows, methods), None):
                make_plan(layer, method, make_space(layer, method, self._target).starts[0], self._target)
        except NotApplicable as refusal:
            return f": {refusal.reason}"
        return " within the table's limits"

    def _without_file(self, layer: Layer) -> Choice | None:
        """A user's method that is not loaded cannot adapt parameters, so it takes the nearest layer's."""
        for name in filter(self._allows, self._last_resort):
            nearest = self._neighbours.nearest(layer, name)
            if nearest and name not in loaded_names() and may_choose(layer, name, self._table.own):
                return Choice(method=name, params=nearest[0][1], source="predicted")
        return None

    def _first(self, layer: Layer, methods: Iterable[str], source: str) -> Choice | None:
        warm_start = source == "predicted"
        for method in methods:
            # A default needs no evidence. Its own method is asked whether it takes the layer.
            if self._allows(method) and (not warm_start or may_choose(layer, method, self._table.own)):
                params = self._params(layer, method, warm_start=warm_start)
                if params is not None:
                    return Choice(
                        method=method, params=params, source=source, stale=warm_start and self._stale
                    )
        return None

    def _allows(self, method: str) -> bool:
        return method in self._table.methods or not self._table.methods

    def _params(self, layer: Layer, method: str, *, warm_start: bool) -> Mapping[str, Any] | None:
        if method not in loaded_names():
            return None
        neighbours = self._neighbours.nearest(layer, method) if warm_start else []
        return usable_params(layer, method, neighbours, self._target, self._table.limits)


class NameLookups(Lookups):
    """Answers for imported times and a library's, which name methods but give no plan that we can make."""

    _is_settled = True

    @cached_property
    def _stale(self) -> bool:
        return self._table.foreign

    def _recall(self, layer: Layer) -> Choice:
        return self._table.measured[layer][0]

    def _default(self, layer: Layer) -> Choice:
        if choice := self._first(layer, self._last_resort, "predicted"):
            return choice
        reason = f"none was declared for, or timed on, a layer like {layer.describe()}"
        raise NotApplicable("every method", "lookup", reason)

    def _params(self, layer: Layer, method: str, *, warm_start: bool) -> Mapping[str, Any] | None:
        return {}
