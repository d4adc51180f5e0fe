"""ONNX's operators. Those that slide over an image are in images.py and resize.py."""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce

import numpy as np
from onnx import NodeProto, TensorProto, helper

from tuner.compiler.graph import formulas, images
from tuner.compiler.graph.builder import Graph, Value, along, as_view
from tuner.compiler.graph.products import matrix_product
from tuner.compiler.readers.onnx import images as onnx_images
from tuner.compiler.readers.onnx.node import OnnxNode
from tuner.compiler.readers.onnx.resize import resize
from tuner.errors import InputError
from tuner.kernels.core.plan import ITEM_BYTES
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.steps.operations import OPERATIONS
from tuner.kernels.steps.view import View


def translate(node: NodeProto, opset: int, graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """Adds the node to the graph, and returns its outputs by name."""
    if node.op_type not in OPERATORS:
        raise InputError("this operator is not supported")
    found = OPERATORS[node.op_type](OnnxNode(node, opset, graph, [inputs.get(name) for name in node.input]))
    results = found if isinstance(found, list) else [found]
    if any(node.output[len(results) :]):
        raise InputError("only its first output is supported")
    return {name: result for name, result in zip(node.output, results, strict=False) if name}


def _apply(operation: str, node: OnnxNode) -> Value:
    return node.graph.apply(operation, *node.inputs)


def _clip(node: OnnxNode) -> Value:
    low, high = (
        node.attribute(name) if node.opset < 11 else node.optional(number)
        for number, name in ((1, "min"), (2, "max"))
    )
    return formulas.clip(node.graph, node.x, low, high)


def _batch_normalization(node: OnnxNode) -> Value:
    if node.attribute("training_mode") or node.outputs > 1:  # before set 14, only its outputs tell
        raise InputError("training_mode is not supported")
    graph, epsilon = node.graph, node.attribute("epsilon", 1e-5)
    shape = (-1, *[1] * (node.x.ndim - 2))
    scale, bias, mean, variance = (graph.reshape(one, shape) for one in node.inputs[1:])
    if all(isinstance(one, np.ndarray) for one in (scale, bias, mean, variance)):
        factor = np.asarray(scale, float) / np.sqrt(np.asarray(variance, float) + epsilon)
        return graph.apply("add", graph.apply("mul", node.x, factor), bias - factor * np.asarray(mean))
    deviation = graph.apply("sqrt", graph.apply("add", variance, epsilon))
    normal = graph.apply("div", graph.apply("sub", node.x, mean), deviation)
    return graph.apply("add", graph.apply("mul", normal, scale), bias)


def _gemm(node: OnnxNode) -> Value:
    if node.input(1).ndim != 2 or (node.x.ndim != 2 and node.attribute("transA")):
        raise InputError("only matrices can be transposed, and its second input must be one")
    a, b = (
        x.transpose((1, 0)) if node.attribute(name) else x
        for x, name in zip(node.inputs[:2], ("transA", "transB"), strict=True)
    )

    def scaled(x: Value, name: str) -> Value:
        return x if node.attribute(name, 1) == 1 else node.graph.apply("mul", x, node.attribute(name))

    product, c = scaled(matrix_product(node.graph, a, b), "alpha"), node.optional(2)
    if c is None or node.attribute("beta") == 0:
        return product
    if np.broadcast_shapes(product.shape, c.shape) != product.shape:
        raise InputError(f"its third input, of shape {c.shape}, does not fit a product of {product.shape}")
    return node.graph.apply("add", product, scaled(c, "beta"))


def _reduce_mean(node: OnnxNode) -> Value:
    axes = node.numbers(1, "axes") or ([] if node.attribute("noop_with_empty_axes") else range(node.x.ndim))
    return formulas.mean(node.graph, node.x, axes, keep=node.attribute("keepdims", 1)) if axes else node.x


def _softmax(node: OnnxNode) -> Value:
    """Before operator set 13, it went over all axes from the given one on."""
    axis = node.axis(1 if node.opset < 13 else -1)
    return formulas.softmax(node.graph, node.x, range(axis, node.x.ndim) if node.opset < 13 else [axis])


def _split(node: OnnxNode) -> list[Value]:
    axis, count = node.axis(0), node.outputs
    whole = node.x.shape[axis]
    part = ceil_div(whole, node.attribute("num_outputs", count))
    sizes = node.numbers(1, "split") or [*[part] * (count - 1), whole - part * (count - 1)]
    if len(sizes) != count:
        raise InputError(f"it has {count} outputs for the parts {sizes}")
    return formulas.split(node.x, axis, sizes)


def _slice(node: OnnxNode) -> Value:
    x, starts, ends = node.x, node.numbers(1, "starts"), node.numbers(2, "ends")
    axes, steps = node.numbers(3, "axes", range(len(starts))), node.numbers(4, "steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = along(x, axis, slice(max(start, -x.shape[axis]), end, step))
    return x


def _gather(node: OnnxNode) -> Value:
    x, indices, axis = as_view(node.x), node.input(1), node.axis(0)
    if isinstance(indices, View):
        return node.graph.take(x, axis, indices)
    indices = np.arange(x.shape[axis])[indices]
    return node.graph.take(x, axis, indices) if indices.ndim else x.walked(axis, int(indices))


def _pad(node: OnnxNode) -> Value:
    x, pads, mode = (
        node.x,
        node.numbers(1, "pads"),
        node.choice("mode", "constant", "reflect", "edge", "wrap"),
    )
    axes, widths = node.numbers(3, "axes", range(x.ndim)), [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if -min(before, 0) - min(after, 0) > x.shape[axis]:
            raise InputError(f"its pads cut more than the {x.shape[axis]} elements off axis {axis}")
        widths[axis] = before, after
    if mode != "constant":
        return formulas.pad_with_itself(node.graph, x, widths, mode)
    (fill,) = node.numbers(2, "constant_value") or [node.attribute("value", 0.0)]
    return node.graph.pad(x, widths, float(fill))


def _reshape(node: OnnxNode) -> Value:
    wanted, literal = node.numbers(1, "shape"), node.attribute("allowzero")
    return node.graph.reshape(
        node.x, [size if size or literal else node.x.shape[at] for at, size in enumerate(wanted)]
    )


def _flatten(node: OnnxNode) -> Value:
    axis = node.x.ndim if node.attribute("axis", 1) == node.x.ndim else node.axis(1)
    return node.graph.reshape(node.x, (math.prod(node.x.shape[:axis]), -1))


def _transpose(node: OnnxNode) -> Value:
    axes = node.attribute("perm") or range(node.x.ndim)[::-1]
    if sorted(axes) != list(range(node.x.ndim)):
        raise InputError(f"its perm {axes} is no order of {node.x.ndim} axes")
    return node.x.transpose(axes)


def _expand(node: OnnxNode) -> Value:
    return as_view(node.x).broadcast(np.broadcast_shapes(node.x.shape, node.numbers(1, "shape")))


def _cast(node: OnnxNode) -> Value:
    element = helper.tensor_dtype_to_np_dtype(node.attribute("to")).name
    if element not in ITEM_BYTES:
        raise InputError(
            f"a cast to {TensorProto.DataType.Name(node.attribute('to')).lower()} is not supported"
        )
    return node.graph.cast(node.x, element)


def _layer_normalization(node: OnnxNode) -> list[Value]:
    graph, axes, bias = node.graph, range(node.axis(-1), node.x.ndim), node.optional(2)
    normal = formulas.normalise(graph, node.x, axes, node.attribute("epsilon", 1e-5))
    y = graph.apply("mul", normal.y, node.input(1))
    assert normal.mean is not None
    return [y if bias is None else graph.apply("add", y, bias), normal.mean, normal.factor]


def _dropout(node: OnnxNode) -> Value:
    if any(node.numbers(2, "training_mode", ())) and any(node.numbers(1, "ratio", [0.5])):
        raise InputError("training_mode is not supported")
    return node.x


OPERATORS: dict[str, Callable[[OnnxNode], Value | list[Value]]] = {
    **{one.onnx: partial(_apply, name) for name, one in OPERATIONS.items() if one.onnx},
    "Sum": lambda node: reduce(partial(node.graph.apply, "add"), node.inputs),
    "Div": lambda node: formulas.divide(node.graph, *node.inputs),
    "Pow": lambda node: formulas.power(node.graph, *node.inputs),
    "Relu": lambda node: node.graph.apply("max", node.x, 0.0),
    "Clip": _clip,
    "LeakyRelu": lambda node: node.graph.apply("prelu", node.x, node.attribute("alpha", 0.01)),
    "HardSigmoid": lambda node: formulas.hard_sigmoid(
        node.graph, node.x, node.attribute("alpha", 0.2), node.attribute("beta", 0.5)
    ),
    "Gelu": lambda node: formulas.gelu(
        node.graph, node.x, approximate=node.choice("approximate", "none", "tanh") == "tanh"
    ),
    "HardSwish": lambda node: formulas.hard_swish(node.graph, node.x),
    "BatchNormalization": _batch_normalization,
    "LayerNormalization": _layer_normalization,
    "Conv": onnx_images.conv,
    "ConvTranspose": onnx_images.conv_transpose,
    "Gemm": _gemm,
    "MatMul": lambda node: matrix_product(node.graph, *node.inputs),
    "MaxPool": partial(onnx_images.pool, average=False),
    "AveragePool": partial(onnx_images.pool, average=True),
    "GlobalAveragePool": lambda node: formulas.mean(node.graph, node.x, range(2, node.x.ndim), keep=True),
    "GlobalMaxPool": lambda node: formulas.reduce_keeping(node.graph, "max", node.x, range(2, node.x.ndim)),
    "ReduceMean": _reduce_mean,
    "Softmax": _softmax,
    "Concat": lambda node: node.graph.concatenate(node.inputs, node.axis()),
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Pad": _pad,
    "Transpose": _transpose,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": lambda node: formulas.squeeze(node.graph, node.x, node.numbers(1, "axes", ())),
    "Unsqueeze": lambda node: formulas.unsqueeze(node.graph, node.x, node.numbers(1, "axes")),
    "Expand": _expand,
    "Resize": resize,
    "Upsample": resize,
    "DepthToSpace": lambda node: images.depth_to_space(
        node.graph,
        node.x,
        node.attribute("blocksize"),
        channels_first=node.choice("mode", "DCR", "CRD") == "CRD",
    ),
    "Cast": _cast,
    "Identity": lambda node: node.x,
    "Dropout": _dropout,
}

# All their inputs but the first must be constant.
WITH_SETTINGS = {
    *("ReduceMean", "Split", "Slice", "Pad", "Resize", "Upsample", "Dropout"),
    *("Reshape", "Squeeze", "Unsqueeze", "Expand"),
}
