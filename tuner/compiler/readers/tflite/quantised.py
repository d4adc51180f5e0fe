"""TFLite's operators on quantised tensors.

Products, sums and averages of 8-bit tensors follow LiteRT's reference kernels in every bit. Those scale by a
fraction of 31 bits and a power of two, and round after each. Any other operator computes in floats.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tuner.compiler.graph import formulas, images
from tuner.compiler.graph.builder import Graph, Value, held
from tuner.compiler.graph.quantised import as_stated, dequantise, element_of, from_nibbles, quantise, signed
from tuner.compiler.readers.tflite.flatbuffer import FlatTensor
from tuner.compiler.readers.tflite.node import CHANNELS_FIRST, CHANNELS_LAST, TfliteNode
from tuner.compiler.readers.tflite.operators import CLIPS, OPERATORS, activated, activation, window_of
from tuner.errors import InputError
from tuner.kernels.core.operands import Array, fixed_point
from tuner.kernels.steps.operations import BYTE_TYPES
from tuner.kernels.steps.view import View

_HEADROOM = 1 << 20  # by which the operands of a sum are raised


class _Scaled(NamedTuple):
    """A tensor's scales and zero points, which broadcast with it."""

    scale: Array
    zero: Array

    @classmethod
    def of(cls, tensor: FlatTensor) -> "_Scaled":
        table = tensor.quantisation
        if not table.ScaleLength():
            raise InputError(f"{tensor.name} is quantised in blocks, which is not supported")
        scale, zero = (
            table.ScaleAsNumpy(),
            table.ZeroPointAsNumpy() if table.ZeroPointLength() else np.zeros(1),
        )
        after = max(len(tensor.shape) - 1 - table.QuantizedDimension(), 0)
        scale, zero = (one.reshape([-1, *[1] * after] if one.size > 1 else ()) for one in (scale, zero))
        return cls(scale, zero.astype("int8" if tensor.dtype == "int4" else tensor.dtype))


class _Whole(NamedTuple):
    """Holds an 8-bit operand as int8."""

    values: Value
    scale: Array
    zero: int

    def centred(self, graph: Graph) -> View:
        return graph.apply("sub", graph.cast(self.values, "int32"), held(self.zero, "int32"))


def quantised_results(
    kind: str, node: TfliteNode, read: Sequence[FlatTensor | None], written: Sequence[FlatTensor]
) -> list[Value]:
    """`read` has the tensor of each of the node's operands."""
    graph, out = node.graph, written[0]
    scales = [_Scaled.of(one) if one and one.quantisation else None for one in read]
    given = [(x, own) for x, own in zip(node.operands, scales, strict=True) if x is not None and own]
    wholes = [
        _Whole(signed(graph, x), own.scale, int(np.asarray(signed(graph, own.zero)).flat[0]))
        for x, own in given
        if element_of(x) in BYTE_TYPES and not np.ptp(own.zero)
    ]
    count, exact = _EXACT.get(kind, (-1, None))
    if exact and len(wholes) == count and out.quantisation and out.dtype in BYTE_TYPES:
        scale, zero = _Scaled.of(out)
        y = exact(node, wholes, own := _Whole(zero, scale, int(np.asarray(signed(graph, zero)))))
        name = kind if kind in CLIPS else activation(node)
        return [as_stated(graph, _stored(graph, y, own, name), out.dtype)]
    real = [
        x if x is None or not one else _real(graph, x, one)
        for x, one in zip(node.operands, read, strict=True)
    ]
    found = OPERATORS[kind](node := replace(node, operands=real))
    return [
        quantise(graph, y, *_Scaled.of(tensor), away=True) if tensor.quantisation else y
        for y, tensor in zip(
            found if isinstance(found, list) else [activated(node, found)], written, strict=True
        )
    ]


def _real(graph: Graph, x: Value, tensor: FlatTensor) -> Value:
    if tensor.dtype == "int4" and not isinstance(x, View):
        return from_nibbles(graph, x, *_Scaled.of(tensor))
    return dequantise(graph, x, *_Scaled.of(tensor)) if tensor.quantisation else x


def _rescaled(graph: Graph, x: Value, multiplier: Array) -> View:
    fraction, exponent = fixed_point(np.asarray(multiplier))
    if (exponent > 0).any():
        x = graph.apply("shift_left", x, held(np.maximum(exponent, 0), "int32"))
    x = graph.apply("fraction", x, held(fraction, "int32"))
    return graph.apply("shift_round", x, held(np.maximum(-exponent, 0), "int32"))


def _rescaled_once(graph: Graph, x: Value, multiplier: Array) -> View:
    """Rounds only at the end, and half away from zero. LiteRT does that in doubles."""
    fraction, exponent = fixed_point(np.asarray(multiplier))
    down = np.maximum(-exponent, 1)
    size = graph.apply("shift_left", graph.apply("abs", x), held(1 + down + exponent, "int32"))
    size = graph.apply(
        "shift_round", graph.apply("upper_half", size, held(fraction, "int32")), held(down, "int32")
    )
    return graph.apply("mul", size, graph.apply("sign", x))


