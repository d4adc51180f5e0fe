"""The operators that converters compute sizes with, for operands whose values are known."""

from collections.abc import Callable, Sequence

import numpy as np

from tuner.compiler.readers.tflite.flatbuffer import FlatOperator
from tuner.kernels.core.operands import Array

ARITHMETIC: dict[str, Callable[..., Array]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,  # towards zero
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "NEG": np.negative,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.round,
    "CAST": np.asarray,
}


def folded(operator: FlatOperator, inputs: Sequence[Array]) -> list[Array] | None:
    """Returns None for any other operator. Those that only move data take constants as they are."""
    kind, options = operator.kind, operator.options
    if getattr(options, "FusedActivationFunction", int)():
        return None
    if kind in ARITHMETIC:
        return [ARITHMETIC[kind](*inputs)]
    if kind in ("PACK", "CONCATENATION"):
        return [(np.stack if kind == "PACK" else np.concatenate)(inputs, options.Axis())]
    if kind == "UNPACK":
        return list(np.moveaxis(inputs[0], options.Axis(), 0))
    if kind == "GATHER" and not options.BatchDims():
        return [np.take(inputs[0], inputs[1], options.Axis())]
    return None
