"""8-bit TFLite operators against LiteRT's reference kernels."""

import numpy as np
import pytest
import tflite

from tests.compiler.reading import interpreted, steps_of
from tests.model.graphs import assert_close
from tests.sources.tflite_builder import ModelBuilder
from tuner import Model
from tuner.cli.models.peers import open_peer

SHAPE = (2, 7, 6, 8)
STRIDES = {"StrideH": 2, "StrideW": 1}
POOL = {"FilterHeight": 3, "FilterWidth": 2, "StrideH": 2, "StrideW": 1}


class Quantised:
    """Builds a model whose tensors have one 8-bit type."""

    def __init__(self, element, seed):
        self.element, self.rng, self.model = element, np.random.default_rng(seed), ModelBuilder()
        self.feed, self.inputs, self.scale = {}, [], 0.05 + 0.1 * self.rng.random()
        self.like_x = self.scaling(self.scale)
        self.x = self.input(SHAPE, self.like_x)

    def scaling(self, scale, zero=None):
        return [scale], [np.iinfo(self.element).min + (self.rng.integers(100, 156) if zero is None else zero)]

    def values(self, shape, element=None):
        limits = np.iinfo(element or self.element)
        return self.rng.integers(limits.min + 1, limits.max + 1, shape).astype(limits.dtype)

    def input(self, shape, scaling=None):
        name = f"x{len(self.feed)}"
        self.feed[name] = self.values(shape)
        self.inputs.append(
            self.model.tensor(shape, self.element, name, scaling=scaling or self.scaling(0.037))
        )
        return self.inputs[-1]

    def weights(self, shape, axis):
        """Returns them with their bias. Those of int8 have a scale for each channel."""
        scales = self.rng.uniform(1e-3, 3e-3, shape[axis] if self.element == "int8" else 1).astype(np.float32)
        zeros = [0] * len(scales) if self.element == "int8" else [117]
        bias = self.values([shape[axis]], "int16").astype(np.int32) // 4
        return (
            self.model.tensor(shape, self.element, value=self.values(shape), scaling=(scales, zeros, axis)),
            self.model.tensor(
                bias.shape, "int32", value=bias, scaling=(scales * np.float32(self.scale), [0] * len(scales))
            ),
        )

    def add(self, kind, inputs, options=None, scaling=None, dtype=None, **fields):
        scaling = scaling or self.scaling(0.06 + 0.1 * self.rng.random())
        return self.model.operator(
            kind, inputs, [1], options, dtype=dtype or self.element, scaling=scaling, **fields
        )

    def save(self, folder, y):
        (path := folder / "net.tflite").write_bytes(self.model.finish(self.inputs, [y]))
        return path


def transposed(net):
    weights, bias = net.weights((4, 3, 3, 8), 0)
    return net.add(
        "TRANSPOSE_CONV",
        [net.model.ints([2, 14, 6, 4]), weights, net.x, bias],
        "TransposeConvOptions",
        **STRIDES,
    )


def other_type(net):
    other = "int8" if net.element == "uint8" else "uint8"
    return net.add("QUANTIZE", [net.x], scaling=([0.04], [np.iinfo(other).min + 120]), dtype=other)


EXACT = {
    "conv": lambda n: n.add(
        "CONV_2D", [n.x, *n.weights((5, 3, 2, 8), 0)], "Conv2DOptions", FusedActivationFunction=3, **STRIDES
    ),
    "depthwise": lambda n: n.add(
        "DEPTHWISE_CONV_2D",
        [n.x, *n.weights((1, 3, 3, 16), 3)],
        "DepthwiseConv2DOptions",
        DepthMultiplier=2,
        **STRIDES,
    ),
    "transposed": transposed,
    "fully connected": lambda n: n.add(
        "FULLY_CONNECTED", [n.x, *n.weights((90, 8), 0)], "FullyConnectedOptions", FusedActivationFunction=1
    ),
    **{
        kind: lambda n, kind=kind: n.add(kind.upper(), [n.x, n.input([6, 8])], f"{kind}Options")
        for kind in ("Add", "Sub", "Mul")
    },
    "average pool": lambda n: n.add("AVERAGE_POOL_2D", [n.x], "Pool2DOptions", n.like_x, **POOL),
    "max pool": lambda n: n.add("MAX_POOL_2D", [n.x], "Pool2DOptions", n.like_x, **POOL),
    "mean": lambda n: n.add("MEAN", [n.x, n.model.ints([1])], "ReducerOptions"),
    "relu6": lambda n: n.add("RELU6", [n.x]),
    "requantise": other_type,
    "pad": lambda n: n.add("PAD", [n.x, n.model.ints([[0, 0], [1, 2], [0, 1], [0, 0]])], None, n.like_x),
    "concatenation": lambda n: n.add(
        "CONCATENATION", [n.x, n.input(SHAPE, n.like_x)], "ConcatenationOptions", n.like_x, Axis=2
    ),
    "nearest": lambda n: n.add(
        "RESIZE_NEAREST_NEIGHBOR", [n.x, n.model.ints([9, 12])], "ResizeNearestNeighborOptions", n.like_x
    ),
}
IN_FLOATS = {
    "softmax": lambda n: n.add("SOFTMAX", [n.x], "SoftmaxOptions", n.scaling(1 / 256, 0), Beta=1.0),
    "logistic": lambda n: n.add("LOGISTIC", [n.x], None, n.scaling(1 / 256, 0)),
    "tanh": lambda n: n.add("TANH", [n.x], None, n.scaling(1 / 128, 128)),
    "hard swish": lambda n: n.add("HARD_SWISH", [n.x]),
    "leaky relu": lambda n: n.add("LEAKY_RELU", [n.x], "LeakyReluOptions", Alpha=0.1),
    "bilinear": lambda n: n.add(
        "RESIZE_BILINEAR", [n.x, n.model.ints([9, 12])], "ResizeBilinearOptions", n.like_x
    ),
}


