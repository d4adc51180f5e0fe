"""Puts a selection rule in words, with what the evidence says of it."""

import math
from collections.abc import Iterator

from tuner.kernels.choosing.decision import Leaf, Split, TreeNode
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import METHODS
from tuner.reports.text.blocks import Block, Grid, Heading
from tuner.reports.wording import counted, large, slowdown
from tuner.selection.acl import RULES
from tuner.selection.derive import DEFAULT, DERIVED, MIN_TO_FIT, MIN_TO_SCORE, Selection
from tuner.selection.scoring import Score
from tuner.table.rule import Range, leaves

_SURVEY_TRIALS = 8  # enough to rank the methods, at under half the cost of the default

# For each feature, the words for being at most some number, and for being 1.
_PHRASES = {
    "in_channels": ("at most {} input channels", "one input channel"),
    "out_channels": ("at most {} output channels", "one output channel"),
    "groups": ("at most {} groups", "one group"),
    "batch": ("a batch of at most {}", "a batch of 1"),
    "out_height": ("at most {} output rows", "one output row"),
    "kernel_h": ("a kernel of at most {} rows", "a kernel of one row"),
    "kernel_side": ("a kernel whose shorter side is at most {}", "a kernel of one row or column"),
    "kernel_area": ("a kernel of at most {} elements", "a 1x1 kernel"),
    "stride_area": ("strides whose product is at most {}", "stride 1"),
    "dilation_area": ("dilations whose product is at most {}", "no dilation"),
    "group_in_channels": ("at most {} input channels per group", "one input channel per group"),
    "group_out_channels": ("at most {} output channels per group", "one output channel per group"),
    "channel_pairs": ("at most {} input x output channels per group", "one input and output per group"),
    "pixels": ("at most {} output pixels", "one output pixel"),
    "outputs": ("at most {} output values", "one output value"),
    "reduction": ("at most {} multiply-adds per output value", "one multiply-add per output value"),
    "macs": ("at most {} multiply-adds", "one multiply-add"),
}


def rule_in_words(selection: Selection, target: Target) -> Iterator[Block]:
    """Rows are read from the top, so none needs a lower limit: the layers below it have fitted a row."""
    yield heading(selection)
    if selection.tree is None:
        yield no_rule_text(selection)
        return
    root, reach = within_reach(selection.tree.root)
    rows: list[tuple[str, str, str]] = []
    for ranges, leaf in leaves(root):
        limits = [_phrase(name, int(most)) for name, (_, most) in ranges.items() if most < math.inf]
        rest = "any other shape" if rows else "any shape"
        rows.append((", and ".join(limits) or rest, ranking_text(leaf, target), f"{leaf.layers:,}"))
    yield Grid(("take the first row that fits the layer", "first method that applies", "layers"), "<<>", rows)
    parts = [verdict_text(selection), _losses_text(selection), range_text(selection)]
    if "groups" in reach and selection.used:
        unseen = "in groups" if reach["groups"].most == 1 else "without groups"
        parts.append(f"No layer {unseen} was measured, so those get the default method.")
    yield " ".join(filter(None, parts))


def heading(selection: Selection) -> Heading:
    unused = selection.tree is not None and not selection.used
    return Heading(f"Selection rule for {selection.kind}" + " (not used)" * unused)


def within_reach(root: TreeNode) -> tuple[TreeNode, dict[str, Range]]:
    """Returns the tree without the first tests, which leave some layers to the default, and their ranges."""
    reach = {}
    while isinstance(root, Split) and Leaf(()) in (root.then, root.otherwise):
        low = root.otherwise == Leaf(())
        reach[root.feature] = Range(1, root.at_most) if low else Range(root.at_most + 1)
        root = root.then if low else root.otherwise
    return root, reach


def ranking_text(leaf: Leaf, target: Target) -> str:
    return ", ".join(shown_methods(leaf, target))


def shown_methods(leaf: Leaf, target: Target) -> tuple[str, ...]:
    """Lists the leaf's methods up to the first that takes any layer and needs no large buffer."""
    if not target.runs_ours:
        return leaf.methods
    final = (at for at, name in enumerate(leaf.methods) if name in METHODS and name != "gemm")
    last = next((at for at in final if not METHODS[leaf.methods[at]].requirements), len(leaf.methods))
    return leaf.methods[: last + 1]


def no_rule_text(selection: Selection) -> str:
    return (
        f"There is no rule yet. Fitting one takes {MIN_TO_FIT} layers on which every method was tried, and "
        f"this device has {selection.layers}."
    )


def verdict_text(selection: Selection) -> str:
    """Says whether the rule was tested, and what lookups go by."""
    scores = {one.name: one for one in selection.scores}
    if DERIVED not in scores:
        why = f"a test takes {MIN_TO_SCORE} layers, and this device has {selection.layers}"
        why = "the layers are too alike to set some aside for a test" if scores else why
        return f"Lookups use this rule, but it is untested: {why}."
    if not selection.used:
        return "This rule does worse than the default method, so lookups and exports use the default method."
    if DEFAULT in scores and scores[DEFAULT].slowdown < scores[DERIVED].slowdown:
        return "Lookups use this rule: it loses more time than the default method, but more of its picks run."
    return "Lookups use this rule for layers that were not measured."


def range_text(selection: Selection) -> str:
    least, most = map(large, selection.measured_macs)
    sizes = f"{most} multiply-adds" if least == most else f"from {least} multiply-adds up to {most}"
    return f"The measured layers have {sizes}; for other sizes the rule is a guess."


def uneven_text(layers: int) -> str:
    return (
        f"Uneven search: on {counted(layers, 'layer')}, one method had under half the trials of another, "
        "which counts against any rule that picks it. A sweep with --trials and no --time evens that out."
    )


def survey(selection: Selection, target: Target) -> list[str]:
    """Returns the arguments of a sweep that measures enough layers of this type and layout."""
    dtype, layout = selection.kind.split()
    flags = {"--dtype": (dtype, "f32"), "--layout": (layout, "nhwc"), "--library": (target.library, "")}
    changed = ((flag, value) for flag, (value, usual) in flags.items() if value != usual)
    return ["survey", "--trials", str(_SURVEY_TRIALS), *(word for pair in changed for word in pair)]


def _phrase(feature: str, most: int) -> str:
    several, one = _PHRASES[feature]
    return one if most == 1 else several.format(large(most, exactly=True))


def _losses_text(selection: Selection) -> str:
    """Words the losses of the derived rule, the default, ACL's latest and the user's own."""
    names = {DERIVED: "this rule", DEFAULT: "the default method", RULES[-1]: "ACL's rule on these kernels"}
    shown = (one for one in selection.scores if one.name not in RULES[:-1])
    losses = [
        _loss_text(names.get(one.name, one.name), one, selection.scored)
        for one in shown
        if not one.name.startswith("always ")
    ]
    tested = ", each held out of the fitting" * bool(selection.held_out)
    against = f"Mean slowdown against the best method, on {selection.scored:,} layers{tested}"
    return f"{against}: {', '.join(losses)}." if losses else ""


def _loss_text(name: str, score: Score, layers: int) -> str:
    if score.cannot_run == layers:
        return f"{name} has no pick that can run"
    lacking = f" (leaving out {counted(score.cannot_run, 'pick')} that cannot run)"
    return f"{name} {slowdown(score.slowdown)}" + lacking * bool(score.cannot_run)
