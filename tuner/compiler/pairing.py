"""The 1x1 convolutions that could share a launch with the step before them. Times say whether they do."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tuner.compiler.passes.uses import Uses
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.target import Target
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.pair import Pair
from tuner.kernels.steps.pair.blocking import PairBlocking
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index

# A pair can save one launch, so it is worth tuning only while its work takes about as long as a few.
_MOST_OPERATIONS = {"gpu": 4e6, "cpu": 1e5}  # for each compute unit
_TWO_LAUNCHES_US = 4.75  # that a pair may take alone on an H100, to gain anything once launches are joined

Pairs = dict[Step, tuple[Step, Step]]  # each with the two steps that it stands for


def possible_pairs(steps: Sequence[Step], target: Target) -> Pairs:
    """They are listed from the model's end, and two of them may have a step in common."""
    uses, found = Uses(steps), Pairs()
    most = _MOST_OPERATIONS.get(target.kind, 0) * target.compute_units
    for step in reversed(steps):
        conv = step.source
        if type(conv) is not Conv or conv.input_slice or not _is_pointwise(conv.layer):
            continue
        if uses.readers[conv.input] != {step} or step.formula.reading(conv.input):
            continue
        if len(writers := uses.writers[conv.input]) != 1 or not _may_lead(before := writers[0]):
            continue
        if any(
            one.retries or one.unpaired or one.source.has_bytes or one.formula.element
            for one in (before, step)
        ):
            continue
        pair = replace(step, source=(source := Pair(before, conv)))
        wanted = source.operations(pair) <= most or paired_untuned(pair, target)
        if wanted and source.space(pair, target).default:
            found[pair] = before, step
    return found


def paired_untuned(pair: Step, target: Target) -> bool:
    """Says whether it pays before anything is measured. Only of Hopper's GPUs is that known."""
    assert isinstance(pair.source, Pair)
    hopper = target.kind == "gpu" and "wgmma" in target.features
    if not hopper or not (params := pair.source.space(pair, target).default):
        return False
    sizes = pair.source.sizes(pair)
    blocking = PairBlocking.of(sizes, params)
    at_once = bool(sizes.taps) or blocking.first_rounds(sizes) == 1
    return at_once and blocking.expected_us(sizes, target) <= _TWO_LAUNCHES_US


def with_pairs(steps: Sequence[Step], pairs: Pairs, pays: Callable[[Step], bool]) -> list[Step]:
    """The later of two pairs has its way, so squeeze-and-excite pairs its products, not its pooling."""
    changes: dict[Step, list[Step]] = {}
    for pair, (before, step) in pairs.items():
        if step not in changes and pays(pair):
            changes |= {before: [], step: [pair]}
    return [one for step in steps for one in changes.get(step, [step])]


def _is_pointwise(layer: Layer) -> bool:
    return layer.kernel == layer.stride == (1, 1) and not any(layer.padding) and layer.groups == 1


def _may_lead(before: Step) -> bool:
    """It must be a formula or a sum. Depthwise layers are small sums, as are those on one pixel."""
    if before.out.storage.name or before.out.index != Index.dense(before.out.shape):
        return False
    if layer := before.source.layer:
        single = _is_pointwise(layer) and layer.batch == layer.height == layer.width == 1
        depthwise = layer.groups == layer.in_channels == layer.out_channels > 1
        return type(before.source) is Conv and (single or depthwise)
    terms = before.source.terms
    return before.source is ELEMENTWISE or bool(
        terms and terms.operation == "add" and not terms.formula.element
    )
