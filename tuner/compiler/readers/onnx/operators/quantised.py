"""ONNX's operators on 8-bit and 4-bit tensors, and those that ONNX Runtime's quantiser writes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import helper

from tuner.compiler.graph import formulas
from tuner.compiler.graph.builder import Graph, Value, along, as_view
from tuner.compiler.graph.convolutions import convolve
from tuner.compiler.graph.indexing import expand
from tuner.compiler.graph.products import matrix_product
from tuner.compiler.graph.quantised import (
    Multiplication,
    dequantise,
    element_of,
    exact_sums,
    from_nibbles,
    in_blocks,
    of_matrices,
    quantise,
    scaled_sums,
    signed,
)
from tuner.compiler.readers.onnx import images
from tuner.compiler.readers.onnx.node import OnnxNode, Operators
from tuner.compiler.readers.onnx.operators import elementwise, reductions
from tuner.errors import InputError
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.view import View


def _zero(node: OnnxNode, number: int, element: str) -> Value:
    found = node.optional(number)
    return np.zeros((), element) if found is None else _shaped(node.graph, found, 0)


def _shaped(graph: Graph, values: Value, after: int) -> Value:
    """A list of scales or zero points goes along the axis that has so many after it."""
    if values.size == 1:
        return graph.reshape(values, ())
    return graph.reshape(values, (-1, *[1] * after)) if values.ndim == 1 else values


def _stated_type(node: OnnxNode, default: str) -> str:
    number = node.attribute("output_dtype")
    return str(helper.tensor_dtype_to_np_dtype(number).name) if number else default


def _linear(node: OnnxNode, apply: Callable[..., Value], zero: Value) -> Value:
    graph, x, scale = node.graph, node.x, node.input(1)
    if size := node.attribute("block_size"):
        return in_blocks(graph, apply, x, node.axis(1), size, scale, zero)
    after = x.ndim - 1 - node.axis(1) if scale.size > 1 else 0
    return apply(x, _shaped(graph, scale, after), _shaped(graph, zero, after))


def _quantize(node: OnnxNode) -> Value:
    return _linear(node, partial(quantise, node.graph), _zero(node, 2, _stated_type(node, "uint8")))


def _dequantize(node: OnnxNode) -> Value:
    scale = node.input(1)
    element = _stated_type(node, scale.storage.element if isinstance(scale, View) else scale.dtype.name)
    if element not in ("float32", "float16"):
        raise InputError(f"a result of type {element} is not supported")
    return _linear(node, partial(dequantise, node.graph, element=element), _zero(node, 2, element_of(node.x)))


def _dynamic(graph: Graph, x: Value) -> list[Value]:
    """One reduction finds both ends of the range, as the largest of the values and of their negatives."""
    rows = as_view(graph.reshape(x, (-1, x.shape[-1] if x.ndim else 1, 1)))
    sides = graph.reduce("max", [1], rows, np.array([1, -1], np.float32))
    high, low = formulas.split(graph.apply("max", graph.reduce("max", [0], sides), 0.0), 0, [1, 1])
    width = graph.reshape(graph.apply("add", high, low), ())
    scale = graph.apply("where", graph.apply("equal", width, 0.0), 1.0, graph.apply("div", width, 255.0))
    zero = quantise(graph, graph.reshape(low, ()), scale, np.zeros((), np.uint8))
    return [quantise(graph, x, scale, zero), scale, zero]


def _conv_sums(node: OnnxNode, x: Value, x_zero: Value, weights: Value, weight_zero: Value) -> Value:
    graph, window = node.graph, images.window_of(node.with_inputs([x]), weights.shape[2:])
    if isinstance(x_zero, View) and any(map(any, window.padding)):  # a kernel pads only with a constant
        widths, x = [(0, 0), (0, 0), *window.padding], signed(graph, x)
        inside, x_zero = graph.pad(expand(np.array(True), x.shape), widths), signed(graph, x_zero)
        x = graph.apply("where", inside, graph.pad(as_view(x), widths), x_zero)
        window = replace(window, padding=[(0, 0)] * (x.ndim - 2))
    run = partial(convolve, graph, window=window, groups=(groups := node.attribute("group", 1)))
    weight_zero = _shaped(graph, weight_zero, x.ndim - 1)
    return exact_sums(graph, Multiplication(run, 0, x.ndim - 2, groups), x, x_zero, weights, weight_zero)


def _product_sums(node: OnnxNode, a: Value, a_zero: Value, b: Value, b_zero: Value) -> Value:
    return exact_sums(node.graph, of_matrices(node.graph), a, _shaped(node.graph, a_zero, 1), b, b_zero)


def _integer(sums: Callable[..., Value], node: OnnxNode) -> Value:
    x, weights = node.x, node.input(1)
    return sums(node, x, _zero(node, 2, element_of(x)), weights, _zero(node, 3, element_of(weights)))


def _real(node: OnnxNode, sums: Value, first: Value, second: Value, after: int = 0) -> Value:
    """Takes the scales of both operands. Their product is rounded to a float, as in ONNX Runtime."""
    graph = node.graph
    first, second = _shaped(graph, first, 1), _shaped(graph, second, after)
    if isinstance(first, View) or isinstance(second, View):
        return scaled_sums(graph, sums, graph.apply("mul", first, second))
    return scaled_sums(graph, sums, first.astype(np.float32) * second.astype(np.float32))


def _plus(graph: Graph, x: Value, bias: Value | None, after: int = 0) -> Value:
    return x if bias is None else graph.apply("add", x, as_view(_shaped(graph, bias, after)))


def _qlinear_conv(node: OnnxNode) -> Value:
    x, weights, after = node.x, node.input(3), node.x.ndim - 2
    sums = _conv_sums(node, x, _zero(node, 2, ""), weights, _zero(node, 5, ""))
    y = _real(node, _plus(node.graph, sums, node.optional(8), after), node.input(1), node.input(4), after)
    return _requantised(node, y, 6)


def _qlinear_matmul(node: OnnxNode) -> Value:
    sums = _product_sums(node, node.x, _zero(node, 2, ""), node.input(3), _zero(node, 5, ""))
    return _requantised(node, _real(node, sums, node.input(1), node.input(4)), 6, after=1)


def _qgemm(node: OnnxNode) -> Value:
    """Without a scale for its output, it gives floats."""
    a, b = (
        node.input(at).transpose((1, 0) if node.attribute(name) else (0, 1))
        for at, name in ((0, "transA"), (3, "transB"))
    )
    sums = _product_sums(node, a, _zero(node, 2, element_of(a)), b, _zero(node, 5, element_of(b)))
    y = _real(node, _plus(node.graph, sums, node.optional(6)), node.input(1), node.input(4))
    y = y if node.attribute("alpha", 1) == 1 else node.graph.apply("mul", y, node.attribute("alpha"))
    return y if node.optional(7) is None else _requantised(node, y, 7)


def _to_float(node: OnnxNode) -> Value:
    a, b = node.x, node.input(1)
    sums = _product_sums(node, a, _zero(node, 4, element_of(a)), b, _zero(node, 5, element_of(b)))
    return _plus(node.graph, _real(node, sums, node.input(2), node.input(3)), node.optional(6))


def _dynamic_matmul(node: OnnxNode) -> Value:
    a, scale, zero = _dynamic(node.graph, node.x)
    return _to_float(
        node.with_inputs([a, node.input(1), scale, node.input(2), zero, *map(node.optional, (3, 4))])
    )


def _matmul_nbits(node: OnnxNode) -> Value:
    """Each row of its weights is a column of the matrix.

    Two values of 4 bits share a byte, the lower first.
    """
    graph, (depth, columns, size) = node.graph, map(node.attribute, ("K", "N", "block_size"))
    bits, blocks = node.attribute("bits", 4), math.ceil(depth / size)
    if bits not in (4, 8) or node.optional(4) is not None:
        raise InputError("only weights of 4 or 8 bits that are not reordered are supported")

    def unpacked(number: int, name: str, length: int) -> Array:
        stored = np.asarray(node.constant(number, name)).reshape(columns, -1)
        if bits == 4 and stored.dtype == np.uint8:
            stored = np.stack([stored & 15, stored >> 4], axis=-1).reshape(columns, -1)
        return stored[:, :length].reshape(columns, blocks, -1)

    whole, scale = unpacked(1, "B", blocks * size), unpacked(2, "scales", blocks)
    middle = np.array(1 << bits - 1)
    zero = middle if node.optional(3) is None else unpacked(3, "zero_points", blocks)
    element = element_of(scale)
    real = (
        from_nibbles(graph, whole, scale, zero, element)
        if bits == 4
        else graph.scaled(as_view(whole), scale, zero, element)
    )
    weights = along(graph.reshape(real, (columns, -1)), 1, slice(depth))
    graph.in_floats[graph.node] = "its input is not quantised"
    return _plus(graph, matrix_product(graph, node.x, weights.transpose((1, 0))), node.optional(5))


def _dequantised(node: OnnxNode, number: int) -> Value:
    """Takes that input with the scale and the zero point that follow it."""
    x, scale = node.input(number), _shaped(node.graph, node.input(number + 1), 0)
    return dequantise(node.graph, x, scale, _zero(node, number + 2, element_of(x)))


def _requantised(node: OnnxNode, y: Value, number: int, after: int = 0, like: int = 0) -> Value:
    """That input is the scale. Without a zero point after it, the result has the type of the input `like`."""
    scale, zero = node.input(number), _zero(node, number + 1, element_of(node.input(like)))
    return quantise(node.graph, y, *(_shaped(node.graph, one, after) for one in (scale, zero)))


def _around(
    operator: Callable[[OnnxNode], Value | Sequence[Value | None]], count: int, node: OnnxNode
) -> Value:
    """Runs an operator on so many dequantised inputs, and quantises its result."""
    inputs = [_dequantised(node, 3 * number) for number in range(count)]
    last = node.attribute("channels_last")
    inner = node.with_inputs(
        [x.transpose([0, x.ndim - 1, *range(1, x.ndim - 1)]) if last else x for x in inputs]
    )
    inner.opset = node.attribute("opset", node.opset)
    y = operator(inner)
    assert not isinstance(y, Sequence)
    return _requantised(node, y.transpose([0, *range(2, y.ndim), 1]) if last else y, 3 * count)


def _concat(node: OnnxNode) -> Value:
    parts = [_requantised(node, _dequantised(node, at), 0, like=2) for at in range(2, len(node.inputs), 3)]
    return node.graph.concatenate(parts, node.attribute("axis"))


def _where(node: OnnxNode) -> Value:
    return _requantised(
        node, node.graph.apply("where", node.x, _dequantised(node, 1), _dequantised(node, 4)), 7, like=1
    )


_IN_ITS_DOMAIN: Operators = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "QGemm": _qgemm,
    "MatMulIntegerToFloat": _to_float,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "MatMulNBits": _matmul_nbits,
    "QLinearConcat": _concat,
    "QLinearWhere": _where,
    **{f"QLinear{name}": partial(_around, elementwise.OPERATORS[name], 2) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": partial(_around, elementwise.OPERATORS[name], 1)
        for name in ("Sigmoid", "LeakyRelu")
    },
    "QLinearSoftmax": partial(_around, reductions.OPERATORS["Softmax"], 1),
    "QLinearAveragePool": partial(_around, partial(images.pool, average=True), 1),
    "QLinearGlobalAveragePool": partial(_around, images.global_average_pool, 1),
}
# These are never worked out on constants alone, which would make floats of the weights.
UNFOLDED: Operators = {
    **{f"com.microsoft.{name}": one for name, one in _IN_ITS_DOMAIN.items()},
    "DequantizeLinear": _dequantize,
}
OPERATORS: Operators = {
    **UNFOLDED,
    "QuantizeLinear": _quantize,
    "DynamicQuantizeLinear": lambda node: _dynamic(node.graph, node.x),
    "ConvInteger": partial(_integer, _conv_sums),
    "MatMulInteger": partial(_integer, _product_sums),
    "QLinearConv": _qlinear_conv,
    "QLinearMatMul": _qlinear_matmul,
}
