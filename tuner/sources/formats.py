"""Telling which format a file is in, and handing it to that format's reader."""

from collections.abc import Iterable
from pathlib import Path

from tuner.compiler.readers.input_sizes import InputSizes
from tuner.entries import Entry
from tuner.errors import InputError
from tuner.files import decode, read_source
from tuner.sources.text.benchdnn import looks_like_benchdnn, read_benchdnn
from tuner.sources.text.layer_csv import looks_like_table, parse_rows
from tuner.sources.text.miopen import looks_like_miopen, read_miopen


def read_file(path: Path, sizes: InputSizes) -> Iterable[Entry]:
    data, model = read_source(path)
    if model:
        from tuner.compiler.readers.formats import parse_model  # which the text formats do without

        return parse_model(data, model, path).layers(sizes)
    return _read_text(data, path.suffix.lower(), sizes.source)


def _read_text(data: bytes, suffix: str, source: str) -> Iterable[Entry]:
    named_table = suffix in (".csv", ".tsv")
    if looks_like_miopen(data) and not (named_table and looks_like_table(decode(data))):
        return read_miopen(data, source)
    unknown = (
        "this is no ONNX or TFLite model, layer CSV, benchdnn list or log with MIOpenDriver conv commands"
    )
    if b"\0" in data[:4096] and not named_table:
        raise InputError(f"{unknown}; if it is text, save it as UTF-8")
    text = decode(data)
    table = looks_like_table(text)
    if not (table and named_table) and looks_like_benchdnn(text):
        return read_benchdnn(text, source)
    if table or named_table:
        return (row.layer for row in parse_rows(text, source))
    raise InputError(unknown)
