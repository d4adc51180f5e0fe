"""Our layer CSV: finding its header in a saved sheet, reading its rows, and writing it."""

import csv
import difflib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TextIO

from tuner.entries import note
from tuner.errors import InputError
from tuner.escape import spreadsheet_text
from tuner.files import MAX_TEXT_BYTES, at, decode, lines, located, read_bytes
from tuner.kernels.core.layer import COLUMNS, Layer
from tuner.sources.text.cells import PAIRS, REQUIRED, parse_layer
from tuner.sources.text.decimals import decimal_mark, plain_number

WRITTEN = ("name", *COLUMNS, "count", "tiles", "out_height", "out_width")
_KNOWN = (*WRITTEN, *PAIRS, "pad_h", "pad_w")
_SYNONYMS = {  # among them the names that Keras, PyTorch, ONNX, TFLite, Caffe and MIOpen use
    "name": ("layer", "layer_name"),
    "batch": ("batch_size",),
    "height": ("in_height", "input_height", "in_h"),
    "width": ("in_width", "input_width", "in_w"),
    "in_channels": ("input_channels",),
    "out_channels": ("output_channels", "filters", "num_filters", "num_output"),
    "out_height": ("output_height", "out_h"),
    "out_width": ("output_width", "out_w"),
    "kernel": ("kernel_size", "kernel_shape", "filter_size"),
    "kernel_h": ("kernel_height", "filter_height", "fil_h"),
    "kernel_w": ("kernel_width", "filter_width", "fil_w"),
    "stride": ("strides",),
    "stride_h": ("stride_height", "strides_h", "conv_stride_h"),
    "stride_w": ("stride_width", "strides_w", "conv_stride_w"),
    "dilation": ("dilations", "dilate", "dilation_rate", "dilation_factor", "atrous_rate"),
    "dilation_h": ("dilation_height", "dilation_rate_h", "dilation_h_factor", "dilation_height_factor"),
    "dilation_w": ("dilation_width", "dilation_rate_w", "dilation_w_factor", "dilation_width_factor"),
    "pad": ("padding", "pads"),
    "pad_h": ("pad_height", "padding_h", "padding_height"),
    "pad_w": ("pad_width", "padding_w", "padding_width"),
    **{f"pad_{side}": (f"padding_{side}",) for side in ("top", "bottom", "left", "right")},
    "groups": ("group", "group_count", "num_groups"),
    "dtype": ("data_type",),
    "layout": ("data_format", "in_layout"),
    "bias": ("use_bias", "has_bias", "bias_term"),
    "activation": ("activation_function", "fused_activation_function"),
    "params": ("parameters",),
    "time_us": ("time_\N{MICRO SIGN}s", "time_\N{GREEK SMALL LETTER MU}s"),
}
_MAY_TRAIL_OFF = {None, "name", "tiles", "activation", "params", "network", "applies"}  # in a short row
_TOTALS = ("total", "total:", "totals", "grand total")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_CHARS = 2**16
_NAMES_TO_USE = "batch, height, width, in_channels, out_channels, kernel, stride, pad, dilation, groups"


class Row(NamedTuple):
    line: int
    layer: Layer
    extra: dict[str, str]


class _Header(NamedTuple):
    lines_above: int
    delimiter: str
    titles: list[str]


def read_rows(path: str | os.PathLike[str], extra: Sequence[str] = ()) -> Iterator[Row]:
    """Returns the rows of a layer table that must also have the `extra` columns, whose cells come as text."""
    with located(path):
        yield from parse_rows(decode(read_bytes(Path(path), MAX_TEXT_BYTES)), str(path), extra)


def read_measurements(
    path: str | os.PathLike[str], extra: Sequence[str], column: str, optional: Sequence[str] = ()
) -> list[Row]:
    """Reads as `read_rows` does, and rewrites the numbers of the extra `column` in Python's notation."""
    with located(path):
        text = decode(read_bytes(Path(path), MAX_TEXT_BYTES))
        rows = list(parse_rows(text, str(path), extra, optional))
        header = _find_header(text, _spellings(extra))
        comma_separated = header is not None and header.delimiter == ","
        mark = decimal_mark((row.extra[column] for row in rows), comma_separated=comma_separated)
        for row in rows:
            with located(f"line {row.line}"):
                row.extra[column] = plain_number(column, row.extra[column], mark)
    return rows


def looks_like_table(text: str) -> bool:
    return _find_header(text, _spellings(())) is not None


