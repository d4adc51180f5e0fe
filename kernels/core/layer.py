"""A convolution layer: the shape, type and layout that results are keyed by."""

import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.errors import InputError

FLOAT_DTYPES = ("f32", "f16")
DTYPES = (*FLOAT_DTYPES, "qasymm8", "qasymm8_signed")
LAYOUTS = ("nhwc", "nchw")
ACTIVATIONS = ("relu", "relu6", "leaky_relu", "prelu")

MAX_SIZE = 2**24  # of any one number in a layer
MAX_ELEMENTS = 2**36  # of any one tensor

_ARRAY_TYPES = {"float32": "f32", "float16": "f16", "uint8": "qasymm8", "int8": "qasymm8_signed"}
_PADDINGS = ("valid", "same", "same_upper", "same_lower")
_SCALARS = ("batch", "height", "width", "in_channels", "out_channels", "groups")
_AXES = {
    "kernel": ("kernel_h", "kernel_w"),
    "stride": ("stride_h", "stride_w"),
    "padding": ("pad_top", "pad_bottom", "pad_left", "pad_right"),
    "dilation": ("dilation_h", "dilation_w"),
}
SHAPE_COLUMNS = (*_SCALARS[:-1], *(column for columns in _AXES.values() for column in columns), "groups")
COLUMNS = (*SHAPE_COLUMNS, "dtype", "layout", "bias", "activation")


@dataclass(frozen=True)
class Layer:
    """Pairs are (height, width); `padding` is (top, bottom, left, right); one number stands for all.

    `padding` may also be "same" or "valid", and `dtype` a NumPy type. Both are stored in the usual form.

    `name`, `count` (how often the layer occurs in its network) and `tiles` (Winograd output tiles, such
    as "4x4", that a sweep must each measure) are no part of a layer's identity.
    """

    height: int
    width: int
    in_channels: int
    out_channels: int
    kernel: tuple[int, int]
    batch: int = 1
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    dtype: str = "f32"
    layout: str = "nhwc"
    bias: bool = False
    activation: str | None = None
    name: str = field(default="", compare=False)
    count: int = field(default=1, compare=False)
    tiles: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        fields = self.__dict__
        for name in (*_SCALARS, "count"):
            fields[name] = _whole(name, fields[name], 1)
        for name in ("kernel", "stride", "dilation"):
            fields[name] = _per_axis(name, fields[name], 2)
        if isinstance(fields["padding"], str):
            fields["padding"] = self._named_padding(one_of("padding", self.padding, _PADDINGS))
        fields["padding"] = _per_axis("padding", self.padding, 4)
        fields["dtype"] = _dtype(self.dtype)
        fields["layout"] = one_of("layout", self.layout, LAYOUTS)
        if self.activation is not None:
            fields["activation"] = one_of("activation", self.activation, ACTIVATIONS)
        if not isinstance(self.bias, bool) and (hasattr(self.bias, "__len__") or self.bias not in (0, 1)):
            raise InputError("a layer's bias is True or False; the values go to Convolution")
        fields["bias"] = bool(self.bias)
        fields["tiles"] = _tiles(self.tiles)
        self._check_shape()

    def _named_padding(self, name: str) -> tuple[int, ...]:
        if name == "valid":
            return 0, 0, 0, 0
        size = self.height, self.width
        return same_padding(size, self.kernel, self.stride, self.dilation, odd_first=name == "same_lower")

    def _check_shape(self) -> None:
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise InputError(
                f"groups ({self.groups}) must divide in_channels ({self.in_channels}) "
                f"and out_channels ({self.out_channels})"
            )
        pixels = self.out_height * self.out_width
        if self.out_height < 1 or pixels < 1:
            top, bottom, left, right = self.padding
            raise InputError(
                f"the kernel spans {self.span[0]}x{self.span[1]}, more than the padded input "
                f"of {self.height + top + bottom}x{self.width + left + right}"
            )
        largest = max(
            self.batch * self.height * self.width * self.in_channels,
            self.batch * pixels * self.out_channels,
            self.out_channels * self.reduction,
        )
        if largest > MAX_ELEMENTS:
            raise InputError(f"a tensor of {largest:,} elements is past the limit of {MAX_ELEMENTS:,}")

    @property
    def span(self) -> tuple[int, int]:
        """Returns the input rows and columns that one output pixel reaches over."""
        return (self.kernel[0] - 1) * self.dilation[0] + 1, (self.kernel[1] - 1) * self.dilation[1] + 1

    @property
    def out_height(self) -> int:
        return (self.height + self.padding[0] + self.padding[1] - self.span[0]) // self.stride[0] + 1

    @property
    def out_width(self) -> int:
        return (self.width + self.padding[2] + self.padding[3] - self.span[1]) // self.stride[1] + 1

    @property
    def group_in_channels(self) -> int:
        return self.in_channels // self.groups

    @property
    def group_out_channels(self) -> int:
        return self.out_channels // self.groups

    @property
    def reduction(self) -> int:
        """Says how many products make one output element."""
        return self.kernel[0] * self.kernel[1] * self.group_in_channels

    @property
    def operations(self) -> int:
        """Multiplies plus adds of the plain convolution. Rates use this count whatever the method."""
        return 2 * math.prod(self.output_shape) * self.reduction

    @property
    def quantised(self) -> bool:
        return self.dtype not in FLOAT_DTYPES

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        return self._in_layout(self.height, self.width, self.in_channels)

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        return self._in_layout(self.out_height, self.out_width, self.out_channels)

    @property
    def input_size(self) -> int:
        return math.prod(self.input_shape)

    @property
    def output_size(self) -> int:
        return math.prod(self.output_shape)

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        return self.out_channels, self.group_in_channels, *self.kernel

    def _in_layout(self, height: int, width: int, channels: int) -> tuple[int, int, int, int]:
        if self.layout == "nhwc":
            return self.batch, height, width, channels
        return self.batch, channels, height, width

    def to_columns(self) -> dict[str, Any]:
        """Returns the layer's identity as flat values, keyed and ordered by `COLUMNS`."""
        flat = dict(self.__dict__)
        for name, columns in _AXES.items():
            flat.update(zip(columns, flat[name], strict=True))
        return {column: flat[column] for column in COLUMNS}

    @classmethod
    def from_columns(cls, row: Mapping[str, Any], **labels: Any) -> "Layer":
        """Undoes `to_columns`. `labels` are name, count and tiles."""
        axes: dict[str, Any] = {name: [row[column] for column in columns] for name, columns in _AXES.items()}
        rest = {name: row[name] for name in (*_SCALARS, "dtype", "layout", "bias")}
        return cls(**axes, **rest, activation=row["activation"] or None, **labels)

    def describe(self) -> str:
        """Names it in one short line, without defaults: `56x56x64->64 k3x3 p1 f32 nhwc`."""
        words = [f"{self.height}x{self.width}x{self.in_channels}->{self.out_channels}"]
        words.append("k{}x{}".format(*self.kernel))
        for letter, values, default in (
            ("b", (self.batch,), 1),
            ("s", self.stride, 1),
            ("p", self.padding, 0),
            ("d", self.dilation, 1),
            ("g", (self.groups,), 1),
        ):
            if set(values) != {default}:
                words.append(letter + ",".join(map(str, values if len(set(values)) > 1 else values[:1])))
        words += [self.dtype, self.layout, "bias" * self.bias, self.activation or ""]
        return " ".join(filter(None, words))

    @property
    def label(self) -> str:
        return self.name or self.describe()


