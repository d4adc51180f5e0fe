"""Which rule exported code uses for a target: the device's own, else its family's, else that of all."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tuner.kernels.choosing.conditions import OwnMethods, joined
from tuner.kernels.core.target import Target, mali_family
from tuner.results.devices import DeviceResults
from tuner.selection.derive import pooled_rule
from tuner.table.lookup import last_resort
from tuner.table.rule import Rule
from tuner.table.table import Table

_OTHER_WORDS = {"mali-midgard": ["mali-t"], "amd": ["radeon"], "cpu": ["pthread"]}


@dataclass(frozen=True)
class Function:
    """A rule in generated code. `parent` names the one that takes the types and layouts it lacks."""

    name: str
    rule: Rule
    parent: str | None
    default: Target | None  # whose untuned guess follows the rule; only our own kernels have one
    own: OwnMethods
    last_resort: Sequence[str]

    @classmethod
    def of(
        cls, name: str, rule: Rule, parent: str | None, tables: Sequence[Table], default: Target
    ) -> "Function":
        last = [*dict.fromkeys(method for table in tables for method in last_resort(table))]
        own = joined(table.own for table in tables)
        return cls(name, rule, parent, default if tables[0].target.runs_ours else None, own, last)


@dataclass
class Dispatch:
    functions: list[Function] = field(default_factory=list)  # each after its parent
    by_word: list[tuple[str, str]] = field(default_factory=list)  # a word of a target's name, and a function
    otherwise: str = "device_0"


def make_dispatch(devices: Sequence[DeviceResults], tables: Sequence[Table]) -> Dispatch:
    """Times of other kernels than ours are pooled only where there is nothing else."""
    dispatch, parents = Dispatch(), {}
    by_label = {results.label: table for results, table in zip(devices, tables, strict=True)}

    def pooled(name: str, members: Sequence[DeviceResults], parent: str | None) -> Function:
        return Function.of(name, pooled_rule(members), parent, [by_label[m.label] for m in members], Target())

    if len(devices) > 1:
        members = [one for one in devices if one.target.runs_ours] or list(devices)
        dispatch.functions.append(pooled("all_devices", members, None))
        dispatch.otherwise = "all_devices"
        parents = {one.label: "all_devices" for one in members}
        for family in sorted({one.target.family for one in members} - {"other", "mali"}):
            name = "family_" + family.replace("-", "_")
            kin = [one for one in members if one.target.family == family]
            if len(kin) < len(members):
                dispatch.functions.append(pooled(name, kin, "all_devices"))
                dispatch.by_word += [(word, name) for word in family_words(family)]
                parents |= {one.label: name for one in kin}
    for number, (label, table) in enumerate(by_label.items()):
        dispatch.functions.append(
            Function.of(f"device_{number}", table.rule, parents.get(label), [table], table.target)
        )
    return dispatch


def family_words(family: str) -> list[str]:
    """What a device's name, in lower case, holds if it is of this family. No digit may follow a digit."""
    models = ("LODX", *(f"G{number}" for number in range(1000)))
    words = [f"mali-{model.lower()}" for model in models if mali_family(model) == family]
    return [family, *words, *_OTHER_WORDS.get(family, [])]
