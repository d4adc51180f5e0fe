"""Run by test_oclgrind.py inside the simulator: buffers have no guard bytes, so any stray access shows."""

import random
import sys
from dataclasses import replace

import pyopencl as cl

from tests.layers import KINDS, error_limit, random_case
from tuner import Layer
from tuner.device.discovery.listing import candidates
from tuner.device.measure.answers import Answers
from tuner.device.opencl.checker import Checker
from tuner.device.opencl.executor import Executor
from tuner.device.opencl.platforms import devices
from tuner.kernels.methods import make_plan, make_space

executor = Executor.open(devices()[candidates(devices(), "oclgrind")[0]])
target = executor.target


def cases(count):
    """Every form of every method in turn, over the types and layouts."""
    rng = random.Random(int(sys.argv[2]))
    for turn in range(count):
        for index, (method, dtype, layout) in enumerate(KINDS):
            forms = {start["form"] for start in make_space(Layer(8, 8, 4, 4, 3), method, target).starts}
            form = sorted(forms)[(turn + index // 2) % len(forms)]
            while True:
                layer, params = random_case(rng, target, method, dtype, layout, form)
                plan = make_plan(layer, method, params, target)
                if plan.operations + sum(buffer.size_bytes for buffer in plan.buffers) < 150_000:
                    yield layer, params, plan
                    break


if sys.argv[1] == "broken":  # shows that the simulator's findings reach the test
    layer = Layer(4, 4, 4, 4, 1)
    plan = make_plan(layer, "direct", make_space(layer, "direct", target).default, target)
    short = tuple(replace(b, shape=(4,)) if b.name == "packed" else b for b in plan.buffers)
    Checker(executor, Answers.compute(layer, 0, whole=True)).check(replace(plan, buffers=short))
else:
    for layer, params, plan in cases(int(sys.argv[1])):
        print(layer.describe(), params, file=sys.stderr, flush=True)
        try:
            error, _ = Checker(executor, Answers.compute(layer, 0, whole=True)).check(plan)
        except cl.LogicError as refusal:  # its optimiser can make an intrinsic that its interpreter lacks
            assert refusal.code == cl.status_code.INVALID_KERNEL_NAME
            continue
        assert error <= error_limit(layer, params), error
        print(*{launch.kernel for launch in plan.prepare + plan.run})
