"""Reading a source file within stated limits, and saying where in it a fault lies."""

import copy
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tuner.errors import InputError, Unsupported
from tuner.escape import terminal_text
from tuner.kernels.core.limits import format_size

MAX_TEXT_BYTES = 128 * 1024**2
MAX_MODEL_BYTES = 2 * 1024**3  # the most that a protocol buffer or a flatbuffer can hold
MAX_LAYERS = 500_000  # lines of a table or list, commands of a log, or operators of a model
_MAX_MESSAGE = 600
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
def located(place: object) -> Iterator[None]:
    """Puts `place` in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise at(place, error) from error


@contextmanager
def damage_reported(kind: str, *errors: type[Exception]) -> Iterator[None]:
    """A parser meets damage as whichever error its next access raises. `errors` are the parser's own."""
    errors += (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
    try:
        yield
    except InputError:
        raise
    except errors as error:
        raise InputError(f"not {kind} model, or a damaged or truncated one ({error})") from error


def at(place: object, error: Exception) -> InputError:
    """`error` as one printable line of bounded length that starts with `place`."""
    message = f"{place}: {error}"
    if len(message) > _MAX_MESSAGE:
        message = f"{message[: _MAX_MESSAGE // 2]} ... {message[-_MAX_MESSAGE // 2 :]}"
    placed = copy.copy(error) if isinstance(error, Unsupported) else InputError()
    placed.args = (terminal_text(message),)
    return placed


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    """The size is checked before reading, and again after for a pipe, which states none."""
    too_large = InputError(f"the file is larger than the limit of {format_size(limit_bytes)}")
    try:
        size_bytes = path.stat().st_size
        if size_bytes > limit_bytes:
            raise too_large
        with path.open("rb") as file:
            data = file.read(size_bytes or MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(error.strerror or str(error)) from error
    if not size_bytes and len(data) > MAX_TEXT_BYTES:
        raise InputError(f"the stream is longer than the limit of {format_size(MAX_TEXT_BYTES)}")
    if not data:
        raise InputError("the file is empty")
    return data


def decode(data: bytes) -> str:
    """Returns the text of a file that has one layer a line."""
    check_count(max(data.count(b"\n"), data.count(b"\r")), "lines")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8 text; save the file as UTF-8 (CSV UTF-8)") from error


def lines(text: str) -> Iterator[str]:
    """Splits where an editor does; `str.splitlines` also splits at form feeds and the like."""
    return io.StringIO(text, newline="")


def check_count(count: int, what: str) -> None:
    if count > MAX_LAYERS:
        raise InputError(f"{count:,} {what} are past the limit of {MAX_LAYERS:,}")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"reading it needs the {error.name} package: pip install 'conv-tuner[{extra}]'"
        ) from error


def read_source(path: Path) -> tuple[bytes, str | None]:
    """Returns the file's bytes, and `onnx` or `tflite` if it is a model."""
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
