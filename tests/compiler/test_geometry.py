"""Where ONNX's Resize and pooling read, and attributes that must not be ignored."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from onnx import helper

from tests.compiler.reading import assert_as_onnx_runtime, interpreted
from tests.model.graphs import Net, assert_close
from tests.model.transformers import graph_of
from tuner import InputError, Table
from tuner.compiler.interpreter import interpret
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import tuned_layers, unchecked_plan
from tuner.compiler.readers.formats import open_model
from tuner.device.opencl.loaded_model import LoadedModel
from tuner.kernels.core.target import Target
from tuner.kernels.steps.view import Index

HALF = Fraction(1, 2)
PLACES = {
    "half_pixel": lambda at, scale, old, new: (at + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda at, scale, old, new: (at + HALF) / scale - HALF if new > 1 else 0,
    "half_pixel_symmetric": lambda at, scale, old, new: (at + HALF - HALF * new) / scale + HALF * (old - 1),
    "align_corners": lambda at, scale, old, new: Fraction(at * (old - 1), max(new - 1, 1)),
    "asymmetric": lambda at, scale, old, new: at / scale,
    "tf_half_pixel_for_nn": lambda at, scale, old, new: (at + HALF) / scale,
}
ROUNDINGS = {
    "round_prefer_floor": lambda place: math.ceil(place - HALF),
    "round_prefer_ceil": lambda place: math.floor(place + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}


def alone(folder, x, kind, *constants, opset=19, outputs=("y",), **attributes):
    """Returns our result for one node, which ONNX Runtime need not accept."""
    net = Net(opset=opset)
    net.feed["x"] = net.values["y"] = np.asarray(x, np.float32)
    names = [one if isinstance(one, str) else net._constant(one) for one in constants]
    net.nodes.append(helper.make_node(kind, ["x", *names], outputs, **attributes))
    return interpreted(net.save(folder, "y"), net.feed)[0]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("how", PLACES)
def test_nearest_resize_settles_ties_exactly(tmp_path, how, rounding):
    sized = [
        (old, Fraction(new, old), ("", [new])) for old, new in ((14, 19), (20, 6), (26, 22), (2, 41), (7, 1))
    ]
    scaled = [(old, Fraction(scale), ([scale],)) for old in (7, 22) for scale in (0.75, 1.5, 3.0)]
    for old, scale, operands in sized + scaled:
        attributes = {"coordinate_transformation_mode": how, "nearest_mode": rounding}
        new = math.floor(old * scale)
        wanted = [ROUNDINGS[rounding](PLACES[how](at, scale, old, new)) for at in range(new)]
        ours = alone(tmp_path, range(old), "Resize", "", *operands, **attributes)
        assert ours.tolist() == np.clip(wanted, 0, old - 1).tolist(), (old, scale)


@pytest.mark.parametrize("scale", [1 / 3, 0.1, 0.7, 1.2])
@pytest.mark.parametrize("how", ["asymmetric", "half_pixel"])
def test_a_scale_that_float32_cannot_hold_is_taken_as_onnx_runtime_takes_it(tmp_path, scale, how):
    net = Net()
    x, mode = net.input(30), {"coordinate_transformation_mode": how}
    resized = [net.add("Resize", x, "", [scale], nearest_mode=rounding, **mode) for rounding in ROUNDINGS]
    assert_as_onnx_runtime(net, tmp_path, *resized)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "ends", [(0.1, 0.2, 0.7, 1.0), (-0.3, 0.45, 0.9, 1.6), (1.3, 0.9, -0.2, 0.2), (2, 0, 3, 1)]
)
def test_resize_crops_and_extrapolates(tmp_path, mode, ends):
    net = Net()
    x, roi = net.input(1, 2, 6, 7), np.float32([0, 0, *ends[:2], 1, 1, *ends[2:]])
    sizes = ([1, 2, 9, 4], [1, 2, 1, 10])
    assert_as_onnx_runtime(
        net, tmp_path, *(net.add("Resize", x, roi, "", one, mode=mode, **CROP) for one in sizes)
    )


def test_an_axis_that_keeps_its_size_is_still_cropped(tmp_path):
    x = [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
    ours = alone(tmp_path, x, "Resize", [0.625, 1.125], "", [5], axes=[-1], mode="linear", **CROP)
    assert ours.tolist() == [[2.5, 3, 3.5, 4, 9], [7.5, 8, 8.5, 9, 9]]


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize("ceil", [0, 1])
@pytest.mark.parametrize("counted", [None, 0, 1], ids=["max", "average", "average with padding"])
def test_a_window_may_be_larger_than_its_input(tmp_path, opset, ceil, counted):
    net = Net(opset=opset)
    kind, more = ("MaxPool", {}) if counted is None else ("AveragePool", {"count_include_pad": counted})
    x, outputs = net.input(1, 2, 2, 7), []
    for (taps, stride), before, after in itertools.product([(3, 2), (5, 4), (40, 40)], (0, 2), (0, 1)):
        window = {"kernel_shape": [taps, 2], "strides": [stride, 2], "pads": [before, 0, after, 1]}
        outputs.append(net.add(kind, x, ceil_mode=ceil, **window, **more))
    assert_as_onnx_runtime(net, tmp_path, *outputs)


def test_a_dilated_window_may_be_larger_than_its_input(tmp_path):
    net = Net()
    x, window = net.input(1, 2, 5), {"kernel_shape": [9], "dilations": [2], "strides": [2], "pads": [7, 6]}
    pools = [
        net.add(kind, x, ceil_mode=ceil, **window) for kind in ("MaxPool", "AveragePool") for ceil in (0, 1)
    ]
    assert_as_onnx_runtime(net, tmp_path, *pools)


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("more", [{"ceil_mode": 1}, {"auto_pad": "SAME_UPPER"}])
def test_a_huge_window_reads_only_its_input(tmp_path, kind, more):
    net = Net()
    y = net.add(kind, net.input(1, 3, 4, 5), kernel_shape=[10**5] * 2, strides=[10**5] * 2, **more)
    assert_as_onnx_runtime(net, tmp_path, y)
    graph = open_model(net.save(tmp_path, y)).graph("f32", {"x": (1, 3, 4, 5)}, {})
    assert math.prod(graph.steps[0].source.terms.formula.shape) == 3 * 4 * 5


@pytest.mark.parametrize(
    ("kind", "constants", "attributes"),
    [
        ("Gemm", [np.ones((3, 2)), [np.nan]], {"beta": 0.0}),
        ("Flatten", [], {"axis": -2}),
        ("Flatten", [], {"axis": 2}),
        ("Squeeze", [np.zeros(0, np.int64)], {}),
        ("Clip", [1.0, -1.0], {}),
        ("Slice", [[-9], [-9], [1], [-1]], {}),
        ("Pad", [[0, -1, 0, 1]], {"mode": "reflect"}),
    ],
)
def test_rare_forms_mean_what_onnx_runtime_computes(tmp_path, kind, constants, attributes):
    net = Net()
    assert_as_onnx_runtime(net, tmp_path, net.add(kind, net.input(1, 3), *constants, **attributes))


@pytest.mark.parametrize(
    ("kind", "constants", "attributes", "message"),
    [
        ("MaxPool", [], {"kernel_shape": [6], "strides": [2]}, "leaves no output"),
        ("MaxPool", [], {"kernel_shape": [2], "auto_pad": "SAME"}, "auto_pad SAME"),
        ("Conv", [np.ones((1, 2, 2))], {"kernel_shape": [3]}, "kernel_shape"),
        ("BatchNormalization", np.ones((4, 2)), {"opset": 9, "outputs": list("yabcd")}, "training_mode"),
        ("Resize", ["", [1.0, 1, 2]], {"mode": "area"}, "mode area"),
        ("Split", [[1, 2]], {"axis": 2, "outputs": ["y", "z"]}, "cannot be split"),
        ("Pad", [[0, 0, -5, 0, 0, 3]], {}, "cut more"),
        ("Concat", ["x"], {"axis": 3}, "no axis 3"),
        ("Transpose", [], {"perm": [0, 1, 1]}, "no order"),
        ("Gemm", [np.ones((4, 1)), np.ones(3)], {}, "does not fit"),
    ],
)
def test_what_we_cannot_honour_is_refused(tmp_path, kind, constants, attributes, message):
    with pytest.raises(InputError, match=f"{kind} y: .*{message}"):
        alone(tmp_path, np.ones((1, 2, 4)), kind, *constants, **attributes)


@pytest.mark.parametrize("seed", range(20))
def test_a_convolution_keeps_only_the_taps_that_ever_read_its_input(tmp_path, seed):
    net = Net(seed)
    sizes, gaps, strides = (net.rng.integers(1, most, 2).tolist() for most in (6, 7, 3))
    y = net.conv(
        net.input(1, 2, *sizes), 3, 5, pads=[2 * gap for gap in gaps] * 2, dilations=gaps, strides=strides
    )
    graph = graph_of(net, tmp_path, y)
    steps = final_steps(graph, Target())
    for size, gap, stride, kept in zip(sizes, gaps, strides, tuned_layers(steps)[0].kernel, strict=True):
        places = np.arange(0, size, stride)[:, None] + gap * np.arange(-2, 3)
        assert kept == ((places.max(0) >= 0) & (places.min(0) < size)).sum()
    assert_close(interpret(graph, steps, net.feed)[0], net.values[y], 1e-5)


@pytest.mark.slow
def test_an_enlarged_image_is_written_in_whole_vectors_along_its_rows(executor, tmp_path):
    net = Net()
    y = net.add("Resize", net.conv(net.input(1, 1, 5, 6), 3), "", "", [1, 3, 12, 16], mode="linear")
    graph = graph_of(net, tmp_path, y)
    plan = unchecked_plan(graph, Table(executor.target))
    last = final_steps(graph, executor.target)[-1]
    assert last.out.index == Index.dense(last.out.shape)
    assert last.source.space(last, executor.target).default["width"] >= 4
    assert_close(LoadedModel(executor, plan).run(net.feed, [y])[0], net.values[y], 1e-5)
