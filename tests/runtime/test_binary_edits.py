"""A binary that is edited and built again. Those of Intel hold a kernel's constants as they are."""

from dataclasses import replace

import numpy as np
import pytest

from tests.runtime.native import quick_cpu
from tests.runtime.test_runtime import lay_out
from tuner import Layer
from tuner.device.opencl.executor import Executor
from tuner.kernels.core.plan import Buffer, Launch, Plan, Program
from tuner.kernels.core.tensor import LayerTensors
from tuner.runtime.bundle import BundledLayer

pytestmark = pytest.mark.slow
LAYER = Layer(1, 24, 1, 1, 1)
SPELLING = Program(
    '__constant uchar text[] = "as-written as-written ok";\n'
    "__kernel void spell(__global float *out, __global const float *in)\n"
    "{ out[get_global_id(0)] = text[get_global_id(0)]; }\n",
    binary_edits=(("as-written", "<|>"), ("<|>", "was-edited")),  # one shortens it, and one lengthens it
)


@pytest.fixture(autouse=True)
def on_intel():
    if "intel" not in quick_cpu().target.platform.lower():
        pytest.skip("this runtime's binaries cannot be edited; those of the `intel` extra can")


def plan_of(program):
    buffers = (
        *LayerTensors.of(LAYER).buffers,
        Buffer("spare", "workspace", (4,), "float32"),
    )  # the harness needs one
    return Plan(buffers, run=(Launch("spell", program, "spell", ("output", "input"), 24, 1),))


def spelled(values):
    return bytes(values.astype(np.uint8).ravel()).decode()


def test_the_executor_edits_it_and_caches_the_result_apart(executor):
    unedited = replace(SPELLING, binary_edits=())
    for program, word in [(SPELLING, "was-edited"), (unedited, "as-written")] * 2:
        fresh, plan = Executor(executor.queue), plan_of(program)
        memory = {buffer.name: fresh.allocate(buffer) for buffer in plan.buffers}
        fresh.load(plan, memory).launch()
        assert spelled(fresh.read(memory["output"], "float32", 0, 24)) == f"{word} {word} ok"


def test_the_c_runtime_does_the_same_from_a_bundle_that_older_ones_refuse(harness, tmp_path):
    lay_out(tmp_path, [BundledLayer(layer=LAYER, method="direct", plan=plan_of(SPELLING))])
    for builds in (1, 0):
        assert len(harness("run", tmp_path, TUNER_CACHE=str(tmp_path / "cache"))) == builds
        assert spelled(np.fromfile(tmp_path / "0.output", np.float32)) == "was-edited was-edited ok"
