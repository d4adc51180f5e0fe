"""Opening a model file in either format."""

from pathlib import Path

from tuner.compiler.readers.model_file import ModelFile
from tuner.errors import InputError
from tuner.files import needs_extra, read_source


def open_model(path: Path) -> ModelFile:
    data, kind = read_source(path)
    if kind == "onnx":
        with needs_extra("onnx"):
            from tuner.compiler.readers.onnx.file import read_onnx
        return read_onnx(data, path)
    if kind == "tflite":
        with needs_extra("tflite"):
            from tuner.compiler.readers.tflite.file import read_tflite
        return read_tflite(data)
    raise InputError("a whole model must be an ONNX or a TFLite file")
