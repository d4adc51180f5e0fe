"""Each release's table and bundles."""

import ctypes
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pyopencl as cl
import pytest

from tests.answers import convolve
from tests.runtime.native import compiled, opencl_environment
from tuner import Convolution, Table, read_layers
from tuner.kernels.core.operands import checked_operands
from tuner.kernels.methods.stored_params import params_today

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("old")]


def problem(layer):
    """The input, the weights, the bias and the right output."""
    rng = np.random.default_rng(0)
    x, weights = (rng.standard_normal(shape, np.float32) for shape in (layer.input_shape, layer.weight_shape))
    bias = rng.standard_normal(layer.out_channels, np.float32) if layer.bias else None
    y = convolve(layer, checked_operands(layer, weights, bias, None, None), x)
    return x, weights, bias, y.reshape(layer.output_shape)


def test_the_table_loads_whole():
    table = Table.load("table.json")
    entries = json.loads(Path("table.json").read_text())["entries"]
    for entry, (layer, choices) in zip(entries, table.measured.items(), strict=True):
        assert layer.to_columns() == entry["layer"]
        assert [{name: getattr(one, name) for name in entry["results"][0]} for one in choices] == entry[
            "results"
        ]
        choice = table.lookup(layer)
        assert (choice.source, choice.params) == ("measured", entry["results"][0]["params"])


def test_the_tables_parameters_run(executor):
    table, target = Table.load("table.json"), executor.target
    for layer, choices in table.measured.items():
        x, weights, bias, expected = problem(layer)
        for choice in choices:
            here = replace(table, target=target, measured={layer: (choice,)})
            conv = Convolution(layer, weights, bias, table=here, queue=executor.queue)
            assert conv.choice.method == choice.method
            assert conv.choice.params == params_today(layer, choice.method, choice.params, target)
            np.testing.assert_allclose(conv(x), expected, atol=1e-4)


def test_todays_runtime_runs_the_bundle(old, executor):
    library = compiled(Path(__file__).with_name("run_entry.c"), old / "run_entry.so", "-shared", "-fPIC")
    run_entry, queue = ctypes.CDLL(library).run_entry, executor.queue
    run_entry.restype, run_entry.argtypes = ctypes.c_char_p, [ctypes.c_char_p] * 2 + [ctypes.c_void_p] * 5
    loader = opencl_environment()["TUNER_OPENCL_LIBRARY"]
    for layer in read_layers("net.csv"):
        x, weights, bias, expected = problem(layer)
        y = np.full(layer.output_shape, np.nan, np.float32)
        buffers = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=one) for one in (x, y)]
        handles = [one.int_ptr for one in (queue, *buffers)]
        arrays = [None if one is None else one.ctypes.data for one in (weights, bias)]
        assert run_entry(layer.name.encode(), loader.encode(), *handles, *arrays) is None
        cl.enqueue_copy(queue, y, buffers[1])
        np.testing.assert_allclose(y, expected, atol=1e-4)


@pytest.mark.parametrize("old", ["second-release"], indirect=True)
def test_todays_runtime_runs_the_whole_model(old, executor):
    assert Path("model.bin").read_bytes()[8] == 2
    library = compiled(Path(__file__).with_name("run_entry.c"), old / "run_entry.so", "-shared", "-fPIC")
    run_model, queue = ctypes.CDLL(library).run_model, executor.queue
    run_model.restype, run_model.argtypes = ctypes.c_char_p, [ctypes.c_char_p] + [ctypes.c_void_p] * 3
    x = np.random.default_rng(0).standard_normal((1, 4, 6, 6), np.float32)
    (expected,) = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x})
    y = np.full_like(expected, np.nan)
    buffers = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=one) for one in (x, y)]
    loader = opencl_environment()["TUNER_OPENCL_LIBRARY"]
    assert run_model(loader.encode(), *(one.int_ptr for one in (queue, *buffers))) is None
    cl.enqueue_copy(queue, y, buffers[1])
    np.testing.assert_allclose(y, expected, atol=1e-4)
