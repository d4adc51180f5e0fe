"""Runs ONNX's own node tests through `Model`: those of one supported operator, with float32 results.

    python -m benchmarks.onnx_nodes [PATTERN] [--jobs N]

Exits with 1 if a test gives a wrong result, or is refused without its operator's name.
"""

import argparse
import re
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from tuner import InputError, Model
from tuner.compiler.readers.onnx.operators import OPERATORS


def arrays(values: list[object]) -> list[np.ndarray]:
    return [
        onnx.numpy_helper.to_array(one) if isinstance(one, onnx.TensorProto) else np.asarray(one)
        for one in values
    ]


def cases() -> list[TestCase]:
    def wanted(case: TestCase) -> bool:
        graph = case.model.graph
        ends = (graph.input[0], graph.output[0]) if graph.input else ()
        floats = ends and all(end.type.tensor_type.elem_type == onnx.TensorProto.FLOAT for end in ends)
        return bool(floats) and len(graph.node) == 1 and graph.node[0].op_type in OPERATORS

    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if wanted(case)]


def verdict(case: TestCase) -> tuple[str, str]:
    """passed, refused or failed, and why."""
    inputs, expected = map(arrays, case.data_sets[0])
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, path := Path(folder, "node.onnx"))
        try:
            model = Model(path)
            outputs = model.run(None, dict(zip(model.input_names, inputs, strict=True)))
        except InputError as error:
            cause = str(error).removeprefix(f"{path}: ")
            return "refused" if case.model.graph.node[0].op_type in cause else "failed", cause
    for ours, theirs in zip(outputs, expected, strict=True):
        if ours.shape != theirs.shape:
            return "failed", f"the shape is {ours.shape}, not {theirs.shape}"
        if not np.allclose(ours, theirs, case.rtol, max(case.atol, 1e-6), equal_nan=True):
            return "failed", f"off by {np.abs(ours - theirs).max():.1e}"
    return "passed", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    chosen, counts = [case for case in cases() if re.search(args.pattern, case.name)], Counter[str]()
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        for case, (result, cause) in zip(chosen, pool.map(verdict, chosen), strict=True):
            counts[result] += 1
            if cause:
                print(f"{result} {case.name}: {cause}", flush=True)
    print(f"ONNX {onnx.__version__}: " + ", ".join(f"{count} {result}" for result, count in counts.items()))
    raise SystemExit(bool(counts["failed"]))


if __name__ == "__main__":
    main()
