"""ONNX's own node tests, on a real OpenCL runtime. Each must pass, or be refused with a clear error.

A test with an operator that we lack is expected to be refused. refused-node-tests.txt lists the others.
"""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from tuner import InputError, Model
from tuner.compiler.lowering import lowered
from tuner.compiler.planning import plan_model
from tuner.compiler.readers.onnx.operators import OPERATORS
from tuner.model import model as model_module

REFUSED = set(Path(__file__).with_name("refused-node-tests.txt").read_text().split())
PARTS = 4


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(collect_testcases(None), key=lambda case: case.name)


def arrays(values):
    return [onnx.numpy_helper.to_array(one) if isinstance(one, onnx.TensorProto) else one for one in values]


def is_refused(case, path):
    onnx.save(case.model, path)
    inputs, expected = map(arrays, case.data_sets[0])
    try:
        model = Model(path, device="cpu")
        outputs = model.run(None, dict(zip(model.input_names, inputs, strict=True)))
    except InputError:
        return True
    for ours, theirs in zip(outputs, expected, strict=True):
        rtol = max(case.rtol, 2e-3 * (ours.dtype == np.float16))
        np.testing.assert_allclose(ours, theirs, rtol, max(case.atol, 1e-6), err_msg=case.name, strict=True)
    return False


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
def test_each_passes_unless_it_is_expected_to_be_refused(tmp_path, monkeypatch, part):
    # The check on first load would start a process for each, and could hide a wrong kernel behind another.
    monkeypatch.setattr(
        model_module,
        "checked_plan",
        lambda graph, steps, table, *_: plan_model(graph, lowered(steps, table), table.target),
    )
    own = cases()[part::PARTS]
    refused = {case.name for case in own if is_refused(case, tmp_path / "node.onnx")}
    ours = {case.name for case in own if all(node.op_type in OPERATORS for node in case.model.graph.node)}
    assert refused & ours == REFUSED & {case.name for case in own}
    assert len(ours - refused) > 50
