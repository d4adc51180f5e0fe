"""Operators that are short formulas of the graph's operations."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tuner.compiler.graph.builder import Graph, Operand, Value, along, as_view
from tuner.errors import InputError
from tuner.kernels.steps.view import View


class Normal(NamedTuple):
    y: View
    mean: Value | None
    factor: View  # one over the deviation


def axis_of(x: Value, axis: int) -> int:
    """Counts it from the front."""
    if not -x.ndim <= axis < x.ndim:
        raise InputError(f"its input has no axis {axis}")
    return axis % x.ndim


def clip(graph: Graph, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = x if low is None else graph.apply("max", x, low)
    return x if high is None else graph.apply("min", x, high)


def hard_sigmoid(graph: Graph, x: Value, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    return clip(graph, graph.apply("add", graph.apply("mul", x, slope), offset), 0.0, 1.0)


def hard_swish(graph: Graph, x: Value) -> View:
    return graph.apply("mul", x, hard_sigmoid(graph, x))


def elu(graph: Graph, x: Value, depth: float, width: float = 1.0) -> View:
    curve = graph.apply("expm1", x if width == 1 else graph.apply("mul", x, 1 / width))
    return graph.apply("where", graph.apply("less", x, 0.0), graph.apply("mul", curve, depth), x)


def swish(graph: Graph, x: Value, slope: float) -> View:
    return graph.apply("mul", x, graph.apply("sigmoid", x if slope == 1 else graph.apply("mul", x, slope)))


def gelu(graph: Graph, x: Value, *, approximate: bool) -> View:
    apply = graph.apply
    if approximate:
        cubic = apply("add", x, apply("mul", x, x, x, 0.044715))
        curve = apply("tanh", apply("mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = apply("erf", apply("mul", x, math.sqrt(0.5)))
    return apply("mul", x, apply("add", curve, 1.0), 0.5)


def divide(graph: Graph, x: Value, by: Value) -> View:
    """By a constant, it multiplies, unless the reciprocal is past the range of a float."""
    if not isinstance(by, View) and by.dtype.kind == "f":
        exact = np.asarray(by, np.float64)
        if ((np.abs(exact) > 1e-30) & (np.abs(exact) < 1e30)).all():
            return graph.apply("mul", x, 1 / exact)
    return graph.apply("div", x, by)


def power(graph: Graph, x: Value, exponent: Value) -> Value:
    """The result has the base's type. Squares and cubes are products, which take far less time than `pow`."""
    single = not isinstance(exponent, View) and exponent.size == 1 and exponent.ndim <= x.ndim
    if single and (count := np.asarray(exponent).item()) in (2, 3):
        return graph.apply("mul", *[x] * int(count))
    if as_view(x).type == "float":
        whole = isinstance(exponent, View) and exponent.type != "float"
        return graph.apply("pow", x, graph.cast(exponent, "float32") if whole else exponent)
    if exponent.type == "float" if isinstance(exponent, View) else (exponent % 1).any():
        raise InputError("a whole number can be raised only to an exponent that is known to be whole")
    return _whole_power(graph, as_view(x), graph.cast(exponent, "int64"))


def _whole_power(graph: Graph, x: View, exponent: View) -> View:
    """It squares for each of six bits. Beyond those only 0, 1 and -1 have a power, which parity decides."""
    apply = graph.apply
    parity = apply("add", apply("bit_and", exponent, 1), 62)
    bits = apply("where", apply("equal", apply("shift_right", exponent, 6), 0), exponent, parity)
    vanishes = apply("and", apply("less", exponent, 0), apply("unequal", apply("abs", x), 1))
    y = graph.cast(apply("not", vanishes), x.type)
    for bit in range(6):
        y = apply("mul", y, apply("where", graph.cast(apply("bit_and", bits, 1 << bit), "bool"), x, 1))
        x = apply("mul", x, x)
    return y


