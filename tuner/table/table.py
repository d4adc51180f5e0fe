"""A `Table` holds one device's results in read-only form."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.db.model_timing import ModelTiming
from tuner.errors import InputError
from tuner.kernels.choosing.conditions import joined
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits, limits_from
from tuner.kernels.core.problem import Problem, StepProblem, layer_of
from tuner.kernels.core.target import Target
from tuner.table import json_format
from tuner.table.choice import Choice
from tuner.table.contents import TableContents
from tuner.table.rule import Rule, rule_from_data

if TYPE_CHECKING:
    from tuner.db.store import Store
    from tuner.results.layers import Result
    from tuner.table.lookup import Lookups

SHIPPED = Path(__file__).with_name("shipped")


@dataclass(frozen=True, eq=False, repr=False)
class Table(TableContents):
    """A table says which method and parameters to use for a layer on `target`, within `limits`.

    `Table(target)` holds no results, and gives the defaults.
    """

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Table":
        """Reads what `tuner export --format json` wrote."""
        return cls(**json_format.read(Path(path)))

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
        from tuner.db.devices import one_device
        from tuner.db.store import Store

        limits = limits_from(fast_math, max_error, max_workspace)
        with Store(db) as store:
            return cls.from_store(store, one_device(store.targets(), device), limits)

    @classmethod
    def from_store(cls, store: "Store", target: Target, limits: Limits) -> "Table":
        from tuner.results.layers import layer_results, step_results

        rule, evidence = rule_from_data(store.rule(target, limits.fast_math)), store.evidence(target)
        found = *layer_results(evidence, target, limits), *step_results(evidence, target, limits)
        return cls.from_results(found, target, limits, rule, models=store.model_timings(target, limits))

    @classmethod
    def from_results(
        cls,
        results: Sequence["Result"],
        target: Target,
        limits: Limits,
        rule: Rule,
        methods: Collection[str] = (),
        models: Sequence[ModelTiming] = (),
    ) -> "Table":
        from tuner.kernels.methods.plans import code_hash

        won = {
            result.problem: tuple(
                Choice(
                    method=best.trial.method,
                    params=best.trial.params,
                    time_us=best.outcome.time_us,
                    device_us=best.outcome.device_us,
                    spread_us=best.outcome.spread_us,
                    device_spread_us=best.outcome.device_spread_us,
                    plan_hash=best.trial.plan_hash,
                    stale=result.entries[best.trial.method].stale,
                )
                for best in result.ranking
            )
            for result in results
            if result.ranking
        }
        own = joined(result.own for result in results)
        own = {name: one for name, one in own.items() if name in methods or not methods}
        measured = {problem: found for problem, found in won.items() if isinstance(problem, Layer)}
        steps = {problem: found for problem, found in won.items() if isinstance(problem, StepProblem)}
        table = cls(target, limits, measured, rule, tuple(sorted(methods)), code_hash(), own=own)
        return replace(table, steps=steps, models={one.key: one for one in models})

    def to_json(self) -> str:
        return json_format.write(self)

    def on(self, target: Target) -> "Table":
        """Returns this table for use on `target`. Under another driver or model, its choices are stale."""
        if target.identity == self.target.identity:
            target = replace(target, set_aside=self.target.set_aside)
        if target == self.target:
            return self
        # Other kernels' times and parameters say nothing of ours, so only the methods' names carry over.
        if not self.target.runs_ours:
            self = self._with_choices(lambda _, found: [replace(one, params={}) for one in found])
            self = replace(self, own={})
        stale = target.identity != self.target.identity
        self = self._with_choices(lambda _, found: [replace(one, stale=one.stale or stale) for one in found])
        foreign = self.foreign or target.model != self.target.model
        return replace(
            self, target=target, code_hash="", foreign=foreign, models={} if foreign else self.models
        )

    @property
    def stale(self) -> bool:
        """Says whether it has winners, and all were measured under another driver or with other kernels."""
        return {found[0].stale for found in (*self.measured.values(), *self.steps.values())} == {True}

    def limited_to(self, methods: Collection[str]) -> "Table":
        """Keeps only these methods, or all of them if none is named. This is not public."""
        own = {name: one for name, one in self.own.items() if name in methods}
        kept = self._with_choices(
            lambda problem, found: [one for one in found if one.method in methods or not layer_of(problem)]
        )
        return replace(kept, methods=tuple(sorted(methods)), own=own) if methods else self

    def _with_choices(self, change: Callable[[Problem, Sequence[Choice]], Sequence[Choice]]) -> "Table":
        """Changes the choices of each layer and step. One that is left with none is dropped."""
        return replace(
            self,
            measured={one: new for one, old in self.measured.items() if (new := tuple(change(one, old)))},
            steps={one: new for one, old in self.steps.items() if (new := tuple(change(one, old)))},
        )

    def lookup(self, layer: Layer) -> Choice:
        """Never tunes, and never touches a device. Raises NotApplicable if no method fits the layer."""
        if not isinstance(layer, Layer):
            raise InputError(f"lookup takes a Layer, not {type(layer).__name__}")
        return self._lookups.answer(layer)

    def __repr__(self) -> str:
        steps = f" and {len(self.steps)} steps" * bool(self.steps)
        return f"<Table of {len(self.measured)} measured layers{steps} for {self.target.name!r}>"

    @cached_property
    def _lookups(self) -> "Lookups":
        from tuner.table.lookup import Lookups, NameLookups  # with the methods, which loading does not need

        return Lookups(self) if self.target.runs_ours else NameLookups(self)


def shipped_table(target: Target) -> Table | None:
    """Returns the table that comes with the package for this device model, or else for the same chip.

    An H200 is an H100 with other memory, so the H100's winners are its predictions.
    """
    tables = [Table.load(path) for path in sorted(SHIPPED.glob("*.json"))]
    same = [one for one in tables if one.target.model == target.model]
    alike = [one for one in tables if _chip(one.target) == _chip(target) and "wgmma" in target.features]
    return next((one.on(target) for one in same + alike), None)


def untuned_table(target: Target, limits: Limits) -> Table:
    """Returns the one that comes with the package for this device, or else the defaults."""
    # Without its hash, a table holds each of its winners to the limits again.
    return replace(shipped_table(target) or Table(target), limits=limits, code_hash="")


def _chip(target: Target) -> object:
    return target.vendor, target.compute_units, set(target.features)