def parse_rows(
    text: str, source: str, extra: Sequence[str] = (), optional: Sequence[str] = ()
) -> Iterator[Row]:
    spellings = _spellings([*extra, *optional])
    header = _find_header(text, spellings)
    if header is None:
        raise InputError(f"found no header row; name the columns from {_NAMES_TO_USE}")
    with located(f"line {header.lines_above + 1}"):
        columns = _columns(header.titles, spellings, extra, source)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a merged layer keeps every name
    body = itertools.islice(lines(text), header.lines_above + 1, None)
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True)
    line = first = header.lines_above + 2
    try:
        for row in reader:
            spans_lines = first + reader.line_num > line + 1
            if spans_lines and any(cell.count(header.delimiter) >= len(columns) - 1 for cell in row):
                raise InputError("a quote is not closed, and takes in the rows after it")
            row = list(map(_tidy, row))
            if row and row[0].lower() in _TOTALS:
                note(f"{source}: line {line} is taken as a row of totals and is ignored")
            elif any(row) and row != header.titles and not _is_comment(row):
                cells = _cells(row, columns)
                yield Row(
                    line, parse_layer(cells), {name: cells.get(name, "") for name in (*extra, *optional)}
                )
            line = first + reader.line_num
    except (InputError, csv.Error) as error:
        raise at(f"line {line}", error) from error


def write_table(layers: Iterable[Layer], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(WRITTEN)
    for layer in layers:
        identity = {**layer.to_columns(), "bias": int(layer.bias)}.values()
        labels = layer.count, " ".join(layer.tiles), layer.out_height, layer.out_width
        writer.writerow((spreadsheet_text(layer.name), *identity, *labels))


@lru_cache(maxsize=2**14)
def _tidy(cell: str) -> str:
    """Drops stray spaces, and the apostrophe that keeps a cell from being a formula."""
    cell = " ".join(cell.split())
    return cell[1:] if cell[:1] == "'" and spreadsheet_text(cell[1:]) == cell else cell


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def _spellings(extra: Sequence[str]) -> dict[str, str]:
    return {_plain(title): name for name in (*_KNOWN, *extra) for title in (name, *_SYNONYMS.get(name, ()))}


def _find_header(text: str, spellings: dict[str, str]) -> _Header | None:
    """Finds the line and delimiter that give the most column names, so that a title is passed over."""
    best, most = None, 1
    for number, line in enumerate(itertools.islice(lines(text[:_HEADER_WITHIN_CHARS]), 100)):
        for delimiter in _DELIMITERS:
            titles = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            words = set(map(_plain, titles))
            score = len(words & spellings.keys()) + sum(map(_is_letter, words)) // 2
            if score > most:
                best, most = _Header(number, delimiter, list(map(_tidy, titles))), score
    return best


def _is_letter(word: str) -> bool:
    return len(word) == 1 and word.isalpha()


def _columns(
    titles: list[str], spellings: dict[str, str], extra: Sequence[str], source: str
) -> list[str | None]:
    """Gives each column our name, or None if it is ignored."""
    if letters := [title for title in titles if _is_letter(_plain(title))]:
        raise InputError(
            f"single-letter headers ({', '.join(letters)}) mean different things in different tools; "
            f"use {_NAMES_TO_USE}"
        )
    columns = [spellings.get(_plain(title)) for title in titles]
    for title, column in zip(titles, columns, strict=True):
        if column and columns.count(column) > 1:
            raise InputError(f"two columns give {column}")
        if title and not column:
            close = difflib.get_close_matches(_plain(title), spellings, n=1, cutoff=0.75)
            hint = f"; did you mean {spellings[close[0]]}?" if close else ""
            note(f"{source}: the column {title!r} is unknown and is ignored{hint}")
    missing = [name for name in (*REQUIRED, *extra) if name not in columns]
    if "kernel" not in columns and not {"kernel_h", "kernel_w"} <= set(columns):
        missing.append("kernel (or kernel_h and kernel_w)")
    if missing:
        raise InputError(f"the header lacks {', '.join(missing)}")
    return columns


def _is_comment(row: list[str]) -> bool:
    """A layer may be named `#3`, but then numbers follow."""
    return row[0].startswith(("#", "```")) and not any(cell[:1].isdigit() for cell in row[1:])


def _cells(row: list[str], columns: list[str | None]) -> dict[str, str]:
    """A cell too few or too many would shift the rest into the wrong columns."""
    if len(row) != len(columns) and (any(row[len(columns) :]) or set(columns[len(row) :]) - _MAY_TRAIL_OFF):
        raise InputError(f"the row has {len(row)} cells where the header has {len(columns)}")
    return {column: cell for column, cell in zip(columns, row, strict=False) if column and cell}
