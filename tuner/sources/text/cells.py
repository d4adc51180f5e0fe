"""One row of a layer table, as people and spreadsheets write its cells."""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

from tuner.entries import DTYPE_NAMES
from tuner.errors import InputError
from tuner.kernels.core.layer import Layer, same_padding

REQUIRED = ("height", "width", "in_channels", "out_channels")
PAIRS = ("kernel", "stride", "dilation", "pad")  # each one column for both axes, or one for each
_SIDES = ("pad_top", "pad_bottom", "pad_left", "pad_right")
_COUNTS = ("batch", "groups", "count")
_AXES = tuple(pair + axis for pair in PAIRS for axis in ("", "_h", "_w"))
_SETTINGS = (*_AXES, *_SIDES, *_COUNTS, "dtype", "layout", "bias", "activation", "tiles")

_FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", "none"), False),
}
_KERAS_LAYOUTS = {"channels_last": "nhwc", "channels_first": "nchw"}
_NO_ACTIVATION = ("none", "linear", "identity", "-")


def parse_layer(cells: Mapping[str, str]) -> Layer:
    """`cells` are keyed by our column names, and hold only those that are not blank."""
    height, width, in_channels, out_channels = map(_whole, REQUIRED, map(cells.get, REQUIRED))
    same_for = (height, width) if cells.get("pad", "").lower() == "same" else None
    settings = _settings(tuple(map(cells.get, _SETTINGS)), same_for)
    layer = Layer(height, width, in_channels, out_channels, name=cells.get("name", ""), **settings)
    for column in ("out_height", "out_width"):
        if column in cells and _whole(column, cells[column]) != getattr(layer, column):
            raise InputError(
                f"{column} is stated as {cells[column]}, but the shape gives {getattr(layer, column)}"
            )
    return layer


@lru_cache(maxsize=2**12)
def _settings(texts: tuple[str | None, ...], same_for: tuple[int, int] | None) -> Mapping[str, Any]:
    """Returns the fields that the `_SETTINGS` cells give, which many rows of a table share."""
    cells = {column: text for column, text in zip(_SETTINGS, texts, strict=True) if text}
    counts = {column: _whole(column, cells.get(column, "1")) for column in _COUNTS}
    if (bias := cells.get("bias", "0")).lower() not in _FLAGS:
        raise InputError(f"bias is 1 or 0, true or false, not {bias!r}")
    dtype, layout = cells.get("dtype", "f32"), cells.get("layout", "nhwc")
    activation = cells.get("activation", "none")
    return {
        **counts,
        **_window(cells, same_for),
        "dtype": DTYPE_NAMES.get(dtype.lower(), dtype),
        "layout": _KERAS_LAYOUTS.get(layout.lower(), layout),
        "bias": _FLAGS[bias.lower()],
        "activation": None if activation.lower() in _NO_ACTIVATION else activation,
        "tiles": re.sub(r"[,;]", " ", cells.get("tiles", "").replace("\N{MULTIPLICATION SIGN}", "x")),
    }


def _window(cells: Mapping[str, str], same_for: tuple[int, int] | None) -> dict[str, Any]:
    """`same_for` is the input's size, where the padding is `same`."""
    kernel, stride, dilation = (
        _refine(cells, (f"{column}_h", f"{column}_w"), column, _pair(cells, column), default)
        for column, default in (("kernel", None), ("stride", 1), ("dilation", 1))
    )
    general: tuple[int, ...] | None = None
    if same_for:
        general = same_padding(same_for, kernel, stride, dilation)
    elif cells.get("pad", "").lower() == "valid":
        general = (0, 0, 0, 0)
    elif cells.keys() & {"pad", "pad_h", "pad_w"}:
        rows, columns = _refine(cells, ("pad_h", "pad_w"), "pad", _pair(cells, "pad"), 0)
        general = (rows, rows, columns, columns)
    padding = _refine(cells, _SIDES, "pad", general, 0)
    return {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}


def _refine(
    cells: Mapping[str, str],
    columns: tuple[str, ...],
    general_name: str,
    general: tuple[int, ...] | None,
    default: int | None,
) -> tuple[int, ...]:
    """Returns the values of the per-axis `columns`, which must agree with a column for all axes."""
    values = []
    for index, column in enumerate(columns):
        fallback = general[index] if general else default
        value = _whole(column, cells[column]) if column in cells else fallback
        if value is None:
            raise InputError(f"{general_name} or {column} must be given")
        if general and value != fallback:
            raise InputError(f"{column} is {value}, but {general_name} makes it {fallback}")
        values.append(value)
    return tuple(values)


def _pair(cells: Mapping[str, str], column: str) -> tuple[int, int] | None:
    """`3`, `1x7`, or `(1, 7)` as Python prints it."""
    if column not in cells:
        return None
    text = cells[column]
    if text[0] + text[-1] in ("()", "[]"):
        parts = text[1:-1].split(",")
    else:
        parts = re.split(r"[xX*\N{MULTIPLICATION SIGN}]", text)
    if column == "pad" and len(parts) == 4:
        if len(set(map(str.strip, parts))) > 1:
            raise InputError(f"tools order the sides of {text!r} differently; use {', '.join(_SIDES)}")
    elif len(parts) > 2:
        raise InputError(f"{column} is one number or height x width, such as 1x7, not {text!r}")
    return _whole(column, parts[0].strip()), _whole(column, parts[-1].strip())


@lru_cache(maxsize=2**14)
def _whole(column: str, text: str | None) -> int:
    """It counts things, so `1,024` and `1.024` can only be 1024. `1.000` could be 1 or 1000."""
    if not text:
        raise InputError(f"{column} is blank")
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", text):
        raise InputError(
            f"{column} is {text!r}, which could be {text[:-4]} or {text[:-4]}000; write it with digits only"
        )
    if re.fullmatch(r"[1-9]\d{0,2}([.,'\N{RIGHT SINGLE QUOTATION MARK}\s])\d{3}(\1\d{3}){0,4}", text):
        return int(re.sub(r"\D", "", text))
    if re.fullmatch(r"[-+]?\d{1,18}([.,]\d{0,18})?([eE]\+?\d\d?)?", text):
        number = Decimal(text.replace(",", "."))
        if number == number.to_integral_value():
            return int(number)
    raise InputError(f"{column} must be a whole number, not {text!r}")
