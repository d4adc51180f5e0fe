"""Strided views of buffers. Kernels see layouts and row pitches only as these strides."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tuner.errors import InputError
from tuner.kernels.core.epilogue import Epilogue, layer_defines
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Buffer, Role
from tuner.kernels.core.source import C_TYPES, HEADER_WORDS

ELEMENTS = {"f32": "float32", "f16": "float16", "qasymm8": "uint8", "qasymm8_signed": "int8"}


class Axes(NamedTuple):
    """Each axis has a size or a stride here. `channel` counts within one group."""

    batch: int
    y: int
    x: int
    group: int
    channel: int


class ChannelSlice(NamedTuple):
    """An NHWC layer's input starts at the channel `first` of a tensor that has `total` channels."""

    first: int
    total: int


@dataclass(frozen=True)
class Tensor:
    buffer: Buffer
    size: Axes
    stride: Axes  # in elements
    planar: bool  # pixels, not channels, are neighbours in memory
    start: int = 0  # of its first element, at which any vector of its channels is aligned

    @property
    def pixels(self) -> int:
        return self.size.batch * self.size.y * self.size.x

    def channel_width(self, most: int) -> int:
        """Returns the widest aligned vector of channels that divides `most`."""
        if self.planar:
            return 1
        return aligned_width(most, self.size.channel, *self._strides("batch", "y", "x", "group"))

    def row_width(self, most: int) -> int:
        """Returns the widest aligned vector of pixels within one row."""
        if not self.planar:
            return 1
        return aligned_width(most, self.size.x, *self._strides("batch", "y", "group", "channel"))

    def pixel_width(self, most: int) -> int:
        """Returns the same where a vector may run on into the next row."""
        if not self.planar or self.stride.y != self.size.x:
            return self.row_width(most)
        return aligned_width(most, self.size.y * self.size.x, *self._strides("batch", "group", "channel"))

    def within(self, channels: ChannelSlice) -> "Tensor":
        """Returns this dense NHWC tensor as a slice of a wider one."""
        (batch, height, width, _, _), total = self.size, channels.total
        stride = self.stride._replace(batch=height * width * total, y=width * total, x=total)
        buffer = replace(self.buffer, shape=(batch, height, width, total))
        return replace(self, buffer=buffer, stride=stride, start=channels.first)

    def defines(self, prefix: str) -> dict[str, int | str]:
        values: dict[str, int | str] = {f"{prefix}_TYPE": C_TYPES[self.buffer.element]}
        values[f"{prefix}_START"] = self.start
        for axis, size, stride in zip("NHWGC", self.size, self.stride, strict=True):
            values[f"{prefix}_{axis}"] = size
            values[f"{prefix}_STRIDE_{axis}"] = stride
        return values

    def _strides(self, *axes: str) -> list[int]:
        return [getattr(self.stride, axis) for axis in axes if getattr(self.size, axis) > 1]


@dataclass(frozen=True)
class LayerTensors:
    """A method is given the layer, the tensors that it reads and writes, and its epilogue."""

    layer: Layer
    input: Tensor
    output: Tensor
    epilogue: Epilogue = field(compare=False)
    centred: bool = False  # its weights are int8 and have no zero point, whatever the layer's type

    @classmethod
    def of(
        cls, layer: Layer, input_pitch: int | None = None, output_pitch: int | None = None
    ) -> "LayerTensors":
        """A pitch is the elements from the start of one row of pixels to the next."""
        source = Axes(layer.batch, layer.height, layer.width, layer.groups, layer.group_in_channels)
        result = Axes(layer.batch, layer.out_height, layer.out_width, layer.groups, layer.group_out_channels)
        return cls(
            layer,
            _image("input", layer, source, input_pitch),
            _image("output", layer, result, output_pitch),
            Epilogue(layer_defines(layer)),
        )

    @property
    def element(self) -> str:
        return ELEMENTS[self.layer.dtype]

    @property
    def weight_element(self) -> str:
        return "int8" if self.centred else self.element

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """Lists what every plan of this layer shares with its caller."""
        layer = self.layer
        channels = layer.out_channels
        epilogue = (
            ((HEADER_WORDS + 5 * channels,), "int32") if layer.quantised else ((2, channels), "float32")
        )
        return (
            self.input.buffer,
            self.output.buffer,
            Buffer("weights", "given", layer.weight_shape, self.weight_element),
            Buffer("epilogue", "given", *epilogue),
        )

    def window_defines(self) -> dict[str, int]:
        layer = self.layer
        values: dict[str, int] = {"PADDED": any(layer.padding)}
        pairs = {
            "KERNEL": layer.kernel,
            "STEP": layer.stride,
            "DILATION": layer.dilation,
            "PAD": layer.padding[::2],
        }
        for name, (y, x) in pairs.items():
            values |= {f"{name}_Y": y, f"{name}_X": x}
        return values


def matrices(name: str, element: str, count: int, rows: int, columns: int, *, planar: bool) -> Tensor:
    """`count` dense matrices in workspace, seen as the groups of an image one pixel high."""
    shape = (count, columns, rows) if planar else (count, rows, columns)
    row, column = (1, rows) if planar else (columns, 1)
    stride = Axes(0, 0, row, rows * columns, column)
    return Tensor(Buffer(name, "workspace", shape, element), Axes(1, 1, rows, count, columns), stride, planar)


def aligned_width(*numbers: int) -> int:
    """Returns the widest OpenCL vector that divides all of `numbers`."""
    return math.gcd(16, *numbers)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def _image(role: Role, layer: Layer, size: Axes, pitch: int | None) -> Tensor:
    channels = size.group * size.channel
    planar = layer.layout == "nchw"
    row = size.x if planar else size.x * channels
    if pitch is not None and pitch < row:
        raise InputError(f"the {role} pitch of {pitch} elements is less than a row of {row}")
    pitch = pitch or row
    plane = size.y * pitch
    if planar:
        stride = Axes(channels * plane, pitch, 1, size.channel * plane, plane)
        shape: tuple[int, ...] = (size.batch, channels, size.y, size.x)
    else:
        stride = Axes(plane, pitch, channels, size.channel, 1)
        shape = (size.batch, size.y, size.x, channels)
    if pitch > row:  # the last row needs no gap after it
        shape = (size.batch * stride.batch - pitch + row,)
    return Tensor(Buffer(role, role, shape, ELEMENTS[layer.dtype]), size, stride, planar)
