"""Pooling, resizing and pixel shuffles."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tuner.compiler.graph.builder import Graph, Value, as_view
from tuner.compiler.graph.window import Window
from tuner.errors import InputError
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.view import View


class Taps(NamedTuple):
    """Each output along one axis is made of these inputs. Both fields are (outputs, taps)."""

    inputs: Array
    weights: Array


def max_pool(graph: Graph, x: Value, kernel: Sequence[int], window: Window) -> View:
    if found := graph.on_integers(lambda whole: max_pool(graph, whole, kernel, window), x):
        return found
    patches = _patches(graph, x, kernel, window, -math.inf)
    return graph.reduce("max", range(3, patches.ndim, 2), patches)


def average_pool(
    graph: Graph, x: Value, kernel: Sequence[int], window: Window, counted: Sequence[tuple[int, int]]
) -> View:
    sums, counts = window_sums(graph, x, kernel, window, counted)
    return graph.apply("mul", sums, 1 / counts)


def window_sums(
    graph: Graph, x: Value, kernel: Sequence[int], window: Window, counted: Sequence[tuple[int, int]]
) -> tuple[View, Array]:
    """Also counts the values of each window. `counted` is the part of the padding that counts among them."""
    patches = _patches(graph, x, kernel, window, 0.0)
    counts = []
    for axis, size in enumerate(x.shape[2:]):
        starts = np.arange(patches.shape[2 + 2 * axis]) * window.stride[axis] - window.padding[axis][0]
        ends = np.array([[-counted[axis][0]], [size + counted[axis][1]]])
        first, last = np.clip(-((starts - ends) // window.dilation[axis]), 0, kernel[axis])
        inside = last - first
        counts.append(inside[:1] if np.ptp(inside) == 0 else inside)
    return graph.reduce("add", range(3, patches.ndim, 2), patches), np.maximum(
        reduce(np.multiply.outer, counts), 1
    )


def _patches(graph: Graph, x: Value, kernel: Sequence[int], window: Window, fill: float) -> View:
    window, kept = window.trimmed(x.shape[2:], kernel)
    return window.slide(graph, x, [taps.stop - taps.start for taps in kept], fill)


def resize(graph: Graph, x: Value, axes: Mapping[int, Taps]) -> Value:
    view, repeats = as_view(x), {}
    weights: list[Array] = []
    summed: list[int] = []
    for axis, (inputs, shares) in sorted(axes.items(), reverse=True):
        used = shares.any(axis=0)
        inputs, shares, size = inputs[:, used], shares[:, used], x.shape[axis]
        if inputs.shape[1] > 1:
            after = view.ndim - axis - 1
            view = graph.take(view, axis, inputs)
            weights.append(shares.reshape(*shares.shape, *[1] * after))
            summed.append(-after - 1)
        elif np.array_equal(inputs[:, 0], np.arange(size).repeat(len(inputs) // size)):
            repeats[axis] = len(inputs) // size
        else:
            view = graph.take(view, axis, inputs[:, 0])
    if summed:
        view = graph.reduce("add", summed, view, *weights)
    shape = [size * repeats.get(axis, 1) for axis, size in enumerate(view.shape)]
    for axis, count in repeats.items():  # from the last axis on
        view = view.walked(axis, 0, (view.shape[axis], 1), (count, 0))
    return graph.reshape(view, shape)


def nearest(places: Array, size: int) -> Taps:
    """`places` are whole numbers."""
    return Taps(np.clip(places, 0, size - 1).astype(np.int64)[:, None], np.ones((len(places), 1)))


def interpolated(
    places: Array, size: int, *, cubic: float | None = None, widen: float = 1.0, inside_only: bool = False
) -> Taps:
    """It is linear, or cubic with that coefficient. A filter `widen` times as wide averages too."""
    reach = math.ceil((1 if cubic is None else 2) * widen)
    inputs = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    away = np.abs(inputs - places[:, None].astype(np.float64)) / widen
    weights = np.maximum(1 - away, 0)
    if cubic is not None:
        near, far = ((cubic + 2) * away - cubic - 3) * away**2 + 1, cubic * (away - 1) * (away - 2) ** 2
        weights = np.where(away < 1, near, np.where(away < 2, far, 0))
    if inside_only:
        weights *= (inputs >= 0) & (inputs < size)
    return Taps(np.clip(inputs, 0, size - 1), weights / weights.sum(axis=1, keepdims=True))


def depth_to_space(graph: Graph, x: Value, block: int, *, channels_first: bool) -> Value:
    """With `channels_first`, the pixels of one output channel are neighbouring input channels."""
    batch, channels, height, width = x.shape
    depth = channels // block**2
    if channels_first:
        x = graph.reshape(x, (batch, depth, block, block, height, width)).transpose((0, 1, 4, 2, 5, 3))
    else:
        x = graph.reshape(x, (batch, block, block, depth, height, width)).transpose((0, 3, 4, 1, 5, 2))
    return graph.reshape(x, (batch, depth, height * block, width * block))


def space_to_depth(graph: Graph, x: Value, block: int, *, channels_first: bool) -> Value:
    """Undoes `depth_to_space`."""
    batch, channels, height, width = x.shape
    if block < 1 or height % block or width % block:
        raise InputError(f"an image of {height}x{width} cannot be cut into blocks of {block}")
    x = graph.reshape(x, (batch, channels, height // block, block, width // block, block))
    x = x.transpose((0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4))
    return graph.reshape(x, (batch, -1, height // block, width // block))
