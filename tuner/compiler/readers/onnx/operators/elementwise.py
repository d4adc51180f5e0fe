"""ONNX's element-wise operators."""

import math
from functools import partial, reduce

from onnx import TensorProto, helper

from tuner.compiler.graph import formulas
from tuner.compiler.graph.builder import Value, as_view
from tuner.compiler.readers.onnx.node import OnnxNode, Operators
from tuner.errors import InputError
from tuner.kernels.core.plan import ITEM_BYTES
from tuner.kernels.steps.operations import OPERATIONS
from tuner.kernels.steps.view import View


def _apply(operation: str, node: OnnxNode) -> Value:
    return node.graph.apply(operation, *node.inputs)


def _of_all(operation: str, node: OnnxNode) -> Value:
    return reduce(partial(node.graph.apply, operation), node.inputs)


def _clip(node: OnnxNode) -> Value:
    low, high = (
        node.attribute(name) if node.opset < 11 else node.optional(number)
        for number, name in ((1, "min"), (2, "max"))
    )
    return formulas.clip(node.graph, node.x, low, high)


def _cast(node: OnnxNode) -> Value:
    element = helper.tensor_dtype_to_np_dtype(node.attribute("to")).name
    if element not in ITEM_BYTES:
        raise InputError(
            f"a cast to {TensorProto.DataType.Name(node.attribute('to')).lower()} is not supported"
        )
    return node.graph.cast(node.x, element)


def _cast_like(node: OnnxNode) -> Value:
    like = node.input(1)
    element = like.storage.element if isinstance(like, View) else like.dtype.name
    if element not in ITEM_BYTES:
        raise InputError(f"a cast to {element} is not supported")
    return node.graph.cast(node.x, element)


def _is_inf(node: OnnxNode) -> Value:
    """Nothing is equal to NaN, which stands for an infinity that is not looked for."""
    ends = (("detect_negative", -math.inf), ("detect_positive", math.inf))
    wanted = (end if node.attribute(name, 1) else math.nan for name, end in ends)
    return node.graph.apply("or", *(node.graph.apply("equal", node.x, end) for end in wanted))


def _bit_shift(node: OnnxNode) -> Value:
    if not node.attribute("direction"):
        raise InputError("it lacks its direction")
    return _apply(f"shift_{node.choice('direction', 'LEFT', 'RIGHT').lower()}", node)


def _selu(node: OnnxNode) -> Value:
    y = formulas.elu(node.graph, node.x, node.attribute("alpha", 1.6732632423543772))
    return node.graph.apply("mul", y, node.attribute("gamma", 1.0507009873554805))


def _celu(node: OnnxNode) -> Value:
    alpha = node.attribute("alpha", 1.0)
    return formulas.elu(node.graph, node.x, alpha, width=alpha)


def _softplus(node: OnnxNode) -> Value:
    """No exponent is positive, so none overflows."""
    apply = node.graph.apply
    rest = apply("log1p", apply("exp", apply("neg", apply("abs", node.x))))
    return apply("add", apply("max", node.x, 0.0), rest)


def _softsign(node: OnnxNode) -> Value:
    return node.graph.apply("div", node.x, node.graph.apply("add", _apply("abs", node), 1.0))


def _shrink(node: OnnxNode) -> Value:
    apply, x, bias, limit = (
        node.graph.apply,
        node.x,
        node.attribute("bias", 0.0),
        node.attribute("lambd", 0.5),
    )
    if as_view(x).type != "float":
        raise InputError("it is supported only for floats")
    above = apply("where", apply("greater", x, limit), apply("sub", x, bias), 0.0)
    return apply("where", apply("less", x, -limit), apply("add", x, bias), above)


def _thresholded_relu(node: OnnxNode) -> Value:
    above = node.graph.apply("greater", node.x, node.attribute("alpha", 1.0))
    return node.graph.apply("where", above, node.x, 0.0)


def _gelu(node: OnnxNode) -> Value:
    return formulas.gelu(node.graph, node.x, approximate=node.choice("approximate", "none", "tanh") == "tanh")


def _swish(node: OnnxNode) -> Value:
    return formulas.swish(node.graph, node.x, node.attribute("alpha", 1.0))


OPERATORS: Operators = {
    **{one.onnx: partial(_apply, name) for name, one in OPERATIONS.items() if one.onnx},
    "Sum": partial(_of_all, "add"),
    "Max": partial(_of_all, "max"),
    "Min": partial(_of_all, "min"),
    "Mean": lambda node: node.graph.apply("mul", _of_all("add", node), 1 / len(node.inputs)),
    "Div": lambda node: formulas.divide(node.graph, *node.inputs),
    "Reciprocal": lambda node: node.graph.apply("div", 1.0, node.x),
    "Mod": lambda node: _apply("fmod" if node.attribute("fmod") else "mod", node),
    "Pow": lambda node: formulas.power(node.graph, *node.inputs),
    "BitShift": _bit_shift,
    "IsInf": _is_inf,
    "Cast": _cast,
    "CastLike": _cast_like,
    "Relu": lambda node: node.graph.apply("max", node.x, 0.0),
    "Clip": _clip,
    "LeakyRelu": lambda node: node.graph.apply("prelu", node.x, node.attribute("alpha", 0.01)),
    "ThresholdedRelu": _thresholded_relu,
    "Shrink": _shrink,
    "HardSigmoid": lambda node: formulas.hard_sigmoid(
        node.graph, node.x, node.attribute("alpha", 0.2), node.attribute("beta", 0.5)
    ),
    "HardSwish": lambda node: formulas.hard_swish(node.graph, node.x),
    "Elu": lambda node: formulas.elu(node.graph, node.x, node.attribute("alpha", 1.0)),
    "Selu": _selu,
    "Celu": _celu,
    "Softplus": _softplus,
    "Softsign": _softsign,
    "Mish": lambda node: node.graph.apply("mul", node.x, node.graph.apply("tanh", _softplus(node))),
    "Gelu": _gelu,
    "GeGLU": lambda node: node.graph.apply("mul", _gelu(node), node.input(1)),
    "Swish": _swish,
    "SwiGLU": lambda node: node.graph.apply("mul", _swish(node), node.input(1)),
}