def one_of(what: str, value: object, known: Sequence[str]) -> str:
    """Returns the member of `known` that `value` spells, whatever its case and word separator."""
    if isinstance(value, str):
        if value in known:
            return value
        for name in known:
            if re.sub(r"[-_\s]", "", value.lower()) == re.sub(r"[-_]", "", name.lower()):
                return name
    raise InputError(f"unknown {what} {value!r}; choose from {', '.join(known)}")


def same_padding(
    size: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    *,
    odd_first: bool = False,
) -> tuple[int, ...]:
    """Returns (before, after) of each axis, for ceil(size / stride) outputs. An odd pixel goes after."""
    if min(stride) < 1:
        raise InputError(f"stride must be at least 1, not {min(stride)}")
    padding: list[int] = []
    for length, taps, step, gap in zip(size, kernel, stride, dilation, strict=True):
        total = max((length - 1) // step * step + (taps - 1) * gap + 1 - length, 0)
        before = (total + odd_first) // 2
        padding += before, total - before
    return tuple(padding)


def _dtype(value: object) -> str:
    """NumPy's and PyTorch's types go by their names, since a lookup imports neither."""
    name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    return _ARRAY_TYPES.get(name) or one_of("type", name, DTYPES)


def _whole(name: str, value: Any, least: int) -> int:
    if type(value) is int and least <= value <= MAX_SIZE:
        return value
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}") from None
    if isinstance(value, bool) or not least <= number <= MAX_SIZE:
        raise InputError(f"{name} must be from {least} to {MAX_SIZE:,}, not {value}")
    return number


def _per_axis(name: str, value: Any, length: int) -> tuple[int, ...]:
    several = hasattr(value, "__iter__") and getattr(value, "ndim", None) != 0
    values = tuple(value) if several else (value,) * length
    if len(values) != length:
        raise InputError(f"{name} takes one number or {length}, not {value!r}")
    least = 0 if name == "padding" else 1
    return tuple([_whole(name, number, least) for number in values])


def _tiles(tiles: str | Iterable[str]) -> tuple[str, ...]:
    names = tuple(str(tile).lower() for tile in (tiles.split() if isinstance(tiles, str) else tiles))
    for name in names:
        if not re.fullmatch(r"[1-9]x[1-9]", name):
            raise InputError(f"a tile is written as height x width, such as 4x4, not {name!r}")
    return names


def span(kernel: int, dilation: int) -> int:
    return (kernel - 1) * dilation + 1
