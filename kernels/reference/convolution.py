"""The reference answer: convolution by its definition in float64, which is exact for 8-bit layers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.operands import Array, Operands, Quantisation, fixed_point


class Box(NamedTuple):
    """Pixels of a tensor, with all their channels."""

    images: range
    rows: range
    columns: range

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.images), len(self.rows), len(self.columns)


class Reference:
    """Computes any box of a layer's output. `read` gives a box of the input. Both are in NHWC order."""

    def __init__(self, layer: Layer, operands: Operands, read: Callable[[Box], Array]) -> None:
        self._layer, self._operands, self._read = layer, operands, read
        scales = operands.quantisation
        self._input_zero = scales.input_zero_point if scales else 0
        weights = operands.weights.astype(np.float64) - (scales.weight_zero_point if scales else 0)
        weights = weights.reshape(
            layer.groups, layer.group_out_channels, layer.group_in_channels, *layer.kernel
        )
        # Each kernel row is one matrix product. The taps along it go to the side with fewer channels.
        self._taps_last = layer.group_out_channels < layer.group_in_channels and layer.stride[1] == 1
        order, depth = ((3, 0, 2, 4, 1), 1) if self._taps_last else ((3, 0, 4, 2, 1), layer.kernel[1])
        self._weights = weights.transpose(order).reshape(
            layer.kernel[0], layer.groups, depth * layer.group_in_channels, -1
        )

    def __call__(self, box: Box) -> Array:
        sums = self._sums(box)
        operands = self._operands
        if operands.bias is not None:
            sums += operands.bias
        if operands.quantisation:
            return self._requantise(sums.astype(np.int64), operands.quantisation)
        if operands.slopes is not None:
            return np.where(sums < 0, sums * operands.slopes, sums)
        if self._layer.activation:
            return np.clip(sums, 0, 6 if self._layer.activation == "relu6" else None)
        return sums

    def _sums(self, box: Box) -> Array:
        layer, padded = self._layer, self._padded(box)
        (images, rows, columns), groups = box.shape, layer.groups
        (step_y, step_x), (dilation_y, dilation_x) = layer.stride, layer.dilation
        sums = np.zeros((groups, images, rows, columns, layer.group_out_channels))
        for ky, weights in enumerate(self._weights):
            lines = padded[:, :, ky * dilation_y :: step_y][:, :, :rows]
            if self._taps_last:
                products = lines.reshape(groups, -1, lines.shape[-1]) @ weights
                products = products.reshape(*lines.shape[:4], layer.kernel[1], -1)
                for kx in range(layer.kernel[1]):
                    sums += products[:, :, :, kx * dilation_x : kx * dilation_x + columns, kx]
            else:
                windows = sliding_window_view(lines, layer.span[1], axis=3)[
                    :, :, :, ::step_x, :, ::dilation_x
                ]
                matrix = windows.swapaxes(4, 5).reshape(groups, images * rows * columns, -1)
                sums += (matrix @ weights).reshape(sums.shape)
        return np.moveaxis(sums, 0, 3).reshape(*box.shape, layer.out_channels)

    def _padded(self, box: Box) -> Array:
        """Returns the input under the box, padding included, as (group, image, row, column, channel)."""
        layer = self._layer
        wanted, present = [], []
        for outputs, size, step, pad, span in zip(
            box[1:], (layer.height, layer.width), layer.stride, layer.padding[::2], layer.span, strict=True
        ):
            start, stop = outputs[0] * step - pad, outputs[-1] * step - pad + span
            wanted.append(range(start, stop))
            present.append(range(max(start, 0), min(stop, size)))
        padded = np.zeros((layer.groups, len(box.images), *map(len, wanted), layer.group_in_channels))
        if all(present):
            values = self._read(Box(box.images, *present))
            y, x = (slice(p.start - w.start, p.stop - w.start) for p, w in zip(present, wanted, strict=True))
            padded[:, :, y, x] = np.moveaxis(values.reshape(*values.shape[:3], layer.groups, -1), 3, 0)
            if self._input_zero:
                padded[:, :, y, x] -= self._input_zero
        return padded

    def _requantise(self, sums: Array, scales: Quantisation) -> Array:
        multipliers = scales.multipliers(self._layer.out_channels)
        scaled = rescale(sums, multipliers)
        if self._operands.slopes is not None:
            scaled = np.where(sums < 0, rescale(sums, multipliers * self._operands.slopes), scaled)
        clamped: Array = np.clip(scaled + scales.output_zero_point, *scales.output_range(self._layer))
        return clamped


def rescale(sums: Array, multipliers: Array) -> Array:
    """Multiplies in fixed point as Arm Compute Library does, which rounds twice."""
    fraction, exponent = fixed_point(multipliers)
    product = np.clip(sums << np.maximum(exponent, 0), 1 - 2**31, 2**31 - 1) * fraction
    nudged = product + np.where(product >= 0, 2**30, 1 - 2**30)
    divisor = 1 << np.maximum(-exponent, 0)
    rounded: Array = np.sign(nudged) * ((np.abs(nudged) // 2**31 + divisor // 2) // divisor)
    return rounded
