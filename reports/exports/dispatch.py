"""Exported code gives a target its device's own rule, else its family's, else that of all devices."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.kernels.core.target import Target, mali_family
from tuner.reports.analysis.lookup_logic import LookupLogic, lookup_logic
from tuner.results.devices import DeviceResults
from tuner.selection.derive import pooled_rule
from tuner.table.rule import Rule
from tuner.table.table import Table

_OTHER_WORDS = {"mali-midgard": ["mali-t"], "amd": ["radeon"], "cpu": ["pthread"]}


class Dispatch(NamedTuple):
    functions: dict[str, LookupLogic]  # by their names in the code
    by_word: list[tuple[str, str]]  # a word of a target's name, and a function
    otherwise: str


def make_dispatch(devices: Sequence[DeviceResults], tables: Sequence[Table]) -> Dispatch:
    """Times of other kernels than ours are pooled only where there is nothing else."""
    functions, by_word = {}, []
    by_label = {results.label: table for results, table in zip(devices, tables, strict=True)}
    wider: dict[str, Rule] = {label: {} for label in by_label}  # for the types and layouts that a rule lacks

    def pool(name: str, members: Sequence[DeviceResults]) -> None:
        rule = {**wider[members[0].label], **pooled_rule(members)}
        functions[name] = lookup_logic(rule, [by_label[one.label] for one in members], Target())
        wider.update((one.label, rule) for one in members)

    if len(devices) > 1:
        members = [one for one in devices if one.target.runs_ours] or list(devices)
        pool("all_devices", members)
        for family in sorted({one.target.family for one in members} - {"other", "mali"}):
            name = "family_" + family.replace("-", "_")
            kin = [one for one in members if one.target.family == family]
            if len(kin) < len(members):
                pool(name, kin)
                by_word += [(word, name) for word in family_words(family)]
    for number, (label, table) in enumerate(by_label.items()):
        functions[f"device_{number}"] = lookup_logic({**wider[label], **table.rule}, [table], table.target)
    return Dispatch(functions, by_word, "all_devices" if len(devices) > 1 else "device_0")


def family_words(family: str) -> list[str]:
    """Lists what the lower-case names of this family's devices hold. No digit may follow a digit."""
    models = ("LODX", *(f"G{number}" for number in range(1000)))
    words = [f"mali-{model.lower()}" for model in models if mali_family(model) == family]
    return [family, *words, *_OTHER_WORDS.get(family, [])]