def _stored(graph: Graph, y: Value, out: _Whole, activation: str) -> View:
    """Adds the zero point, and keeps to what the type and the activation allow."""
    if activation == "TANH":
        raise InputError("a fused TANH is not supported on 8-bit tensors")
    y = graph.apply("add", y, held(out.zero, "int32"))
    for operation, end, limit in zip(
        ("max", "min"), CLIPS.get(activation, (None, None)), (-128, 127), strict=True
    ):
        steps = math.inf if end is None else float(np.float32(end) / out.scale)
        bound = out.zero + np.trunc(steps + math.copysign(0.5, steps))
        y = graph.apply(operation, y, held(bound, "int32") if -128 < bound < 127 else limit)
    return graph.cast(y, "int8")


def _product(kind: str, node: TfliteNode, wholes: Sequence[_Whole], out: _Whole) -> Value:
    """Its bias has the scale of the sums. Only uint8 convolutions multiply the two scales as floats."""
    x, weights = wholes[:: -1 if kind == "TRANSPOSE_CONV" else 1]
    operands = [one if one is None else signed(node.graph, one) for one in node.operands]
    sums = OPERATORS[kind](replace(node, operands=operands, zero_points=(x.zero, weights.zero)))
    assert not isinstance(sums, list)
    scale = (
        x.scale.astype(np.float32 if "CONV" in kind and node.element == "uint8" else float)
        * weights.scale.squeeze()
    )
    rescale = _rescaled_once if kind == "FULLY_CONNECTED" else _rescaled
    return rescale(node.graph, sums, scale.astype(float) / float(out.scale))


def _sum(operation: str, node: TfliteNode, wholes: Sequence[_Whole], out: _Whole) -> Value:
    graph, common = node.graph, 2 * max(float(one.scale) for one in wholes)
    terms = (
        _rescaled(graph, graph.apply("mul", one.centred(graph), _HEADROOM), one.scale.astype(float) / common)
        for one in wholes
    )
    return _rescaled(graph, graph.apply(operation, *terms), np.array(common / (_HEADROOM * float(out.scale))))


def _mul(node: TfliteNode, wholes: Sequence[_Whole], out: _Whole) -> Value:
    product = node.graph.apply("mul", *(one.centred(node.graph) for one in wholes))
    return _rescaled(node.graph, product, wholes[0].scale * wholes[1].scale / out.scale)


def _requantise(node: TfliteNode, wholes: Sequence[_Whole], out: _Whole) -> Value:
    x = wholes[0].centred(node.graph)
    return (
        x
        if wholes[0].scale == out.scale
        else _rescaled(node.graph, x, wholes[0].scale.astype(float) / out.scale)
    )


def _average_pool(node: TfliteNode, wholes: Sequence[_Whole], out: _Whole) -> Value:
    """It averages the values as they are stored, and rounds half away from their 0."""
    graph, kernel = node.graph, (node.options.FilterHeight(), node.options.FilterWidth())
    x = graph.cast(node.x, "int32").transpose(CHANNELS_FIRST)
    sums, counts = images.window_sums(graph, x, kernel, window_of(node, x.shape[2:], kernel), [(0, 0)] * 2)
    away = graph.apply("mul", graph.apply("sign", sums), counts // 2)
    mean = graph.apply("div", graph.apply("add", sums, away), counts).transpose(CHANNELS_LAST)
    return graph.apply("sub", mean, held(out.values, "int32"))


def _mean(node: TfliteNode, wholes: Sequence[_Whole], out: _Whole) -> Value:
    """The division by the count goes into the fraction."""
    graph, (x,), axes = node.graph, wholes, node.numbers(1)
    sums = formulas.reduce_keeping(graph, "add", x.centred(graph), axes)
    count, (fraction, exponent) = x.values.size // sums.size, fixed_point(x.scale.astype(float) / out.scale)
    shift = min(count.bit_length() - 1, 31 + int(exponent))
    y = sums if exponent <= shift else graph.apply("shift_left", sums, held(exponent - shift, "int32"))
    y = graph.apply("fraction", y, held((int(fraction) << shift) // count, "int32"))
    y = graph.apply("shift_round", y, held(max(shift - int(exponent), 0), "int32"))
    return y if node.options.KeepDims() else formulas.without_axes(graph, y, axes)


_PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")
# Each with the number of its 8-bit operands. It returns int32 in the output's scale, without the zero point.
_EXACT: dict[str, tuple[int, Callable[[TfliteNode, Sequence[_Whole], _Whole], Value]]] = {
    **{kind: (2, partial(_product, kind)) for kind in _PRODUCTS},
    **dict.fromkeys(("QUANTIZE", *CLIPS), (1, _requantise)),
    "ADD": (2, partial(_sum, "add")),
    "SUB": (2, partial(_sum, "sub")),
    "MUL": (2, _mul),
    "AVERAGE_POOL_2D": (1, _average_pool),
    "MEAN": (1, _mean),
}
