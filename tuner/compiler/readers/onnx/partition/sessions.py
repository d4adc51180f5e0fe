"""ONNX Runtime on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnxruntime

from tuner.errors import InputError


@contextmanager
def faults_reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its exceptions have no common base
        raise InputError(f"ONNX Runtime cannot run it: {' '.join(str(error).split())}") from error


def open_session(model: bytes | Path, *, optimised: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Each session has its own threads, which would otherwise take the cores from the next part.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_cpu_mem_arena = False  # and would each keep the most memory that they ever needed
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with faults_reported():
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
