"""A model from the command, from Python, from C and from ONNX Runtime, under Wine."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.model.graphs import assert_close, expected
from tests.runtime.small_models import save_onnx
from tests.windows.wine import PYTHON, TUNER, VENV, compile_c, run, windows_path

pytestmark = pytest.mark.windows

IN_PYTHON = """
import numpy as np, tuner
model = tuner.Model("model.onnx", tuner.Table.from_db("tuner.db"))
model.run(None, {"x": np.load("x.npy")})[0].tofile("y.raw")
"""
IN_ONNX_RUNTIME = """
import sys, numpy as np, onnxruntime
onnxruntime.register_execution_provider_library("tuner", sys.argv[1])
ours = [one for one in onnxruntime.get_ep_devices() if one.ep_name == "TunerExecutionProvider"]
options = onnxruntime.SessionOptions()
options.add_provider_for_devices(ours[:1], {})
session = onnxruntime.InferenceSession("tuned.onnx", options, enable_fallback=False)
session.run(None, {"x": np.load("x.npy")})[0].tofile("y.raw")
"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, plain_environment):
    """A folder with a model, an input and the database of the model's sweep."""
    made, random = tmp_path_factory.mktemp("tuned"), np.random.default_rng(0)
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["sums"], "свёртка", pads=[1] * 4),
        helper.make_node("Relu", ["sums"], ["positive"]),
        helper.make_node("MaxPool", ["positive"], ["y"], kernel_shape=[2, 2], strides=[2, 2]),
    ]
    inputs = {"x": (TensorProto.FLOAT, [1, 4, 10, 10])}
    save_onnx(made / "model.onnx", nodes, inputs, ["y"], w=random.normal(size=(8, 4, 3, 3)))
    np.save(made / "x.npy", random.normal(size=(1, 4, 10, 10)).astype(np.float32))
    paths = windows_path(made / "model.onnx"), "--db", windows_path(made / "tuner.db")
    assert "model.onnx" in run(TUNER, "sweep", *paths, "--trials=1", "--jobs=1")
    return made


@pytest.fixture
def check_output(tuned, folder):
    """Brings the tuned model here, and returns what compares y.raw with ONNX Runtime's answer."""
    shutil.copytree(tuned, folder, dirs_exist_ok=True)
    (wanted,) = expected(folder / "model.onnx", {"x": np.load("x.npy")})

    def check():
        assert_close(np.fromfile("y.raw", np.float32).reshape(wanted.shape), wanted, 1e-5)
        Path("y.raw").unlink()

    return check


def use_intels_runtime(monkeypatch):
    monkeypatch.setenv("WINEPATH", windows_path(VENV / "Library" / "bin"))
    monkeypatch.setenv("TUNER_OPENCL_LIBRARY", "intelocl64.dll")


def test_a_tuned_model_runs_from_the_command_and_from_python(check_output):
    printed = run(TUNER, "run", "model.onnx", "--input=x=x.npy", "--compare", "--profile")
    assert "ONNX Runtime" in printed and "свёртка" in printed
    run(PYTHON, "-c", IN_PYTHON)
    check_output()


def test_a_bundle_runs_from_a_c_program(check_output, folder, monkeypatch):
    run(TUNER, "export", "model.onnx", "--whole", "--format=bundle", "-o", "bundle")
    compile_c(Path(__file__).with_name("run_model.c"), "-Ibundle", "-o", "run.exe")
    np.load("x.npy").tofile("x.raw")
    command = "run.exe", r"bundle\plans.bin", "x.raw", "y.raw"
    monkeypatch.setenv("TUNER_OPENCL_LIBRARY", "missing.dll")
    assert "missing.dll cannot be used: it, or a library" in run(*command, code=1)
    use_intels_runtime(monkeypatch)
    run(*command)
    check_output()

    plans = folder / "bundle" / "plans.bin"
    plans.write_bytes(plans.read_bytes()[:-8] + b"damaged!")  # so its last program is compiled, and cached
    monkeypatch.setenv("TUNER_CACHE", r"new\cache")
    entries = []
    for _ in range(2):
        run(*command)
        check_output()
        entries.append({path.name: path.stat().st_ino for path in folder.glob("new/cache/runtime/*")})
    assert entries[0] == entries[1] != {}


def test_the_provider_runs_in_onnx_runtimes_wheel(check_output, tmp_path, monkeypatch):
    run(TUNER, "export", "model.onnx", "--format=onnx", "-o", "tuned.onnx")
    run(TUNER, "export", "--format=provider", "-o", "provider.c")
    library = tmp_path / "tuner_provider.dll"  # ONNX Runtime takes no path with letters outside the code page
    compile_c("-shared", "provider.c", "-o", library)
    use_intels_runtime(monkeypatch)
    run(PYTHON, "-c", IN_ONNX_RUNTIME, windows_path(library))
    check_output()
