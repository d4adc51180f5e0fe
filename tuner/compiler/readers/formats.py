"""Opening a model file in either format."""

from pathlib import Path

from tuner.compiler.readers.model_file import ModelFile, ParsedFile
from tuner.errors import InputError
from tuner.files import needs_extra, read_source


def parse_model(data: bytes, kind: str | None, path: Path) -> ParsedFile:
    """`data` and `kind` are what `read_source` gave for the path."""
    if not kind:
        raise InputError("a whole model must be an ONNX or a TFLite file")
    with needs_extra(kind):
        if kind == "onnx":
            from tuner.compiler.readers.onnx.file import read_onnx

            return read_onnx(data, path)
        from tuner.compiler.readers.tflite.file import read_tflite

        return read_tflite(data)


def open_model(path: Path) -> ModelFile:
    return parse_model(*read_source(path), path).whole()
