"""The element-wise operations. A line here is all that a new one needs."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tuner.kernels.core.operands import Array


class Operation(NamedTuple):
    """The kernels compute `c` on vectors of floats, and are checked against `numpy`.

    A NaN in an operand that matters must stay a NaN, since that is how an overflow reaches the output.
    """

    c: str  # OpenCL C, in which {0} and {1} are the operands
    numpy: Callable[..., Array]
    onnx: str = ""  # the operator that means exactly this, if there is one
    tflite: str = ""
    positive: bool = False  # it is checked on positive operands only

    @property
    def operands(self) -> int:
        return sum(f"{{{number}}}" in self.c for number in range(3))


OPERATIONS = {
    "add": Operation("{0} + {1}", np.add, "Add", "ADD"),
    "sub": Operation("{0} - {1}", np.subtract, "Sub", "SUB"),
    "mul": Operation("{0} * {1}", np.multiply, "Mul", "MUL"),
    # This is a product in which a weight of zero hides even a NaN.
    "weigh": Operation("{1} == 0.0f ? {1} : {0} * {1}", lambda x, weight: np.where(weight, x * weight, 0)),
    "div": Operation("{0} / {1}", np.divide),
    "pow": Operation("pow({0}, {1})", np.power, positive=True),
    "max": Operation("({0} < {1}) | ({1} != {1}) ? {1} : {0}", np.maximum, tflite="MAXIMUM"),
    "min": Operation("({0} > {1}) | ({1} != {1}) ? {1} : {0}", np.minimum, tflite="MINIMUM"),
    "prelu": Operation(
        "{0} < 0.0f ? {0} * {1} : {0}", lambda x, by: np.where(x < 0, x * by, x), "PRelu", "PRELU"
    ),
    "sqrt": Operation("sqrt({0})", np.sqrt, "Sqrt", "SQRT", positive=True),
    "exp": Operation("exp({0})", np.exp),
    "erf": Operation("erf({0})", np.vectorize(math.erf), "Erf"),
    "tanh": Operation("tanh({0})", np.tanh, "Tanh", "TANH"),
    "sigmoid": Operation("1.0f / (1.0f + exp(-{0}))", lambda x: 1 / (1 + np.exp(-x)), "Sigmoid", "LOGISTIC"),
}
