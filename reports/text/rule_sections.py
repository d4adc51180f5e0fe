"""The part of a report that shows a selection rule and its score."""

import math
from collections.abc import Iterator, Mapping

from tuner.kernels.core.decision import Leaf, Split
from tuner.kernels.core.target import Target
from tuner.kernels.methods import METHODS
from tuner.reports.text.blocks import Block, Grid, Heading
from tuner.reports.text.winners import short_label
from tuner.reports.wording import slowdown
from tuner.selection.derive import MIN_TO_FIT, MIN_TO_SCORE, Selection
from tuner.table.rule import Range, leaves

_LOSSES_SHOWN = 3
_REMEDY = {False: "`tuner sweep survey` measures enough.", True: "Import times for more layers."}


def rule(selection: Selection, target: Target, *, detail: bool) -> Iterator[Block]:
    yield Heading(f"Selection rule for {selection.kind}")
    if selection.tree is None:
        yield (
            f"Too few layers for a rule: {selection.layers} with every method tried, and it takes "
            f"{MIN_TO_FIT}. {_REMEDY[target.imported]}"
        )
        return
    root, reach = selection.tree.root, {}
    while isinstance(root, Split) and Leaf(()) in (root.then, root.otherwise):
        low = root.otherwise == Leaf(())
        reach[root.feature] = Range(1, root.at_most) if low else Range(root.at_most + 1)
        root = root.then if low else root.otherwise
    if reach:
        yield f"For layers with {conditions_text(reach)}. Others, unlike any measured, get the default."
    rows = [
        (conditions_text(ranges), _ranking_text(leaf, target), str(leaf.layers), slowdown(leaf.slowdown))
        for ranges, leaf in leaves(root)
    ]
    yield Grid(("conditions", "first method that applies", "layers", "slowdown"), "<<>>", rows)
    yield (
        "These slowdowns are on the layers that the rule was fitted to. pixels is batch x output height x "
        "width, outputs is pixels x out_channels, reduction is kernel_area x group_in_channels, macs is "
        "outputs x reduction, channel_pairs is group_in_channels x group_out_channels, and kernel_side is "
        "the kernel's shorter side."
    )
    yield from _scores(selection, target, detail)


def conditions_text(ranges: Mapping[str, Range]) -> str:
    def one(feature: str, least: int, most: float) -> str:
        if least == most:
            return f"{feature}={least:,}"
        if most == math.inf:
            return f"{feature}>{least - 1:,}"
        return f"{least - 1:,}<" * (least > 1) + f"{feature}<={most:,}"

    return ", ".join(one(feature, *limits) for feature, limits in ranges.items()) or "always"


def _ranking_text(leaf: Leaf, target: Target) -> str:
    """Up to the first method that takes any layer and needs no large buffer."""
    if not target.runs_ours:
        return ", ".join(leaf.methods)
    final = (at for at, name in enumerate(leaf.methods) if name in METHODS and name != "gemm")
    last = next((at for at in final if not METHODS[leaf.methods[at]].requirements), len(leaf.methods))
    return ", ".join(leaf.methods[: last + 1])


def _scores(selection: Selection, target: Target, detail: bool) -> Iterator[Block]:
    if not selection.scores:
        yield (
            f"Too few layers to score any rule: {selection.scored} with an equal search for every method, "
            f"and it takes {MIN_TO_SCORE}. {_REMEDY[target.imported]}"
        )
        return
    derived = f"The derived rule is cross-validated, with whole {selection.held_out} held out."
    yield (
        f"Slowdown against the best measured method, on {selection.scored:,} layers with an equal search. "
        + (derived if selection.held_out else "The layers are too alike to cross-validate the derived rule.")
    )
    rows = [
        (one.name, slowdown(one.slowdown), slowdown(one.worst), str(one.cannot_run))
        for one in selection.scores
    ]
    yield Grid(("rule", "geometric mean", "worst", "picks that cannot run"), "<>>>", rows)
    stand_ins = (
        f"This compares rules on {'the imported' if target.imported else 'our'} kernels; it is not ACL's "
        "speed. ACL's direct, indirect and gemm each get the better of that method and implicit-gemm. "
    )
    yield (
        f"{stand_ins * (not target.library)}A pick that cannot run is scored as the best method, which "
        "flatters any rule that has many."
    )
    losses = [
        (one.name, short_label(loss.layer), loss.pick, loss.best, slowdown(loss.slowdown))
        for one in selection.scores
        if detail or not one.name.startswith("always ")
        for loss in one.losses[: None if detail else _LOSSES_SHOWN]
    ]
    if losses:
        yield Grid(("rule", "loses most on", "its pick", "best", "slowdown"), "<<<<>", losses)
