"""Seeded random values for a layer, and the boxes in which its output is checked.

Memory stays small whatever the layer's size: each row of the input is a stretch of one pool of random
values, starting at its own random place, and outputs are handled box by box.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.operands import Array, Operands, Quantisation
from tuner.kernels.core.plan import Buffer
from tuner.kernels.core.tensor import ELEMENTS, LayerTensors
from tuner.kernels.reference.convolution import Box, Reference

STRIP_ELEMENTS = 2**20


class RandomOperands:
    def __init__(self, layer: Layer, seed: int) -> None:
        self.layer, self.buffers = layer, LayerTensors.of(layer).buffers
        self._element = np.dtype(ELEMENTS[layer.dtype])
        # A handful of outputs can cancel or be clamped to nearly nothing, and relative error then means
        # nothing. Such values are drawn again.
        for attempt in range(20):
            self._draw(np.random.default_rng([seed, attempt]))
            if layer.quantised or math.prod(layer.output_shape) > 64:
                break
            if np.abs(self.reference(self._whole())).max() > 0.25:
                break

    def _draw(self, rng: np.random.Generator) -> None:
        layer, self._rng = self.layer, rng
        shape = layer.input_shape
        self._row = shape[3] if layer.layout == "nchw" else shape[2] * shape[3]
        total = math.prod(shape)
        self._pool = self._values(min(total, STRIP_ELEMENTS + self._row), 3**0.5)
        if self._pool.size == total:
            starts = np.arange(0, total, self._row)
        else:
            starts = rng.integers(0, STRIP_ELEMENTS, total // self._row, dtype=np.int32)
        self._starts = starts.reshape(shape[:3] if layer.layout == "nchw" else shape[:2])
        # Sums have a spread of 3 in floats, so that relu6 clamps some, and of 40 steps when quantised.
        reached = (
            min(layer.kernel[0], layer.height) * min(layer.kernel[1], layer.width) * layer.group_in_channels
        )
        weights = self._values(math.prod(layer.weight_shape), (27 / reached) ** 0.5).reshape(
            layer.weight_shape
        )
        channels = layer.out_channels
        slopes = rng.uniform(0.05, 0.5, channels).astype(np.float32)
        bias, scales = self._values(channels, 1.0), None
        if layer.quantised:
            spread = 74 * 74 * reached**0.5
            bias = rng.uniform(-spread, spread, channels).astype(np.int32)
            middle = 128 + int(np.iinfo(self._element).min)
            points = (middle + rng.choice([-3, -2, -1, 1, 2, 3], 3)).tolist()
            scales = Quantisation(
                input_scale=0.1,
                weight_scale=rng.uniform(20, 60, channels) / spread,
                output_scale=0.1,
                input_zero_point=points[0],
                weight_zero_point=points[1],
                output_zero_point=points[2],
            )
        sloped = layer.activation in ("leaky_relu", "prelu")
        self.operands = Operands(weights, bias if layer.bias else None, slopes if sloped else None, scales)
        self.reference = Reference(layer, self.operands, self._read)

    def _values(self, count: int, most: float) -> Array:
        if self.layer.quantised:
            return np.frombuffer(self._rng.bytes(count), self._element)
        values: Array = ((self._rng.random(count, np.float32) - 0.5) * (2 * most)).astype(
            self._element, copy=False
        )
        return values

    def _read(self, box: Box) -> Array:
        images, rows = (slice(axis.start, axis.stop) for axis in box[:2])
        if self.layer.layout == "nchw":
            starts = self._starts[images, :, rows] + box.columns.start
            planes: Array = sliding_window_view(self._pool, len(box.columns))[starts]
            return np.moveaxis(planes, 1, 3)
        channels = self.layer.in_channels
        starts = self._starts[images, rows] + box.columns.start * channels
        values: Array = sliding_window_view(self._pool, len(box.columns) * channels)[starts]
        return values.reshape(*box.shape, channels)

    def pieces(self, buffer: Buffer) -> Iterator[Array]:
        """Returns what fills one of the `buffers` other than the output."""
        if buffer.name == "input":
            return self.input_pieces()
        return iter(
            [self.operands.weights if buffer.name == "weights" else self.operands.epilogue(self.layer)]
        )

    def input_pieces(self) -> Iterator[Array]:
        """Returns the input in memory order."""
        starts, count = self._starts.ravel(), max(1, 4 * STRIP_ELEMENTS // self._row)
        for first in range(0, starts.size, count):
            yield sliding_window_view(self._pool, self._row)[starts[first : first + count]]

    def strips(self) -> list[Box]:
        """Boxes that cover the output once: whole images, whole rows of one, or parts of one row."""
        layer, whole = self.layer, self._whole()
        inputs = layer.in_channels * layer.stride[0] * layer.stride[1]
        per_pixel = max(inputs, layer.out_channels, layer.kernel[1] * min(inputs, layer.out_channels))
        pixels = max(1, STRIP_ELEMENTS // per_pixel)
        sizes = (pixels // (layer.out_height * layer.out_width), pixels // layer.out_width, pixels)
        parts = [
            [axis[start : start + max(size, 1)] for start in range(0, len(axis), max(size, 1))]
            for axis, size in zip(whole, sizes, strict=True)
        ]
        return [Box(*axes) for axes in itertools.product(*parts)]

    def sample(self) -> list[Box]:
        """Takes all of a small output, or else the corners, which touch every border, and two inner boxes."""
        layer, whole = self.layer, self._whole()
        if math.prod(layer.output_shape) <= STRIP_ELEMENTS // 8 and layer.operations <= 5e8:
            return self.strips()
        last, down, across = layer.batch - 1, max(0, layer.out_height - 4), max(0, layer.out_width - 16)
        places = [(0, 0, 0), (0, down, across), (last, 0, across), (last, down, 0), (last, down, across)]
        places += map(tuple, self._rng.integers(0, [last + 1, down + 1, across + 1], (2, 3)).tolist())
        return [
            Box(whole.images[n : n + 1], whole.rows[y : y + 4], whole.columns[x : x + 16])
            for n, y, x in dict.fromkeys(places)
        ]

    def _whole(self) -> Box:
        return Box(range(self.layer.batch), range(self.layer.out_height), range(self.layer.out_width))
