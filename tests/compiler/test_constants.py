"""What is worked out while an ONNX model loads, and what must not be."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.compiler.reading import assert_as_onnx_runtime, interpreted
from tests.model.graphs import Net, with_lists
from tuner import InputError
from tuner.compiler.planning import tuned_layers
from tuner.compiler.readers.formats import open_model
from tuner.compiler.readers.onnx.constants import fold

RNG = np.random.default_rng(0)
IMAGE, KERNELS = (RNG.standard_normal(shape, np.float32) for shape in ((2, 3, 4, 5), (3, 3, 2, 2)))
STATISTICS = RNG.random((4, 3), np.float32) + 0.5
WHOLE, DIVISORS = np.array([7, -7, 7, -(2**60) - 1]), np.array([2, 2, -2, 3])
OVERHANGING = {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}

# The operator set, the operator, its inputs and its attributes.
CASES = [
    *(
        (opset, kind, [IMAGE], axis)
        for opset in (9, 11, 13)
        for kind in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ({}, {"axis": 2})
    ),
    *((opset, "BatchNormalization", [IMAGE, *STATISTICS], {"momentum": 0.5}) for opset in (9, 15)),
    *((11, "Unsqueeze", [WHOLE], {"axes": axes}) for axes in ([-3, -1], [2, 0])),
    (11, "Squeeze", [IMAGE[:1, :, :1]], {"axes": [2, 0]}),
    (13, "Squeeze", [IMAGE[:1, :, :1], np.zeros(0, np.int64)], {}),
    (9, "Upsample", [IMAGE, [1, 1, 1.5, 2]], {"mode": "linear"}),
    (10, "Resize", [IMAGE, [1, 1, 0.6, 1.5]], {}),
    (13, "Resize", [np.int32([[1, 2], [3, 4]]), "", "", [3, 4]], {}),
    (11, "AveragePool", [IMAGE], OVERHANGING | {"count_include_pad": 1}),
    (11, "MaxPool", [IMAGE], {"kernel_shape": [2, 2], "pads": [1, 1, 0, 0]}),
    (11, "Conv", [IMAGE, KERNELS], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    (11, "ConvTranspose", [IMAGE, KERNELS], {"dilations": [2, 2], "pads": [1, 0, 0, 1]}),
    (9, "Clip", [IMAGE], {"min": 0.5}),
    (9, "Pad", [IMAGE], {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "value": 3.0}),
    (13, "Slice", [WHOLE, [-9], [-9], [0], [-1]], {}),
    (11, "OneHot", [[0.9, 2.5], 3.0, [0.0, 1.0]], {}),
    (13, "Div", [WHOLE, DIVISORS], {}),
    *((13, "Mod", [np.int32([7, -7]), np.int32([-2, 2])], {"fmod": fmod}) for fmod in (0, 1)),
    (13, "Pow", [np.int32([2, 3]), [0.5, 2]], {}),
    (13, "Cast", [[1.7, -1.7]], {"to": TensorProto.INT32}),
    (13, "ReduceSumSquare", [np.int32([2, 3])], {}),
    (11, "ReduceSum", [np.ones((3000, 2), np.float16)], {"axes": [0]}),
    (13, "Mul", [np.float16([1.001, 3.3]), np.float16([1.001, 3.3])], {}),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[1]}-{case[0]}")
def test_a_constant_has_the_meaning_and_the_type_that_its_operator_set_gives(case):
    opset, kind, inputs, attributes = case
    net = Net(opset=opset)
    y = net.add(kind, *inputs, **attributes)
    ours, theirs = fold(net.nodes[0], opset, net.constants)[y], net.values[y]
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if theirs.dtype == np.float32:
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6)
    else:
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("opset", "kind", "inputs", "attributes", "message"),
    [
        (13, "RNN", [IMAGE[0], IMAGE[:1, 0], IMAGE[:1, 0, :, :4]], {"clip": 0.1}, "even on constants"),
        (
            13,
            "Resize",
            [np.int32([[1, 2]]), "", "", [1, 4]],
            {"mode": "linear"},
            "round values of type int32",
        ),
        (13, "Dropout", [IMAGE, 0.5, True], {}, "training_mode"),
        (13, "Unsqueeze", [IMAGE], {"axes": [0]}, "fails on the constants"),
        (13, "SplitToSequence", [IMAGE], {}, "sequences"),
    ],
)
def test_a_constant_that_we_cannot_vouch_for_is_refused(opset, kind, inputs, attributes, message):
    names = ["" if isinstance(one, str) else f"c{at}" for at, one in enumerate(inputs)]
    feed = {name: np.asarray(one) for name, one in zip(names, inputs, strict=True) if name}
    with pytest.raises(InputError, match=message):
        fold(helper.make_node(kind, names, ["y"], **attributes), opset, feed)


@pytest.mark.parametrize(
    "kind",
    ["RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial"],
)
def test_random_operators_are_refused(tmp_path, kind):
    net = Net(opset=17)
    sized = kind in ("RandomNormal", "RandomUniform")
    noise = net.add(kind, shape=[1, 4]) if sized else net.add(kind, np.full((1, 4), 0.25), seed=1.0)
    y = net.add("Add", net.input(1, 4), net.add("Cast", noise, to=TensorProto.FLOAT))
    with pytest.raises(InputError, match=f"not supported: {kind};"):
        open_model(net.save(tmp_path, y))


def test_a_constant_node_may_have_outputs_that_nothing_reads(tmp_path):
    net = Net()
    _, order = net.add("TopK", net.weights(4), [2], outputs=2)
    _, half = net.add("Split", net.weights(4), num_outputs=2, outputs=2)
    kept, _ = net.add("Dropout", half, outputs=2)
    assert_as_onnx_runtime(net, tmp_path, net.add("Add", net.add("Gather", net.input(4), order), kept))


@pytest.mark.parametrize("element", ["int32", "int64"])
def test_what_follows_an_embedding_runs_on_the_device(tmp_path, element):
    net = Net(opset=13)
    rows = net.add("Gather", net.weights(9, 4), net.given(np.array([[3, 0, -1, 3]], element), "tokens"))
    sums = net.add("Conv", net.add("Transpose", rows, perm=[0, 2, 1]), net.weights(3, 4, 2))
    y = net.add("BatchNormalization", sums, *STATISTICS)
    assert_as_onnx_runtime(net, tmp_path, y)
    assert (
        len(tuned_layers(open_model(net.save(tmp_path, y)).graph("f32", {"tokens": (1, 4)}, {}).steps)) == 1
    )


@pytest.mark.parametrize("source", ["Gather", "Cast", "Where"])
def test_operators_that_we_lack_are_named_if_they_read_floats_from_a_setting(tmp_path, source):
    net = Net()
    mask = net.given(np.array([[1, 0], [0, 1]]))
    floats = {
        "Gather": lambda: net.add("Gather", net.weights(2), mask),
        "Cast": lambda: net.add("Cast", mask, to=TensorProto.FLOAT),
        "Where": lambda: net.add("Where", net.add("Equal", mask, 1), 0.0, -9.0),
    }[source]()
    with pytest.raises(InputError, match="not supported: Det, EyeLike"):
        open_model(net.save(tmp_path, net.add("Det", net.add("EyeLike", floats))))


@pytest.mark.parametrize(
    ("kind", "more", "attributes", "is_setting"),
    [
        ("Abs", [], {}, False),
        ("CumSum", [0], {}, False),
        ("Pow", [np.int32(5)], {}, False),
        ("Pow", [0.5], {}, True),
        ("ReduceL2", [], {}, True),
        ("NonZero", [], {}, True),
        ("Cast", [], {"to": TensorProto.DOUBLE}, True),
    ],
)
def test_whole_numbers_are_data_unless_only_the_host_can_work_them_out(
    tmp_path, kind, more, attributes, is_setting
):
    net = Net()
    result = net.add(kind, net.given(np.int32([9, 0, 16, 5]), "whole"), *more, **attributes)
    y = net.add("Mul", net.input(1), net.add("Cast", result, to=TensorProto.FLOAT))
    assert_as_onnx_runtime(net, tmp_path, y)
    assert open_model(net.save(tmp_path, y)).inputs["whole"].is_setting == is_setting


def test_a_constant_that_is_cast_like_data_stays_a_constant(tmp_path):
    net = Net()
    x = net.input(1, 1, 2, 2)
    assert_as_onnx_runtime(net, tmp_path, net.add("Resize", x, "", net.add("CastLike", [1, 1, 2, 3], x)))


def test_a_setting_decides_scales_and_indices_and_is_data_too(tmp_path):
    net = Net()
    factors = net.add("Cast", net.given(np.array([3, 5]), "factors"), to=TensorProto.FLOAT)
    scales = net.add("Concat", np.ones(2), net.add("Floor", net.add("Div", factors, 1.5)), axis=0)
    resized = net.add("Resize", net.input(1, 2, 3, 4), "", scales)
    picked = net.add("Gather", resized, net.add("CumSum", "factors", 0), axis=3)
    by_size = net.add("Sin", net.add("Cast", net.add("Shape", "factors"), to=TensorProto.FLOAT))
    y = net.add("Add", net.add("Mul", picked, net.add("Sqrt", factors)), by_size)
    assert_as_onnx_runtime(net, tmp_path, y)


def test_an_index_that_a_network_computes_is_not_worked_out_on_the_host(tmp_path):
    net = Net()
    rows = net.add("Gather", net.weights(9, 4), net.given(np.array([3, 0]), "tokens"))
    best = net.add("ArgMax", net.add("MatMul", rows, net.weights(4, 9)), axis=1)
    y = net.add("Gather", net.weights(9, 4), best)
    assert_as_onnx_runtime(net, tmp_path, y)
    assert not open_model(net.save(tmp_path, y)).inputs["tokens"].is_setting


@pytest.mark.parametrize("opset", [11, 13])
def test_folded_weights_still_make_a_tuned_layer(tmp_path, opset):
    net = Net(opset=opset)
    normal = net.add("BatchNormalization", net.weights(2, 3), *STATISTICS)
    y = net.add("Conv", net.input(1, 3, 4, 4), with_lists(net, "Unsqueeze", normal, 13, {"axes": [3, 2]}))
    path = net.save(tmp_path, y)
    np.testing.assert_allclose(interpreted(path, net.feed)[0], net.values[y], 1e-4, 1e-5)
    assert len(tuned_layers(open_model(path).graph("f32", {"x": (1, 3, 4, 4)}, {}).steps)) == 1


def test_weights_that_a_training_batch_norm_standardises_are_constants(tmp_path):
    net = Net()
    statistics = (net.weights(6), net.weights(6), np.zeros(6), np.ones(6))
    rows, *_ = net.add(
        "BatchNormalization", 3 + net.weights(1, 6, 36), *statistics, training_mode=1, outputs=3
    )
    y = net.add("Conv", net.input(1, 4, 5, 5), net.add("Reshape", rows, [6, 4, 3, 3]))
    assert_as_onnx_runtime(net, tmp_path, y)
