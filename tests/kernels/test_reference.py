"""The reference against the definitions, written out in loops and Python integers."""

import math
import random

import numpy as np
import pytest

from tests.answers import convolve
from tests.layers import random_layer
from tuner import Layer
from tuner.kernels.core.operands import Operands
from tuner.kernels.reference.convolution import rescale
from tuner.kernels.reference.random_operands import RandomOperands


def whole_input(problem):
    return np.concatenate(list(problem.input_pieces())).reshape(problem.layer.input_shape)


@pytest.mark.parametrize("seed", range(40))
def test_it_is_the_definition(seed):
    layer = random_layer(random.Random(seed), "direct")
    layer = Layer.from_columns(layer.to_columns() | {"bias": False, "activation": None})
    problem = RandomOperands(layer, seed)
    x, weights = whole_input(problem).astype(float), problem.operands.weights
    wanted = np.zeros(layer.output_shape)
    groups = x.reshape(*x.shape[:3], layer.groups, -1)
    filters = weights.reshape(layer.groups, -1, *weights.shape[1:])
    for oy, ox, ky, kx in np.ndindex(layer.out_height, layer.out_width, *layer.kernel):
        iy = oy * layer.stride[0] + ky * layer.dilation[0] - layer.padding[0]
        ix = ox * layer.stride[1] + kx * layer.dilation[1] - layer.padding[2]
        if 0 <= iy < layer.height and 0 <= ix < layer.width:
            products = np.einsum("ngc,gkc->ngk", groups[:, iy, ix], filters[..., ky, kx])
            wanted[:, oy, ox] += products.reshape(layer.batch, -1)
    np.testing.assert_allclose(convolve(layer, problem.operands, x), wanted, atol=1e-11)


@pytest.mark.parametrize(
    ("activation", "wanted"),
    [(None, [-3, 2, 8]), ("relu", [0, 2, 8]), ("relu6", [0, 2, 6]), ("prelu", [-0.75, 2, 8])],
)
def test_bias_comes_before_the_activation(activation, wanted):
    layer = Layer(1, 3, 1, 1, 1, bias=True, activation=activation)
    operands = Operands(
        np.ones((1, 1, 1, 1)), np.ones(1), np.array([0.25]) if activation == "prelu" else None
    )
    assert convolve(layer, operands, np.array([-4.0, 1, 7]).reshape(1, 1, 3, 1)).ravel().tolist() == wanted


def test_rescaling_follows_acls_steps():
    def by_hand(total, multiplier):
        fraction, exponent = math.frexp(multiplier)
        product = total * 2 ** max(exponent, 0) * round(fraction * 2**31)
        nudged = product + (2**30 if product >= 0 else 1 - 2**30)
        high = abs(nudged) // 2**31
        whole, rest = divmod(high, 2 ** max(-exponent, 0))
        return int(math.copysign(whole + (2 * rest >= 2 ** max(-exponent, 0)), nudged))

    rng = np.random.default_rng(0)
    sums = rng.integers(-(10**5), 10**5, 5000)
    multipliers = np.concatenate([2 ** rng.uniform(-40, 3, 4000), 2.0 ** rng.integers(-4, 1, 1000)]).astype(
        np.float32
    )
    assert rescale(sums, multipliers).tolist() == list(map(by_hand, sums.tolist(), multipliers.tolist()))
    assert rescale(np.array([1]), np.float32([0.25])).tolist() == [1]  # two roundings; one would give 0


@pytest.mark.parametrize(
    "layer",
    [
        Layer(300, 200, 32, 8, 3),
        Layer(1, 200_000, 8, 8, (1, 3), layout="nchw"),
        Layer(9, 9, 16, 64, 3, batch=700),
    ],
)
def test_strips_cover_a_large_output_once_and_the_sample_meets_every_border(layer):
    problem = RandomOperands(layer, 0)
    whole = convolve(layer, problem.operands, whole_input(problem))
    whole = np.moveaxis(whole, 1, 3) if layer.layout == "nchw" else whole
    covered, sampled = np.zeros((2, *whole.shape[:3]), int)
    for boxes, count in ((problem.strips(), covered), (problem.sample(), sampled)):
        assert len(boxes) > 1
        for box in boxes:
            place = tuple(slice(axis.start, axis.stop) for axis in box)
            count[place] += 1
            np.testing.assert_allclose(problem.reference(box), whole[place], atol=1e-11)
    assert (covered == 1).all()
    assert sampled.any(axis=0)[[0, 0, -1, -1], [0, -1, 0, -1]].all()
    assert sampled[0].any()
    assert sampled[-1].any()


@pytest.mark.parametrize("dtype", ["qasymm8", "qasymm8_signed"])
def test_quantised_problems_use_the_range_without_saturating(dtype):
    problem = RandomOperands(Layer(12, 12, 16, 16, 3, dtype=dtype, bias=True), 0)
    values, counts = np.unique(problem.reference(problem.strips()[0]), return_counts=True)
    assert len(values) > 150
    assert counts.max() < 0.05 * counts.sum()
