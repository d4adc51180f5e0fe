"""A NaN, an infinity or a huge value changes only the outputs that read it, whatever the method."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.answers import convolve
from tests.kernels.emulation import SMALL_TILE, emulated
from tests.layers import random_case
from tuner import Convolution, Layer
from tuner.kernels.core.operands import Operands
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space

pytestmark = pytest.mark.slow
MARKS = (np.nan, np.inf, -np.inf, np.finfo(np.float32).min, 1e30, -1e20, 1e10)


def assert_stays_in_its_window(executor, layer, method, params):
    rng, element = np.random.default_rng(0), {"f32": np.float32, "f16": np.float16}[layer.dtype]
    depth = np.prod(layer.weight_shape[1:])
    weights = (rng.standard_normal(layer.weight_shape) / depth**0.5).astype(element)
    conv = Convolution(layer, weights, method=method, params=params, queue=executor.queue)
    for mark in MARKS[: 3 if layer.dtype == "f16" else None]:
        x = rng.standard_normal(layer.input_shape).astype(element)
        clean = convolve(layer, Operands(weights), x)
        x.flat[[0, *rng.integers(x.size, size=3)]] = mark
        with np.errstate(all="ignore"):
            expected = convolve(layer, Operands(weights), x)
        y, apart = conv(x), expected == clean
        np.testing.assert_allclose(y[apart], clean[apart], atol=1e-2, err_msg=str(mark))
        if np.isfinite(mark):
            reading = np.abs(expected) < 1e38
            np.testing.assert_allclose(y[reading], expected[reading], atol=abs(float(mark)) * 1e-4)
        else:
            # Matrix units split a float32 in two, which makes a NaN of an infinity.
            split = "mma" in params.get("form", "") and np.isnan(y)
            np.testing.assert_array_equal(y[~apart], np.where(split, np.nan, expected)[~apart])


@pytest.mark.parametrize(
    ("method", "params", "layout", "dtype"),
    [
        ("winograd", {"tile": "4x4"}, "nhwc", "f32"),
        ("winograd", {"tile": "6x6"}, "nchw", "f32"),
        ("winograd", {"tile": "4x4", "form": "fused"}, "nhwc", "f16"),
        ("winograd", {"tile": "4x4", "form": "serial"}, "nhwc", "f32"),
        ("fft", {"size": 16}, "nhwc", "f32"),
        ("fft", {"size": 8}, "nchw", "f16"),
    ],
)
def test_transforms_spread_nothing(executor, method, params, layout, dtype):
    layer = Layer(14, 20, 8, 16, 3, padding=1, batch=2, layout=layout, dtype=dtype)
    assert_stays_in_its_window(executor, layer, method, params)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", ["winograd", "fft", "direct", "implicit-gemm"])
def test_on_random_layers(executor, method, seed):
    rng = random.Random(f"{method} {seed}")
    layer, params = random_case(rng, executor.target, method, "f32", rng.choice(["nhwc", "nchw"]))
    layer = replace(layer, bias=False, activation=None)
    assert_stays_in_its_window(executor, layer, method, params)


@pytest.mark.parametrize(
    ("layer", "wanted"),
    [
        (Layer(9, 20, 3, 16, (2, 7), stride=2, padding=3, dtype="f16"), {"form": "mma_halo", "strip": 8}),
        (Layer(5, 20, 1, 8, (1, 5), dilation=(1, 2)), {"form": "mma_halo", "strip": 8}),
        (Layer(4, 21, 24, 3, (2, 5), dtype="f16"), {"form": "mma_narrow"}),
        (Layer(5, 7, 20, 12, 3, groups=2, dtype="f16"), {"form": "mma"}),
        (Layer(5, 7, 3, 12, 3, padding=1, dtype="f16"), {"form": "matrix"}),
    ],
)
def test_the_zeros_that_fill_up_a_matrix_unit_let_no_nan_in(executor, layer, wanted):
    if "subgroups" not in executor.target.features:
        pytest.skip("this runtime has no sub-groups; the `intel` extra has")
    target = replace(executor.target, features=(*executor.target.features, "mma", "cdna_f16"))
    params = make_space(layer, "implicit-gemm", target).nearest(SMALL_TILE | wanted)
    assert params["form"] == wanted["form"]
    plan, rng = emulated(make_plan(layer, "implicit-gemm", params, target)), np.random.default_rng(0)
    x, weights = (
        rng.standard_normal(shape).astype(plan.buffer("input").element)
        for shape in (layer.input_shape, layer.weight_shape)
    )
    x.flat[rng.integers(x.size, size=4)] = np.nan
    memory = {one.name: executor.allocate(one) for one in plan.buffers}
    executor.write(memory["input"], [x])
    executor.write(memory["weights"], [weights])
    executor.load(plan, memory).launch()
    expected = convolve(layer, Operands(weights), x)
    y = executor.read(memory["output"], x.dtype.name, 0, expected.size).reshape(expected.shape)
    np.testing.assert_allclose(y, expected, atol=2e-2)
