"""A `Table` holds one device's results in read-only form."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.errors import InputError
from tuner.kernels.choosing.conditions import joined
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits, limits_from
from tuner.kernels.core.target import Target
from tuner.table import json_format
from tuner.table.choice import Choice
from tuner.table.contents import TableContents
from tuner.table.rule import Rule, rule_from_data

if TYPE_CHECKING:
    from tuner.db.store import Store
    from tuner.results.layers import LayerResult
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
        from tuner.results.layers import layer_results

        rule = rule_from_data(store.rule(target, limits.fast_math))
        return cls.from_results(layer_results(store.evidence(target), target, limits), target, limits, rule)

    @classmethod
    def from_results(
        cls,
        by_layer: Sequence["LayerResult"],
        target: Target,
        limits: Limits,
        rule: Rule,
        methods: Collection[str] = (),
    ) -> "Table":
        from tuner.kernels.methods.plans import code_hash

        measured = {
            result.layer: tuple(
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
            for result in by_layer
            if result.ranking
        }
        own = joined(result.own for result in by_layer)
        own = {name: one for name, one in own.items() if name in methods or not methods}
        return cls(target, limits, measured, rule, tuple(sorted(methods)), code_hash(), own=own)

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
            bare = {
                layer: [replace(one, params={}) for one in found] for layer, found in self.measured.items()
            }
            self = replace(self, measured=bare, own={})
        stale = target.identity != self.target.identity
        measured = {
            layer: tuple(replace(choice, stale=choice.stale or stale) for choice in choices)
            for layer, choices in self.measured.items()
        }
        foreign = self.foreign or target.model != self.target.model
        return replace(self, target=target, measured=measured, code_hash="", foreign=foreign)

    def limited_to(self, methods: Collection[str]) -> "Table":
        """Keeps only these methods, or all of them if none is named. This is not public."""
        kept = {layer: [c for c in found if c.method in methods] for layer, found in self.measured.items()}
        own = {name: one for name, one in self.own.items() if name in methods}
        measured = {layer: found for layer, found in kept.items() if found}
        return replace(self, measured=measured, methods=tuple(sorted(methods)), own=own) if methods else self

    def lookup(self, layer: Layer) -> Choice:
        """Never tunes, and never touches a device. Raises NotApplicable if no method fits the layer."""
        if not isinstance(layer, Layer):
            raise InputError(f"lookup takes a Layer, not {type(layer).__name__}")
        return self._lookups.answer(layer)

    def __repr__(self) -> str:
        return f"<Table of {len(self.measured)} measured layers for {self.target.name!r}>"

    @cached_property
    def _lookups(self) -> "Lookups":
        from tuner.table.lookup import Lookups, NameLookups  # with the methods, which loading does not need

        return Lookups(self) if self.target.runs_ours else NameLookups(self)


def shipped_table(target: Target) -> Table | None:
    """Returns the table that comes with the package for this device model, if there is one."""
    for path in sorted(SHIPPED.glob("*.json")):
        table = Table.load(path)
        if table.target.model == target.model:
            return table.on(target)
    return None
