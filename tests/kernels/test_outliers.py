"""A NaN, an infinity or a huge value changes only the outputs that read it, whatever the method."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.layers import random_case
from tuner import Convolution, Layer
from tuner.kernels.core.operands import Operands
from tuner.kernels.reference.convolution import convolve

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
            np.testing.assert_array_equal(y[~apart], expected[~apart])


@pytest.mark.parametrize(
    ("method", "params", "layout", "dtype"),
    [
        ("winograd", {"tile": "4x4"}, "nhwc", "f32"),
        ("winograd", {"tile": "6x6"}, "nchw", "f32"),
        ("winograd", {"tile": "4x4", "form": "fused"}, "nhwc", "f16"),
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