def reference(path, feed):
    return next(iter(open_peer(path, {}, 1, plain=True).run(feed).values()))


@pytest.mark.parametrize("element", ["int8", "uint8"])
@pytest.mark.parametrize("name", [*EXACT, *IN_FLOATS])
def test_operator(tmp_path, name, element):
    for seed in range(3):
        net = Quantised(element, seed)
        path = net.save(tmp_path, (EXACT | IN_FLOATS)[name](net))
        (ours,), theirs = interpreted(path, net.feed), reference(path, net.feed)
        assert ours.shape == theirs.shape and len(np.unique(theirs)) > 20
        assert np.abs(ours.astype(int) - theirs).max() <= (name in IN_FLOATS)
        in_floats = any(
            "float" in formula.types for step in steps_of(path, net.feed) for formula in step.formulas
        )
        assert in_floats == (name in IN_FLOATS)


def test_floats_are_quantised_with_halves_away_from_zero(tmp_path):
    model, feed = ModelBuilder(), {"x": np.arange(-300, 300, dtype=np.float32) / 8}
    x = model.tensor([600], name="x")
    y = model.operator(
        "DEQUANTIZE", [model.operator("QUANTIZE", [x], [600], dtype="int8", scaling=([0.25], [3]))], [600]
    )
    (path := tmp_path / "net.tflite").write_bytes(model.finish([x], [y]))
    np.testing.assert_array_equal(interpreted(path, feed)[0], reference(path, feed))


def test_only_the_weights_may_have_8_bits(tmp_path):
    model, rng = ModelBuilder(), np.random.default_rng(0)
    whole, scales = (
        rng.integers(-127, 128, (5, 1, 1, 8), np.int8),
        rng.uniform(0.01, 0.02, 5).astype(np.float32),
    )
    x, feed = model.tensor(SHAPE, name="x"), {"x": rng.standard_normal(SHAPE, np.float32)}
    weights = model.tensor(whole.shape, "int8", value=whole, scaling=(scales, [0] * 5, 0))
    y = model.conv([x, weights, model.weights(5)], [1], Padding=tflite.Padding.VALID)
    (path := tmp_path / "net.tflite").write_bytes(model.finish([x], [y]))
    assert_close(interpreted(path, feed)[0], feed["x"] @ whole[:, 0, 0].T * scales, 1e-6)
    assert_close(interpreted(path, feed)[0], reference(path, feed), 2e-2)  # which quantises the input too
    assert [step.source.has_bytes for step in steps_of(path, feed)] == [True]


def residual_block(folder):
    net, plain = Quantised("uint8", 0), {"StrideH": 1, "StrideW": 1}
    x = net.add("CONV_2D", [net.x, *net.weights((32, 3, 3, 8), 0)], "Conv2DOptions", net.like_x, **plain)
    y = net.add("CONV_2D", [x, *net.weights((32, 1, 1, 32), 0)], "Conv2DOptions", **plain)
    y = net.add("MEAN", [net.add("ADD", [y, x], "AddOptions"), net.model.ints([1])], "ReducerOptions")
    return net.save(folder, y), net.feed


@pytest.mark.slow
def test_a_residual_block_on_a_device_in_every_bit(tmp_path):
    path, feed = residual_block(tmp_path)
    np.testing.assert_array_equal(Model(path, device="cpu").run(None, feed)[0], reference(path, feed))
