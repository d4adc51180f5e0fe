"""Quantising and dequantising, which are formulas, and the products that run on the integers between them."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tuner.compiler.graph.builder import Graph, Value, along, as_view, held
from tuner.compiler.graph.integers import UNSIGNED, Integers, values_of
from tuner.compiler.graph.products import matrix_product
from tuner.errors import InputError
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.operations import BYTE_TYPES, WHOLE_TYPES
from tuner.kernels.steps.view import View

_NIBBLES = ("int4", "uint4")


class Multiplication(NamedTuple):
    """Describes a convolution or a matrix product, apart from its two operands."""

    run: Callable[..., Value]  # takes those, and may take `zero_points`
    axis: int  # of the weights, along which the output channels lie
    after: int = 0  # how many axes the result has after its channels
    groups: int = 1

    def is_by_channel(self, values: Array, weights: Value) -> bool:
        """Says whether values that go with the weights vary along no other axis."""
        shape = (1,) * (weights.ndim - values.ndim) + values.shape
        return values.size == 1 or (weights.ndim > 1 and shape[self.axis] == values.size)

    def by_channel(self, values: Array, result: Value) -> Array:
        """Lays such values along the result's channels. The groups of a transposed convolution share them."""
        if values.size == 1:
            return values.reshape(())
        return np.resize(values, result.shape[-1 - self.after]).reshape(-1, *[1] * self.after)


def element_of(x: Value) -> str:
    return x.type if isinstance(x, View) else str(x.dtype.name)


def signed(graph: Graph, x: Value) -> Value:
    """Returns the int8 values that stand for uint8 ones. Any others stay as they are."""
    if element_of(x) != "uint8":
        return x
    if not isinstance(x, View):
        return np.asarray((x ^ UNSIGNED).view(np.int8))
    if own := graph.integers(x):
        return own.whole
    return graph.once(("signed", x), lambda: graph.cast(graph.apply("bit_xor", x, UNSIGNED), "int8"))


def as_stated(graph: Graph, whole: View, element: str) -> View:
    """Undoes `signed`."""
    return graph.of_integers(Integers(whole, None, np.array(-UNSIGNED))) if element == "uint8" else whole


def quantise(graph: Graph, x: Value, scale: Value, zero: Value, *, away: bool = False) -> View:
    """The result has the zero point's type. Halves go to the even neighbour, or else `away` from zero."""
    if (element := element_of(zero)) not in WHOLE_TYPES:
        raise InputError(f"quantising to {element} is not supported")
    zero, own = _as_floats(graph, signed(graph, zero)), graph.integers(x)
    known = not isinstance(scale, View) and not isinstance(zero, View) and element in BYTE_TYPES
    if own and known and own.is_like(Integers(own.whole, np.asarray(scale), np.asarray(zero))):
        return as_stated(graph, own.whole, element)
    scaled = graph.apply("div", x, held(scale))
    scaled = graph.apply("round_away", scaled) if away else scaled
    if element in BYTE_TYPES:
        return as_stated(graph, graph.apply("quantise", scaled, held(zero)), element)
    return graph.cast(graph.apply("add", graph.apply("round", scaled), held(zero)), element)


def dequantise(graph: Graph, x: Value, scale: Value, zero: Value, element: str = "float32") -> Value:
    """Constants of 8 and 4 bits stay so on the device, unless they are only a row of values."""
    kind, zero = element_of(x), _as_floats(graph, signed(graph, zero))
    x = signed(graph, x)
    if isinstance(scale, View) or isinstance(zero, View):
        return graph.scaled(as_view(x), scale, zero, element)
    zero = zero.ravel()[:1].reshape(()) if np.ptp(zero) == 0 else zero
    if not isinstance(x, View):
        if max(x.shape, default=1) == x.size or kind not in (*BYTE_TYPES, *_NIBBLES):
            return np.asarray(((x.astype(np.float32) - zero) * scale).astype(element))
        if kind in _NIBBLES:
            return from_nibbles(graph, x.astype(np.int8), scale, zero, element)
    if (x := as_view(x)).type == "int8" and (scale > 0).all():
        scale = scale.reshape(()) if scale.size == 1 else scale
        return graph.of_integers(Integers(x, scale.astype(np.float32), zero), element)
    return graph.scaled(x, scale, zero, element)


def _as_floats(graph: Graph, x: Value) -> Value:
    return graph.cast(x, "float32") if isinstance(x, View) else x.astype(np.float32)


def from_nibbles(graph: Graph, x: Array, scale: Array, zero: Array, element: str = "float32") -> Value:
    """Dequantises values of 4 bits.

    The two halves of an axis share bytes, so that neighbours stay neighbours.
    """
    lift = 8 * bool(x.min() < 0)
    raised, zero = (x + lift).astype(np.uint8), zero.astype(np.float32) + lift
    if (axis := next((at for at, size in enumerate(x.shape) if size % 2 == 0), None)) is None:
        return graph.scaled(as_view(raised), scale, zero, element)

    def halved(values: Array) -> Array:
        shape = (1,) * (x.ndim - values.ndim) + values.shape
        return values.reshape(*shape[:axis], min(shape[axis], 2), -1, *shape[axis + 1 :])

    low, high = np.split(halved(raised), 2, axis)
    shifts = np.array([0, 4], np.uint8).reshape(2, *[1] * (x.ndim - axis))
    whole = graph.apply("bit_and", graph.apply("shift_right", as_view(low | high << 4), shifts), 15)
    return graph.reshape(graph.scaled(whole, halved(scale), halved(zero), element), x.shape)


