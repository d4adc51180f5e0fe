"""Convolutions run when pyopencl's private names are gone, or are no longer what they were."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyopencl
import pytest

from tests.answers import convolve
from tuner import Convolution, Layer
from tuner.device import driver
from tuner.device.cache import ProgramCache
from tuner.device.opencl import direct_calls
from tuner.device.opencl.executor import Executor
from tuner.device.remote.replies import raise_failure
from tuner.errors import Fault, Status
from tuner.kernels.core.operands import checked_operands
from tuner.kernels.core.plan import Program
from tuner.runtime.wire import RuntimeStatus

PRIVATE = {
    "missing": {},
    "other arguments": {"_cl": SimpleNamespace(_Program=lambda: None, __file__="no-such-library.so")},
    "other methods": {"_cl": SimpleNamespace(_Program=lambda *_: object())},
}


@pytest.fixture(params=PRIVATE)
def queue(request, executor, monkeypatch, tmp_path):
    """A new queue. Only our modules see the change, since pyopencl's public API needs its private names."""
    public = {name: value for name, value in vars(pyopencl).items() if not name.startswith("_")}
    for name, module in list(sys.modules.items()):
        if name.startswith("tuner.") and getattr(module, "cl", None) is pyopencl:
            monkeypatch.setattr(module, "cl", SimpleNamespace(**public, **PRIVATE[request.param]))
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # for pyopencl's own cache
    direct_calls.loader_routine.cache_clear()
    context = pyopencl.Context([executor.queue.device])
    yield pyopencl.CommandQueue(context)
    direct_calls.loader_routine.cache_clear()


def test_a_convolution_of_several_launches_is_right(queue):
    layer, rng = Layer(6, 5, 4, 8, 3), np.random.default_rng(0)
    x, weights = (rng.random(shape, np.float32) for shape in (layer.input_shape, layer.weight_shape))
    y = Convolution(layer, weights, method="gemm", queue=queue)(x)
    expected = convolve(layer, checked_operands(layer, weights, None, None, None), x)
    np.testing.assert_allclose(y, expected.reshape(y.shape), rtol=1e-5)
    assert direct_calls.loader_routine("clEnqueueNDRangeKernel") is None


def test_programs_are_cached_and_a_compilers_error_is_a_fault(queue, monkeypatch):
    program = Program("__kernel void one(__global int *p) { *p = 1; }")
    assert isinstance(Executor(queue).build(program), pyopencl.Program)
    monkeypatch.setattr(ProgramCache, "put", lambda *_: pytest.fail("it was built from source again"))
    assert pyopencl.Kernel(Executor(queue).build(program), "one").num_args == 1
    with pytest.raises(Fault, match=r"error.*undeclared_name") as caught:
        Executor(queue).build(Program("__kernel void bad(__global int *p) { *p = undeclared_name; }"))
    assert caught.value.status is Status.BUILD_ERROR


@pytest.mark.parametrize(
    ("routine", "code", "expected"),
    [
        ("clEnqueueNDRangeKernel", -5, "launch-refused: clEnqueueNDRangeKernel failed: OUT_OF_RESOURCES"),
        ("clFinish", -5, "context-lost: clFinish failed: OUT_OF_RESOURCES"),
        ("clFinish", -9999, "context-lost: clFinish failed: <unknown error -9999>"),
    ],
)
def test_a_runners_error_reads_as_pyopencls(routine, code, expected):
    reply = SimpleNamespace(
        kind=None,
        take=lambda _: (RuntimeStatus.OPENCL_ERROR, code),
        take_text=lambda: f"{routine} gave {code}",
    )
    with pytest.raises(Fault) as caught:
        raise_failure(reply, None, None)
    assert str(caught.value) == expected


@pytest.mark.parametrize("code", driver._ERRORS)
def test_the_error_codes_have_pyopencls_names(code):
    name, _ = driver.explain_error(code, "clFinish")
    assert name == pyopencl.status_code.to_string(code, "<unknown error %d>")


def test_reaching_another_machine_needs_no_pyopencl():
    script = "import sys, tuner.device.export_check; print('pyopencl' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_kernels_share_their_launch_code_in_a_measuring_process():
    script = """
import pyopencl as cl
from tuner.device.opencl.measurer import OpenCLMeasurer
OpenCLMeasurer()
program = cl.Program(cl.create_some_context(False), "__kernel void one(__global int *p) { *p = 1; }").build()
kernels = [cl.Kernel(program, "one") for _ in range(3)]
print(cl.invoker._generate_enqueue_and_set_args_module.cache_info().misses)
"""
    environment = os.environ | {"PYOPENCL_NO_CACHE": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "1\n"


def test_one_file_holds_every_private_name():
    sources = Path(direct_calls.__file__).parents[1].rglob("*.py")
    assert [path.name for path in sources if re.search(r"\bcl\._", path.read_text())] == ["direct_calls.py"]
