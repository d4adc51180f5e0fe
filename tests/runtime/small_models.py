"""Models that take next to no time."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

from tuner.kernels.core.plan import Buffer, Launch, Plan, Program
from tuner.kernels.steps.model_plan import ModelPlan, StepPlan
from tuner.runtime.models import BundledModel

SCALE = Program(
    "__kernel void scale(__global float *y, __global const float *x, __global const float *w) {"
    " y[get_global_id(0)] = x[get_global_id(0)] * w[get_global_id(0)]; }"
)


def toy_model(size, weight_count=8, steps=2):
    """y = x * w**3 for each step, where w**3 is prepared through a temporary buffer. It needs no check."""
    x, y = (Buffer(role, role, (1, size), "float32") for role in ("input", "output"))
    between, made = Buffer("between", "workspace", (size,), "float32"), []
    for step in range(steps):
        own = [
            Buffer(f"{step} {role}", role, (weight_count,), "float32")
            for role in ("given", "temporary", "prepared")
        ]
        w, square, cube = (one.name for one in own)
        last = (y if step == steps - 1 else between).name, (between if step else x).name, cube
        launches = [
            Launch("", SCALE, "scale", args, size, 1) for args in ((square, w, w), (cube, square, w), last)
        ]
        plan = Plan((x, y, between, *own), tuple(launches[:2]), (launches[2],))
        values = np.random.default_rng(step).uniform(0.99, 1.01, weight_count).astype(np.float32)
        made.append(StepPlan("", "", plan, {w: values}))
    return BundledModel(name=f"toy {size}", dtype="f32", plan=ModelPlan({"x": x}, {"y": y}, tuple(made)))


def save_onnx(path, nodes, inputs, outputs, **weights):
    """`inputs` gives each one's type and shape."""
    graph = helper.make_graph(
        nodes,
        "small",
        [helper.make_tensor_value_info(name, *facts) for name, facts in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path
