"""Loops that are written out for Mesa, run on the CPU runtime. tests/mobile has Mesa itself."""

import random
from dataclasses import replace

import pytest

from tests.layers import error_limit, random_case
from tuner.device.measure.answers import Answers
from tuner.device.opencl.checker import Checker
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.text.unroll import unrolled


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize(
    ("loop", "expected"),
    [
        ("UNROLL for (int i = 0; i < N; i++) f(i); g();", "{ {int i = 0; f(i);} {int i = 1; f(i);} } g();"),
        (
            "UNROLL for (uint i = 1; i < 2 * N; i += N) if (i) f(); else { g(); } h();",
            "{ {uint i = 1; if (i) f(); else { g(); }} {uint i = 3; if (i) f(); else { g(); }} } h();",
        ),
        (
            "UNROLL for (int i = 1; i < N; i++) UNROLL for (int j = 0; j < 1; j++) { continue; }",
            "{ {int i = 1; do { { {int j = 0; do { { continue; } } while (0);} } } while (0);} }",
        ),
        ("UNROLL for (int i = N; i < N; i++) f();", "{ }"),
        ("UNROLL for (int i = 0; i < count; i++) f(i);", None),
        ("UNROLL for (int i = N; i > 0; i /= 2) f(i);", None),
        ("for (int i = 0; i < N; i++) f(i);", None),
    ],
)
def test_only_marked_loops_with_known_ends_are_written_out(loop, expected):
    assert squeezed(unrolled(f"#define N 2\n{loop}")) == squeezed(f"#define N 2 {expected or loop}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "dtype"),
    [("direct", "f16"), ("implicit-gemm", "qasymm8"), ("winograd", "f32"), ("fft", "f32")],
)
def test_the_text_for_mesa_gives_the_right_answer(executor, method, dtype):
    mesa = replace(executor.target, platform="rusticl", features=())
    layer, params = random_case(random.Random(method), mesa, method, dtype, "nhwc")
    plan = make_plan(layer, method, params, mesa)
    assert all(one.compiled_source.count("UNROLL") < one.source.count("UNROLL") for one in plan.programs)
    error, _ = Checker(executor, Answers.compute(layer, 0, whole=True)).check(plan)
    assert error <= error_limit(layer, params), (layer, params)
