"""Describes, as data, how a lookup chooses a method for a layer that was not measured.

The C header, the Python module and the web page are all generated from this one description. A lookup works
out the `SIZES`, goes through the rankings in turn, and keeps each method whose demands the layer meets.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuner.kernels.choosing.conditions import Alternative, Condition, joined
from tuner.kernels.choosing.decision import FEATURES, Leaf, TreeNode
from tuner.kernels.core.method import Requirement
from tuner.kernels.core.target import Target
from tuner.kernels.methods.defaults import default_tree
from tuner.kernels.methods.registry import METHODS
from tuner.table.lookup import last_resort
from tuner.table.rule import Rule
from tuner.table.table import Table

# These are Python, over the layer `s`. Other languages respell only `s.`, `min` and `//`. A division comes
# last, and an output that would be empty has a size under 1 whichever way that division rounds.
SIZES = {
    "kernel_side": "min(s.kernel_h, s.kernel_w)",
    "span_h": "(s.kernel_h - 1) * s.dilation_h + 1",
    "span_w": "(s.kernel_w - 1) * s.dilation_w + 1",
    "out_height": "(s.height + s.pad_top + s.pad_bottom - s.span_h + s.stride_h) // s.stride_h",
    "out_width": "(s.width + s.pad_left + s.pad_right - s.span_w + s.stride_w) // s.stride_w",
    "group_in_channels": "s.in_channels // s.groups",
    "group_out_channels": "s.out_channels // s.groups",
}
PRODUCTS = {name: "s." + " * s.".join(factors) for name, factors in FEATURES.items() if len(factors) > 1}


class Ranking(NamedTuple):
    source: str  # rule, default or fallback
    where: Alternative  # the layers that it is for
    tree: TreeNode


class Demand(NamedTuple):
    reason: str  # why a layer that meets none of the alternatives does not get the method
    alternatives: Sequence[Alternative]


class LookupLogic(NamedTuple):
    rankings: list[Ranking]
    demands: dict[str, list[Demand]]  # by method; one that is not here is never chosen


def lookup_logic(rule: Rule, tables: Sequence[Table], target: Target) -> LookupLogic:
    """Describes `rule` with the methods of `tables`. Our own kernels also have the defaults of `target`."""
    rankings, demands = [], {}
    for kind, tree in rule.items():
        dtype, layout = kind.split()
        where = Condition("dtype", "==", dtype), Condition("layout", "==", layout)
        rankings.append(Ranking("rule", where, tree.root))
    if tables[0].target.runs_ours:
        rankings += _defaults(target)
        for name, method in METHODS.items():
            demands[name] = [demand for need in method.requirements for demand in _demands(need)]
    if last := tuple(dict.fromkeys(name for table in tables for name in last_resort(table))):
        rankings.append(Ranking("fallback", (), Leaf(last)))
    for name, own in joined(table.own for table in tables).items():
        demands[name] = [Demand("it was not timed on, or declared for, such a layer", own.alternatives)]
    for name in demands:
        if tables[0].methods and name not in tables[0].methods:
            demands[name] = [Demand("this report leaves it out", [])]
        elif name in target.set_aside:
            demands[name] = [Demand("its kernels fail the self-test with this driver", [])]
    return LookupLogic(rankings, demands)


def _defaults(target: Target) -> list[Ranking]:
    wide, narrow = default_tree(target, "f32"), default_tree(target, "f16")  # 8 bits go as f16 does
    trees = {(Condition("dtype", "==", "f32"),): wide, (Condition("dtype", "!=", "f32"),): narrow}
    return [Ranking("default", *one) for one in ([((), wide)] if wide == narrow else trees.items())]


def _demands(need: Requirement) -> Iterator[Demand]:
    def compared(relation: str, values: Sequence[int | str]) -> Alternative:
        return tuple(map(Condition, need.columns, [relation] * len(values), values))

    if need.allowed:
        yield Demand(need.reason, [compared("==", values) for values in need.allowed])
    for values in need.refused:
        yield Demand(need.reason, [(differs,) for differs in compared("!=", values)])
    if need.at_most is not None:
        yield Demand(need.reason, [compared("<=", [need.at_most] * len(need.columns))])
