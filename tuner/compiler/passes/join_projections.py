"""Makes one product of those that give an attention its queries, keys and values from the same tensor.

A formula may lie between them and the attention, as a rotary embedding does.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuner.compiler.graph.builder import as_view
from tuner.compiler.passes.uses import Uses, attending, computing
from tuner.kernels.core.operands import Array
from tuner.kernels.core.target import Target
from tuner.kernels.steps.attention import Attention
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.estimates import viewed
from tuner.kernels.steps.formula import Apply, Formula, Term
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index, Storage, View


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    uses, changes = Uses(steps), dict[Step, list[Step]]()
    places = {step: place for place, step in enumerate(steps)}
    for attention in (step for step in steps if isinstance(step.source, Attention)):
        operands = (storage for storage in uses.private(attention) if storage in attention.source.operands)
        before = (writer for storage in operands for writer in uses.writers[storage])
        readers = {one: one for one in (attention, *before) if one is attention or one.source is ELEMENTWISE}
        alike: dict[object, list[Step]] = {}
        for storage in dict.fromkeys(storage for one in readers for storage in one.reads if not storage.name):
            writer, *others = uses.writers[storage]
            private = uses.readers[storage] <= readers.keys()
            if type(conv := writer.source) is Conv and not others and private and _affine(writer):
                key = conv.input_view, replace(conv.layer, out_channels=1), writer.wide
                alike.setdefault(key, []).append(writer)
        for writers in (sorted(own, key=places.__getitem__) for own in alike.values() if len(own) > 1):
            joined = _joined(writers)
            moved = {old: new for old, now in readers.items() if (new := _reading(now, writers, joined.out))}
            if len(moved) == len(readers):
                readers = moved
                changes |= {writer: [] for writer in writers} | {writers[0]: [joined]}
        changes |= {old: [new] for old, new in readers.items()}
    return [one for step in steps for one in changes.get(step, [step])]


def _joined(writers: Sequence[Step]) -> Step:
    convs = [one.source for one in writers if isinstance(one.source, Conv)]
    layer = replace(convs[0].layer, out_channels=sum(one.layer.out_channels for one in convs))
    shape = (layer.output_size // layer.out_channels, layer.out_channels)
    out, result = View.new(shape, element=writers[0].out.storage.element), View.new(shape)
    terms: list[Term] = [result]
    scales, biases = map(np.concatenate, zip(*filter(None, map(_affine, writers)), strict=True))
    for operation, values, neutral in (("mul", scales, 1), ("add", biases, 0)):
        if (values != neutral).any():
            terms += [as_view(values).broadcast(shape), Apply(operation, (len(terms) - 1, len(terms)))]
    weights = np.concatenate([one.weights for one in convs])
    source = Conv(layer, convs[0].input, weights, result.storage, input_slice=convs[0].input_slice)
    return replace(writers[0], out=out, formula=Formula(shape, tuple(terms)), source=source)


def _reading(reader: Step, writers: Sequence[Step], joined: View) -> Step | None:
    """Returns the reader with its views moved to the columns that each writer has in the joined tensor."""
    start = 0
    for written in (one.out for one in writers):
        channels = written.size // joined.shape[0]
        columns, start = joined.walked(1, start, (channels, 1)), start + channels
        there = written.whole and columns.through(Index.dense(columns.shape), Index.dense(written.shape))
        if not there:
            return None
        if isinstance(reader.source, Attention):
            moved = attending(reader, written, there, channels)
        else:
            moved = computing(reader, written, Formula.of(there))
        if not moved:
            return None
        reader = moved
    return reader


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
