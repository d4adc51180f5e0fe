"""`Table`: one device's results in read-only form. Loading and looking up need only the standard library."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.db import table_format
from tuner.db.choice import Choice
from tuner.db.devices import is_imported, one_device
from tuner.db.freshness import plan_today
from tuner.db.prediction import Donors, usable_params
from tuner.db.rule import Rule, kind, may_apply, rule_from_data
from tuner.kernels.errors import InputError, NotApplicable
from tuner.kernels.layer import Layer
from tuner.kernels.limits import Limits, parse_size
from tuner.kernels.methods import METHOD_NAMES, code_hash, default_methods
from tuner.kernels.outcome import Status
from tuner.kernels.target import Target

if TYPE_CHECKING:
    from tuner.db.standings import Standing
    from tuner.db.store import Store

SHIPPED = Path(__file__).with_name("tables")
_CLOSE = 3.0  # doublings. With no rule to go by, only a layer this similar lends its parameters.
_REMEMBERED = 4096  # lookups; a server that sees endless new shapes must not grow without bound


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Which method and parameters to use for a layer on `target`, within `limits`.

    `Table(target)` holds no results, and gives the defaults.
    """

    target: Target = field(default_factory=Target)
    limits: Limits = field(default_factory=Limits)
    measured: Mapping[Layer, Sequence[Choice]] = field(default_factory=dict)  # by method, the winner first
    rule: Rule = field(default_factory=dict)
    methods: tuple[str, ...] = ()  # the only ones that a lookup may give; empty for all
    code_hash: str = ""  # of the kernel code that `measured` was last compared with
    foreign: bool = False  # the results are another device model's

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Table":
        """Reads what `tuner export --format json` wrote."""
        return cls(**table_format.read(Path(path)))

    @classmethod
    def from_db(
        cls,
        db: str | os.PathLike[str],
        device: str | None = None,
        *,
        fast_math: bool = False,
        max_error: float | None = None,
        max_workspace: int | str | None = None,
    ) -> "Table":
        """Picks the winners within these limits. `device` is part of a name, needed if there are several."""
        from tuner.db.store import Store

        size = parse_size(max_workspace) if isinstance(max_workspace, str) else max_workspace
        limits = Limits(fast_math=fast_math, max_error=max_error, max_workspace=size)
        with Store(db) as store:
            return cls.from_store(store, one_device(store.targets(), device), limits)

    @classmethod
    def from_store(cls, store: "Store", target: Target, limits: Limits) -> "Table":
        from tuner.db.standings import standings

        rule = rule_from_data(store.rule(target, limits.fast_math))
        return cls.from_standings(standings(store.evidence(target), target, limits), target, limits, rule)

    @classmethod
    def from_standings(
        cls,
        standings: Iterable["Standing"],
        target: Target,
        limits: Limits,
        rule: Rule,
        methods: Collection[str] = (),
    ) -> "Table":
        measured = {
            standing.layer: tuple(
                Choice(
                    method=best.trial.method,
                    params=best.trial.params,
                    time_us=best.outcome.time_us,
                    plan_hash=best.trial.plan_hash,
                    stale=standing.entries[best.trial.method].stale,
                )
                for best in standing.ranking
            )
            for standing in standings
            if standing.ranking
        }
        return cls(target, limits, measured, rule, tuple(sorted(methods)), code_hash())

    def to_json(self) -> str:
        return table_format.write(
            self.target, self.limits, self.measured, self.rule, self.methods, self.code_hash
        )

    def on(self, target: Target) -> "Table":
        """This table for use on `target`. Under another driver or model, its choices are marked stale."""
        if target == self.target:
            return self
        stale = target.identity != self.target.identity
        measured = {
            layer: tuple(replace(choice, stale=choice.stale or stale) for choice in choices)
            for layer, choices in self.measured.items()
        }
        foreign = self.foreign or target.model != self.target.model
        return replace(self, target=target, measured=measured, code_hash="", foreign=foreign)

    def lookup(self, layer: Layer) -> Choice:
        """Never tunes, and never touches a device. Raises NotApplicable if no method fits the layer."""
        if not isinstance(layer, Layer):
            raise InputError(f"lookup takes a Layer, not {type(layer).__name__}")
        choice = self._answers.get(layer)
        if choice is None:
            choice = self._recall(layer) if layer in self.measured else self._predict(layer)
            if len(self._answers) >= _REMEMBERED:
                self._answers.clear()
            self._answers[layer] = choice
        return choice

    def __repr__(self) -> str:
        return f"<Table of {len(self.measured)} measured layers for {self.target.name!r}>"

    @cached_property
    def _answers(self) -> dict[Layer, Choice]:
        return {}

    @cached_property
    def _donors(self) -> Donors:
        return Donors(self.measured)

    @cached_property
    def _other_code(self) -> bool:
        return self.code_hash != code_hash()

    @cached_property
    def _stale(self) -> bool:
        """Whether predictions rest mostly on stale results, going by a few from across the table."""
        if self.foreign or is_imported(self.target):
            return self.foreign
        sample = list(self.measured)[:: len(self.measured) // 3 + 1]
        return 2 * sum(self._recall(layer).stale for layer in sample) > len(sample)

    def _recall(self, layer: Layer) -> Choice:
        choice = self.measured[layer][0]
        if is_imported(self.target):  # a method's name and time, with no parameters of ours
            return replace(choice, params=self._params(layer, choice.method, borrow=False) or {})
        if self.foreign:
            methods = [other.method for other in self.measured[layer]]
            return self._first(layer, methods, "predicted") or self._default(layer)
        if not choice.stale and not self._other_code:
            return choice
        plan = plan_today(layer, choice.method, choice.params, self.target)
        if plan is None or not self.limits.has_room(plan.workspace_bytes):
            return replace(self._first(layer, [choice.method], "default") or self._default(layer), stale=True)
        return replace(choice, stale=choice.stale or plan.digest != choice.plan_hash)

    def _predict(self, layer: Layer) -> Choice:
        tree = self.rule.get(kind(layer))
        if tree and (choice := self._first(layer, tree.leaf(layer).methods, "predicted")):
            return replace(choice, expected_slowdown=None if self.foreign else tree.slowdown)
        guess = self._default(layer)
        donors = self._donors.nearest(layer, guess.method)
        close = bool(donors) and donors[0][0] <= _CLOSE and not is_imported(self.target)
        return (close and self._first(layer, [guess.method], "predicted")) or guess

    def _default(self, layer: Layer) -> Choice:
        choice = self._first(layer, default_methods(layer, self.target), "default")
        if choice is None:
            reason = f"none fits {layer.describe()} on {self.target.name} within the table's limits"
            raise NotApplicable(", ".join(self.methods) or "every method", "lookup", reason, Status.TOO_LARGE)
        return choice

    def _first(self, layer: Layer, methods: Iterable[str], source: str) -> Choice | None:
        borrow = source == "predicted"
        for method in methods:
            if (method in self.methods or not self.methods) and may_apply(layer, method):
                params = self._params(layer, method, borrow=borrow)
                if params is not None:
                    return Choice(method=method, params=params, source=source, stale=borrow and self._stale)
        return None

    def _params(self, layer: Layer, method: str, *, borrow: bool) -> Mapping[str, Any] | None:
        if method not in METHOD_NAMES:
            return {} if is_imported(self.target) else None
        donors = self._donors.nearest(layer, method) if borrow else []
        return usable_params(layer, method, donors, self.target, self.limits)


def shipped_table(target: Target) -> Table | None:
    """The table that comes with the package for this device model, if there is one."""
    for path in sorted(SHIPPED.glob("*.json")):
        table = Table.load(path)
        if table.target.model == target.model:
            return table.on(target)
    return None
