"""Makes one product of those that give an attention its queries, keys and values from the same tensor."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuner.compiler.graph.builder import as_view
from tuner.compiler.passes.uses import Uses
from tuner.kernels.core.operands import Array
from tuner.kernels.core.target import Target
from tuner.kernels.steps.attention import Attention
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.estimates import viewed
from tuner.kernels.steps.formula import Apply, Formula, Term
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index, Storage, View


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    uses, changes = Uses(steps), dict[Step, list[Step]]()
    for reader in steps:
        if isinstance(source := reader.source, Attention):
            alike: dict[object, list[Step]] = {}
            for storage in uses.private(reader):
                writer, *others = uses.writers[storage]
                others_read = any(storage in formula.reads for formula in reader.formulas)
                if type(conv := writer.source) is Conv and not others and not others_read and _affine(writer):
                    alike.setdefault(
                        (conv.input_view, replace(conv.layer, out_channels=1), writer.wide), []
                    ).append(writer)
            for writers in (own[::-1] for own in alike.values() if len(own) > 1):
                if found := _joined(writers, source):
                    changes |= {writer: [] for writer in writers} | {writers[-1]: [found[0]]}
                    source = found[1]
                    changes[reader] = [replace(reader, source=source)]
    return [one for step in steps for one in changes.get(step, [step])]


def _joined(writers: Sequence[Step], attention: Attention) -> tuple[Step, Attention] | None:
    convs = [one.source for one in writers if isinstance(one.source, Conv)]
    layer = replace(convs[0].layer, out_channels=sum(one.layer.out_channels for one in convs))
    shape = (layer.output_size // layer.out_channels, layer.out_channels)
    out, result = View.new(shape, element=writers[0].out.storage.element), View.new(shape)
    views, start = list(attention.views), 0
    for writer, conv in zip(writers, convs, strict=True):
        columns = out.walked(1, start, (conv.layer.out_channels, 1))
        start += conv.layer.out_channels
        for number, view in enumerate(attention.views):
            if view.storage is writer.out.storage:
                if not (moved := _moved(view, writer.out, columns)):
                    return None
                views[number] = moved
    terms: list[Term] = [result]
    scales, biases = map(np.concatenate, zip(*filter(None, map(_affine, writers)), strict=True))
    for operation, values, neutral in (("mul", scales, 1), ("add", biases, 0)):
        if (values != neutral).any():
            terms += [as_view(values).broadcast(shape), Apply(operation, (len(terms) - 1, len(terms)))]
    weights = np.concatenate([one.weights for one in convs])
    source = Conv(layer, convs[0].input, weights, result.storage, input_slice=convs[0].input_slice)
    step = replace(writers[0], out=out, formula=Formula(shape, tuple(terms)), source=source)
    return step, replace(attention, views=tuple(views))


def _moved(view: View, written: View, columns: View) -> View | None:
    """Returns the view of what was `written`, now that it lies in these columns. Its batches may be cut."""
    if not written.whole or not (
        there := columns.through(Index.dense(columns.shape), Index.dense(written.shape))
    ):
        return None
    cut = view.index.cut_at([*written.index.strides, columns.shape[1]])
    tries = (view, view.split(cut)) if cut[-2:] == view.shape[-2:] else (view,)
    found = next(filter(None, (there.through(written.index, one.index) for one in tries)), None)
    return found if found and (found.index.strides[-1] == 1 or found.shape[-1] == 1) else None


def _affine(step: Step) -> tuple[Array, Array] | None:
    """Returns each channel's factor and bias, if the step's formula is no more than those."""
    layer, terms = step.source.layer, list[tuple[Array, Array]]()
    if not layer or layer.groups > 1 or getattr(step.source, "gaps", False):
        return None
    channels = np.arange(layer.out_channels)
    zeros = np.zeros(len(channels))
    for term in step.formula.terms:
        if isinstance(term, float):
            terms.append((zeros, zeros + term))
        elif isinstance(term, View) and term.storage is step.source.result:
            terms.append((zeros + 1, zeros))
        elif (
            isinstance(term, View) and term.storage.values is not None and _is_by_channel(term, len(channels))
        ):
            terms.append((zeros, viewed(term, channels, _unread)))
        elif isinstance(term, Apply) and term.operation in ("add", "mul"):
            (a, b), (c, d) = (terms[operand] for operand in term.operands)
            if term.operation == "mul" and a.any() and c.any():
                return None
            terms.append((a + c, b + d) if term.operation == "add" else (a * d + b * c, b * d))
        else:
            return None
    return terms[-1]


def _is_by_channel(view: View, channels: int) -> bool:
    return view.plain and all(
        channels % (place * size) == 0 for place, size, stride in view.index.digits() if stride
    )


def _unread(storage: Storage, places: Array) -> Array:
    raise AssertionError("only constants are read here")
