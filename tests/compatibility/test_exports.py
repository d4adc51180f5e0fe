"""Each release's table and bundle, and the first one's examples on what is exported today."""

import ctypes
import json
import os
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

from tests.answers import convolve
from tests.compatibility.conftest import first_release_only
from tests.runtime.native import compiled, needed, opencl_environment, quick_cpu
from tuner import Convolution, Layer, Table, read_layers
from tuner.kernels.core.operands import checked_operands
from tuner.kernels.methods.stored_params import params_today
from tuner.reports.exports.bundle import write_bundle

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


@pytest.mark.parametrize("table", ["table.json", "today.json"])
@first_release_only
def test_the_lookup_example(tuner, table, monkeypatch, capsys):
    tuner("export", "-o", "today.json")
    monkeypatch.setattr(sys, "argv", ["", table])
    runpy.run_path("examples/lookup.py")
    title, *answers = capsys.readouterr().out.splitlines()
    assert title.startswith("Results of pthread-Intel")
    assert [line.split()[0] for line in answers] == ["56x56x64->64", "60x80x96->24"]
    assert all(line.endswith(("(default)", "(predicted)")) for line in answers)


@first_release_only
def test_the_example_that_runs_winners(tuner, monkeypatch, capsys):
    """It prints a measured time, which only a table of this machine's device has."""
    tuner(
        "sweep",
        "mb1ic4ih6oc4kh3ph1",
        "--db=new.db",
        "--device=cpu",
        "--method=direct",
        "--trials=1",
        "--cooldown=0",
    )
    tuner("export", "--db=new.db", "--format", "json", "-o", "today.json")
    monkeypatch.setattr(sys, "argv", ["", "today.json"])
    runpy.run_path("examples/run_winners.py")
    assert ": direct, measured, " in capsys.readouterr().out


@first_release_only
def test_the_c_example(tuner):
    tuner("export", "--format", "c", "-o", "table.h")
    subprocess.run([needed("cc", "gcc"), "-I.", "examples/lookup.c", "-o", "lookup"], check=True)
    padded, pointwise = Layer(56, 56, 64, 64, 3, padding=1), Layer(60, 80, 96, 24, 1)
    table = Table.load("table.json")
    assert subprocess.check_output(["./lookup"], text=True).splitlines() == [
        f"56x56x64->64: {table.lookup(padded).method} (by the rule)",
        f"60x80x96->24: {table.lookup(pointwise).method} (by the rule)",
    ]


@pytest.mark.filterwarnings("ignore:2 plans")
@first_release_only
def test_the_cpp_example(old):
    """It opens a bundle only on the bundle's own device, so it gets one of this machine."""
    cmake, environment, example = needed("cmake", "cmake"), opencl_environment(), old / "examples/srgan_block"
    if not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("OpenCL's headers are not installed (the package opencl-c-headers)")
    write_bundle(
        Table(quick_cpu().target, methods=("direct",)), read_layers(example / "layers.csv"), old / "new"
    )
    runpy.run_path(example / "make_data.py")
    options = f"-DBUNDLE={old}/new", f"-DOpenCL_LIBRARY={environment['TUNER_OPENCL_LIBRARY']}"
    subprocess.run([cmake, "-S", example, "-Bbuild", *options], check=True)
    subprocess.run([cmake, "--build", "build"], check=True)
    command = ["build/srgan_block", "new/plans.bin", "weights.bin", "input.bin", "expected.bin"]
    printed = subprocess.check_output(command, env=os.environ | environment, text=True)
    assert 0 < float(printed.split()[-1]) < 5e-5
