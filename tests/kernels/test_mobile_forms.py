"""The forms for Mali and Adreno, on the CPU runtime. The vendors' dot products are written out in plain C."""

import random
from dataclasses import replace

import pytest

from tests.layers import error_limit, random_case
from tuner import Layer
from tuner.device.measure.answers import Answers
from tuner.device.opencl.checker import Checker
from tuner.kernels.core import watchdog
from tuner.kernels.core.plan import Program
from tuner.kernels.core.target import Target
from tuner.kernels.matmul.feature import Claims
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.probes.features import claimed

# Arm's takes two vectors of one type. Qualcomm's takes a word of signed bytes, then one of unsigned bytes.
VENDORS_DOTS = """
#define SUM(v) ((v).x + (v).y + (v).z + (v).w)
#define arm_dot_acc(a, b, sum) ((sum) + SUM(convert_int4(a) * convert_int4(b)))
#define qcom_dot8_acc(a, b, sum) arm_dot_acc(as_char4(a), as_uchar4(b), sum)
"""
EXTENSIONS = ["cl_arm_integer_dot_product_accumulate_int8", "cl_qcom_dot_product8"]
MALI = Target(name="Mali-G52", compute_units=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "dtype"),
    [
        ("images", "f32"),
        ("images", "f16"),
        *((form, dtype) for form in ("dots_arm", "dots_qcom") for dtype in ("qasymm8", "qasymm8_signed")),
    ],
)
def test_random_layers(executor, form, dtype):
    if not executor.target.max_image_size[0]:
        pytest.skip("this runtime has no images")
    target = replace(
        MALI, max_image_size=executor.target.max_image_size, features=claimed(Claims(EXTENSIONS))
    )
    layer, params = random_case(random.Random(form + dtype), target, "implicit-gemm", dtype, "nhwc", form)
    assert params["form"] == form
    plan = make_plan(layer, "implicit-gemm", params, target)
    prepare, run = (
        tuple(
            replace(one, program=Program(VENDORS_DOTS + one.program.source, one.program.options))
            for one in launches
        )
        for launches in (plan.prepare, plan.run)
    )
    checker = Checker(executor, Answers.compute(layer, 0, whole=True))
    error, _ = checker.check(replace(plan, prepare=prepare, run=run))
    assert error <= error_limit(layer, params), (layer, params)


@pytest.mark.parametrize("method", ["direct", "implicit-gemm", "winograd"])
@pytest.mark.parametrize("run_us", [3e5, 4e6])
def test_a_slow_run_is_cut_into_launches_of_a_tenth_of_a_second(method, run_us):
    layer = Layer(56, 56, 64, 64, 3, padding=1, batch=4)
    plan = make_plan(layer, method, make_space(layer, method, MALI).default, MALI)
    cut = watchdog.at_speed(plan, run_us, MALI)
    for kernel in {launch.kernel for launch in plan.run}:
        before, after = ([one for one in each.run if one.kernel == kernel] for each in (plan, cut))
        groups = [[at for one in own for at in groups_of(one)] for own in (before, after)]
        assert groups[0] == groups[1]
        assert max(one.groups for one in after) / len(groups[0]) * run_us <= 1e5
    assert watchdog.at_speed(plan, 9e4, MALI) == plan
    assert watchdog.at_speed(plan, run_us, Target(vendor="NVIDIA")) == plan


def groups_of(launch):
    return range(launch.first_group, launch.first_group + launch.groups)