def reduce_keeping(graph: Graph, operation: str, x: Value, axes: Sequence[int]) -> Value:
    """Leaves the axes in place, with a size of 1."""
    axes = [axis_of(x, axis) for axis in axes]
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return graph.reshape(graph.reduce(operation, axes, x) if math.prod(shape) < x.size else x, shape)


def mean(graph: Graph, x: Value, axes: Sequence[int], *, keep: bool) -> Value:
    total = reduce_keeping(graph, "add", x, axes)
    whole = as_view(total).type != "float"
    means = graph.apply(
        *(("div", total, x.size // total.size) if whole else ("mul", total, total.size / x.size))
    )
    return means if keep else without_axes(graph, means, axes)


def softmax(graph: Graph, x: Value, axes: Sequence[int]) -> View:
    """The exponentials are computed twice, which costs less than storing them."""
    largest = reduce_keeping(graph, "max", x, axes)
    once, again = (graph.apply("exp", graph.apply("sub", x, largest)) for _ in range(2))
    y = graph.apply("div", again, reduce_keeping(graph, "add", once, axes))
    if len(axes) == 1:
        order = np.argsort(np.arange(x.ndim) == range(x.ndim)[axes[0]], kind="stable").tolist()
        graph.softmaxes[y.storage] = as_view(x).transpose(order), y.transpose(order)
    return y


def log_softmax(graph: Graph, x: Value, axes: Sequence[int]) -> View:
    largest = reduce_keeping(graph, "max", x, axes)
    once, again = (graph.apply("sub", x, largest) for _ in range(2))
    return graph.apply(
        "sub", again, graph.apply("log", reduce_keeping(graph, "add", graph.apply("exp", once), axes))
    )


def normalise(graph: Graph, x: Value, axes: Sequence[int], epsilon: float, *, centred: bool = True) -> Normal:
    """Divides by the deviation over these axes, after subtracting their mean if it is to be `centred`.

    The mean is subtracted twice, which costs less than storing the differences.
    """
    middle = mean(graph, x, axes, keep=True) if centred else None
    once, again = (x if middle is None else graph.apply("sub", x, middle) for _ in range(2))
    variance = mean(graph, graph.apply("mul", once, once), axes, keep=True)
    factor = graph.apply("div", 1.0, graph.apply("sqrt", graph.apply("add", variance, epsilon)))
    return Normal(graph.apply("mul", again, factor), middle, factor)


def affine(graph: Graph, x: Value, scale: Value, bias: Value | None) -> View:
    y = graph.apply("mul", x, scale)
    return y if bias is None else graph.apply("add", y, bias)


def pad_with_itself(graph: Graph, x: Value, widths: Sequence[tuple[int, int]], mode: str) -> Value:
    """Pads in one of NumPy's modes that repeat the tensor's own values."""
    x = graph.pad(x, [(min(before, 0), min(after, 0)) for before, after in widths])
    for axis, (before, after) in enumerate(widths):
        if max(before, after) > 0:
            inputs = np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), mode)  # type: ignore[call-overload]
            x = graph.take(as_view(x), axis, inputs)
    return x


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise InputError(f"an axis of {x.shape[axis]} cannot be split into parts of {list(sizes)}")
    return [
        along(x, axis, slice(end - size, end)) for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]


def squeeze(graph: Graph, x: Value, axes: Sequence[int]) -> Value:
    """With no axes, it drops all those of size 1."""
    return graph.reshape(x, np.broadcast_to(False, x.shape).squeeze(tuple(axes) or None).shape)


def without_axes(graph: Graph, x: Value, axes: Sequence[int]) -> Value:
    return squeeze(graph, x, list({axis_of(x, axis) for axis in axes})) if axes else x


def unsqueeze(graph: Graph, x: Value, axes: int | Sequence[int]) -> Value:
    return graph.reshape(x, np.expand_dims(np.broadcast_to(False, x.shape), axes).shape)