def in_blocks(
    graph: Graph, apply: Callable[..., Value], x: Value, axis: int, size: int, *each: Value
) -> Value:
    """Calls `apply` with a scale and a zero point for `each` block of this size along the axis."""
    length, blocks = x.shape[axis], math.ceil(x.shape[axis] / size)

    def cut(one: Value, within: int) -> Value:
        return graph.reshape(one, (*one.shape[:axis], blocks, within, *one.shape[axis + 1 :]))

    padded = graph.pad(x, [(0, 0)] * axis + [(0, blocks * size - length)] + [(0, 0)] * (x.ndim - axis - 1))
    y = apply(cut(padded, size), *(cut(one, 1) if one.ndim else one for one in each))
    return along(graph.reshape(y, padded.shape), axis, slice(length))


def multiply(graph: Graph, how: Multiplication, x: Value, weights: Value) -> Value:
    """Multiplies two tensors of floats, or the integers behind them where that gives the same sums."""
    left, right = graph.integers(x), graph.integers(weights)
    if not right or right.scale is None:
        graph.in_floats[graph.node] = "its weights do not have 8 bits"
        return how.run(x, weights)
    whole = _known(right.whole)
    if not how.is_by_channel(right.scale, weights) or not how.is_by_channel(right.zero, weights):
        graph.in_floats[graph.node] = "the scales of its weights vary along the sum"
        return how.run(x, weights)
    if left and left.uniform and left.scale is not None:
        sums = exact_sums(graph, how, left.whole, left.zero, whole, right.zero)
        return scaled_sums(graph, sums, how.by_channel(left.scale * right.scale, sums))
    graph.in_floats[graph.node] = (
        "its input has more than one scale" if left else "its input is not quantised"
    )
    if isinstance(whole, View) or right.zero.any() or (weights.ndim != 2 and not 0 < how.after < 3):
        return how.run(x, weights)
    sums = how.run(x, whole)
    return scaled_sums(graph, sums, how.by_channel(right.scale, sums))


def multiply_matrices(graph: Graph, a: Value, b: Value) -> Value:
    return multiply(graph, of_matrices(graph), a, b)


def of_matrices(graph: Graph) -> Multiplication:
    return Multiplication(partial(matrix_product, graph), -1)


def scaled_sums(graph: Graph, sums: Value, scale: Value) -> View:
    floats = sums if element_of(sums) == "float" else graph.cast(sums, "float32")
    return graph.apply("mul", floats, held(scale))


def exact_sums(
    graph: Graph, how: Multiplication, x: Value, x_zero: Value, weights: Value, weight_zero: Value
) -> Value:
    """Multiplies two 8-bit tensors less their zero points, as int32. A computed zero point pads with 0.

    A kernel takes one constant zero point for each. Most others can be taken off its sums afterwards.
    """
    x, x_zero, weights, weight_zero = (signed(graph, one) for one in (x, x_zero, weights, weight_zero))
    first, second = (
        None if isinstance(one, View) or np.ptp(one) else int(one.flat[0]) for one in (x_zero, weight_zero)
    )
    if first is not None and second is not None:
        return how.run(x, weights, zero_points=(first, second))
    usual = weights.ndim == 2 + how.after and (first is not None or x_zero.size == 1)
    if not usual or isinstance(weights, View) or isinstance(weight_zero, View):
        left, right = (
            graph.apply("sub", graph.cast(one, "int32"), graph.cast(zero, "int32"))
            for one, zero in ((x, x_zero), (weights, weight_zero))
        )
        return how.run(left, right)
    sums = how.run(x, weights, zero_points=(first or 0, second or 0))

    def less(sums: Value, factor: Value, by_channel: Array) -> View:
        return graph.apply(
            "sub", sums, graph.apply("mul", factor, held(how.by_channel(by_channel, sums), "int32"))
        )

    if second is None:  # each window's own sum, which all channels of a group share
        ones = np.ones_like(weights if how.groups > 1 else np.take(weights, [0], how.axis))
        sums = less(sums, how.run(x, ones, zero_points=(first or 0, 0)), weight_zero)
    if first is None:
        filters = np.moveaxis(weights.astype(np.int32) - weight_zero, how.axis, 0)
        sums = less(sums, graph.cast(x_zero, "int32"), filters.reshape(len(filters), -1).sum(axis=1))
    return sums


def _known(whole: View) -> Value:
    """Returns the values of a constant."""
    if whole.storage.values is None or not whole.plain:
        return whole
    return np.broadcast_to(values_of(whole), whole.shape)
