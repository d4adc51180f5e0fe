"""This part of the full report shows a selection rule and its score."""

import math
from collections.abc import Iterator, Mapping

from tuner.escape import command_text
from tuner.kernels.core.target import Target
from tuner.reports.analysis.names import Labeller
from tuner.reports.text import rule_words
from tuner.reports.text.blocks import Block, Grid
from tuner.reports.text.rule_words import ranking_text
from tuner.reports.wording import counted, slowdown
from tuner.selection.derive import Selection
from tuner.selection.scoring import Score
from tuner.table.rule import Range, leaves

_LOSSES_SHOWN = 3


def rule(selection: Selection, target: Target, *, detail: bool, label: Labeller) -> Iterator[Block]:
    yield rule_words.heading(selection)
    remedy = f"`tuner sweep {command_text(rule_words.survey(selection, target))}` measures enough."
    if target.imported:
        remedy = "Import times for more layers."
    if selection.tree is None:
        yield f"{rule_words.no_rule_text(selection)} {remedy}"
        return
    yield rule_words.verdict_text(selection) + f" {remedy}" * (not selection.scored)
    root, reach = rule_words.within_reach(selection.tree.root)
    cut_off = f" It is applied only where {conditions_text(reach)}, and other layers get the default."
    yield rule_words.range_text(selection) + cut_off * bool(reach and selection.used)
    rows = [
        (conditions_text(ranges), ranking_text(leaf, target), str(leaf.layers), slowdown(leaf.slowdown))
        for ranges, leaf in leaves(root)
    ]
    yield Grid(("conditions", "first method that applies", "layers", "slowdown"), "<<>>", rows)
    yield (
        "These slowdowns are on the layers that the rule was fitted to. pixels is batch x output height x "
        "width, outputs is pixels x out_channels, reduction is kernel_area x group_in_channels, macs is "
        "outputs x reduction, channel_pairs is group_in_channels x group_out_channels, and kernel_side is "
        "the kernel's shorter side."
    )
    if selection.scores:
        yield from _scores(selection, target, detail, label)


def conditions_text(ranges: Mapping[str, Range]) -> str:
    def one(feature: str, least: int, most: float) -> str:
        if least == most:
            return f"{feature}={least:,}"
        if most == math.inf:
            return f"{feature}>{least - 1:,}"
        return f"{least - 1:,}<" * (least > 1) + f"{feature}<={most:,}"

    return ", ".join(one(feature, *limits) for feature, limits in ranges.items()) or "always"


def _scores(selection: Selection, target: Target, detail: bool, label: Labeller) -> Iterator[Block]:
    derived = f" The derived rule is cross-validated, with whole {selection.held_out} held out."
    yield (
        f"Slowdown against the best measured method, on {selection.scored:,} layers."
        + derived * bool(selection.held_out)
    )
    rows = [(one.name, *_score_cells(one, selection.scored), str(one.cannot_run)) for one in selection.scores]
    yield Grid(("rule", "geometric mean", "worst", "picks that cannot run"), "<>>>", rows)
    stand_ins = (
        f"This compares rules on {'the imported' if target.imported else 'our'} kernels; it is not ACL's "
        "speed. ACL's direct, indirect and gemm each get the better of that method and implicit-gemm. "
    )
    yield f"{stand_ins * (not target.library)}A rule's figures cover only the layers where its pick can run."
    if selection.unevenly_searched:
        yield rule_words.uneven_text(selection.unevenly_searched)
    losses = [
        (one.name, label(loss.layer), loss.pick, loss.best, slowdown(loss.slowdown))
        for one in selection.scores
        if detail or not one.name.startswith("always ")
        for loss in one.losses[: None if detail else _LOSSES_SHOWN]
    ]
    if losses:
        yield Grid(("rule", "loses most on", "its pick", "best", "slowdown"), "<<<<>", losses)


def _score_cells(score: Score, layers: int) -> tuple[str, str]:
    if score.cannot_run == layers:
        return "-", "-"
    only = f" on only {counted(layers - score.cannot_run, 'layer')}"
    return slowdown(score.slowdown) + only * bool(score.cannot_run), slowdown(score.worst)
