"""ONNX's own node tests. Each must pass or be refused with a clear error, and pass if ONNX Runtime does.

All run in the interpreter, and a seeded share through `Model` on a real OpenCL runtime, since each step
builds a kernel. `make test-nodes` runs this file as a program, which puts all of them on every device.

A test with an operator that we lack goes to ONNX Runtime. refused-node-tests.txt lists the others that do,
apart from those with a tensor that is empty or of a type that we lack, and those of too old an operator set.
"""

import re
import sys
import tempfile
import warnings
from collections import Counter
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from tests.compiler.reading import interpreted
from tuner import InputError, Model
from tuner.compiler.lowering import lowered
from tuner.compiler.planning import plan_model
from tuner.compiler.readers.onnx.operators import OPERATORS
from tuner.compiler.readers.onnx.partition.sessions import faults_reported, open_session
from tuner.device.opencl.platforms import devices
from tuner.model import plans as plans_module

REFUSED = set(Path(__file__).with_name("refused-node-tests.txt").read_text().split())
GENERAL_LIMITS = re.compile("a tensor may hold|is empty|needs 9 or later")
# Their values lie halfway between two integers in float32, and not in the interpreter's float64.
ON_DEVICE_ONLY = ("test_dynamicquantizelinear", "test_dynamicquantizelinear_expanded")
SHARE = 16  # of the cases, which the test suite runs on a device


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(collect_testcases(None), key=lambda case: case.name)


def arrays(values):
    return [onnx.numpy_helper.to_array(one) if isinstance(one, onnx.TensorProto) else one for one in values]


def is_ours(case):
    return all(node.op_type in OPERATORS for node in case.model.graph.node)


def in_interpreter(path, feed):
    graph = onnx.load(path).graph
    types = (one.type.tensor_type.elem_type for one in graph.output)
    outputs = zip(interpreted(path, feed), types, strict=True)
    with np.errstate(over="ignore"):
        return [y.astype(onnx.helper.tensor_dtype_to_np_dtype(element)) for y, element in outputs]


def on_device(device, path, feed):
    """The check on first load would start a process, and could hide a wrong kernel behind another."""

    def unchecked(graph, steps, table, *_, **__):
        return plan_model(graph, lowered(steps, table), table.target)

    with patch.object(plans_module, "checked_plan", unchecked):
        return Model(path, device=device).run(None, feed)


def refusal(case, run, folder):
    """Returns the error with which the case is refused, or nothing if it passes."""
    onnx.save(case.model, path := folder / "node.onnx")
    inputs, expected = map(arrays, case.data_sets[0])
    try:
        outputs = run(path, {one.name: x for one, x in zip(case.model.graph.input, inputs, strict=True)})
    except InputError as error:
        return str(error)
    assert_alike(outputs, expected, case)
    return ""


def assert_alike(ours, theirs, case):
    if isinstance(theirs, list):
        assert len(ours) == len(theirs), case.name
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair, case)
    elif theirs is None or theirs.dtype.kind != "f":
        np.testing.assert_array_equal(ours, theirs, case.name, strict=np.asarray(theirs).dtype.kind != "U")
    else:
        rtol = max(case.rtol, 2e-3 * (ours.dtype == np.float16))
        np.testing.assert_allclose(ours, theirs, rtol, max(case.atol, 1e-6), err_msg=case.name, strict=True)


def in_onnx_runtime(path, feed):
    session = open_session(path)
    with faults_reported():
        return session.run(None, {name: np.asarray(x) if np.isscalar(x) else x for name, x in feed.items()})


def verdict(case, device, folder):
    """What ONNX Runtime gets wrong itself, such as a test of random numbers, is not held against `Model`."""

    def outcome(run):
        try:
            return "refused" if refusal(case, run, folder) else "passed"
        except AssertionError:
            return "wrong"

    if (ours := outcome(partial(on_device, device))) == "passed":
        return ours
    theirs = outcome(in_onnx_runtime)
    return "beyond both" if theirs != "passed" and ours in ("refused", theirs) else "FAILED"


@pytest.mark.slow
def test_each_passes_in_the_interpreter_or_is_refused_and_a_share_passes_on_a_device(tmp_path):
    """It is one test, since each process takes seconds to collect the cases."""
    ways = dict.fromkeys(ON_DEVICE_ONLY, partial(on_device, "cpu"))
    errors = {case.name: refusal(case, ways.get(case.name, in_interpreter), tmp_path) for case in cases()}
    ours = list(filter(is_ours, cases()))
    refused = {
        case.name for case in ours if errors[case.name] and not GENERAL_LIMITS.search(errors[case.name])
    }
    assert refused == REFUSED & errors.keys()
    passing = [case for case in ours if not errors[case.name]]
    assert len(passing) >= 700
    for number in np.random.default_rng(0).choice(len(passing), SHARE, replace=False):
        assert not refusal(passing[number], partial(on_device, "cpu"), tmp_path), passing[number].name
    others = [case for case in cases() if errors[case.name]]
    chosen = (others[number] for number in np.random.default_rng(0).choice(len(others), SHARE, replace=False))
    verdicts = {case.name: verdict(case, "cpu", tmp_path) for case in chosen}
    assert set(verdicts.values()) == {"passed", "beyond both"}, verdicts


def run_all(device):
    """Prints the counts, and returns that of the failures."""
    with tempfile.TemporaryDirectory() as folder:
        verdicts = {case.name: verdict(case, device, Path(folder)) for case in cases()}
    failed = [name for name, one in verdicts.items() if one == "FAILED"]
    print(f"device {device}:", dict(Counter(verdicts.values())), *failed, flush=True)
    return len(failed)


if __name__ == "__main__":
    sys.exit(sum(map(run_all, range(len(devices())))) > 0)
