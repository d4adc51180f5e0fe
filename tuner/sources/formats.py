"""Telling which format a file is in, and handing it to that format's reader."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tuner.errors import InputError
from tuner.sources.entries import Entry
from tuner.sources.files import MAX_MODEL_BYTES, MAX_TEXT_BYTES, decode, read_bytes
from tuner.sources.input_sizes import InputSizes
from tuner.sources.text.benchdnn import looks_like_benchdnn, read_benchdnn
from tuner.sources.text.layer_csv import looks_like_table, parse_rows
from tuner.sources.text.miopen import looks_like_miopen, read_miopen

_MODELS = {".onnx": "onnx", ".tflite": "tflite", ".lite": "tflite"}
_REMEDIES = {
    (".pt", ".pth", ".pt2", ".ckpt", ".pkl", ".pickle", ".safetensors"): (
        "checkpoints are never loaded; export the model to ONNX, or call tuner.layers_from_torch"
    ),
    (".pb", ".h5", ".keras"): "convert the model to TFLite or ONNX",
    (".ort",): "give the ONNX model that it was made from",
    (".xlsx", ".xls", ".ods", ".numbers"): "save the sheet as CSV UTF-8",
    (".zip", ".gz", ".xz", ".bz2", ".tar", ".tgz", ".task"): "unpack the archive first",
}


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"reading it needs the {error.name} package: pip install 'conv-tuner[{extra}]'"
        ) from error


def read_source(path: Path) -> tuple[bytes, str | None]:
    """The file's bytes, and `onnx` or `tflite` if it is a model."""
    suffix = path.suffix.lower()
    for suffixes, remedy in _REMEDIES.items():
        if suffix in suffixes:
            raise InputError(f"{suffix} files are not read: {remedy}")
    data = read_bytes(path, MAX_MODEL_BYTES if suffix in _MODELS else MAX_TEXT_BYTES)
    if data.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not the file itself; run `git lfs pull`")
    # An ONNX file has no mark, but starts with its first field: the IR version, a small number.
    marked = "tflite" if data[4:8] == b"TFL3" else "onnx" if b"\x08\x01" <= data[:2] < b"\x08\x20" else None
    return data, marked or _MODELS.get(suffix)


def read_file(path: Path, sizes: InputSizes) -> Iterable[Entry]:
    data, model = read_source(path)
    if model == "onnx":
        with needs_extra("onnx"):
            from tuner.sources.onnx.model import read_onnx
        return read_onnx(data, sizes)
    if model == "tflite":
        with needs_extra("tflite"):
            from tuner.sources.tflite.model import read_tflite
        return read_tflite(data, sizes)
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
