"""8-bit ONNX models against ONNX Runtime without its optimisations."""

import json
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization

from tests.compiler.reading import graph_of, interpreted, steps_of
from tests.kernels.emulation import SMALL_TILE, emulated
from tests.model.graphs import Net, assert_close, expected
from tuner import Model
from tuner.compiler.choosing import ModelProblems
from tuner.compiler.planning import unchecked_plan
from tuner.device.measure.answers import Answers
from tuner.device.opencl.checker import Checker
from tuner.kernels.core.target import Target
from tuner.kernels.problems.plans import plan_of, space_of
from tuner.table.table import Table

MS = {"domain": "com.microsoft"}


def whole(net, element, *shape):
    limits = np.iinfo(element)
    return net.rng.integers(limits.min, limits.max + 1, shape).astype(element)


def scale(net, *shape, near=0.05):
    return net.rng.uniform(near / 2, near * 2, shape).astype(np.float32)


def near_middle(net, element):
    return np.array(np.iinfo(element).min + net.rng.integers(118, 138), element)


def real(net, x, **attributes):
    return net.add("DequantizeLinear", x, scale(net), near_middle(net, net.values[x].dtype), **attributes)


def weights(net, *shape, axis=0, zero=None):
    """Without a zero point they are symmetric, with a scale for each channel."""
    if zero is not None:
        return net.add("DequantizeLinear", whole(net, zero.dtype, *shape), scale(net, near=0.004), zero)
    return net.add(
        "DequantizeLinear", whole(net, "int8", *shape), scale(net, shape[axis], near=0.004), axis=axis
    )


def stored(net, y, element="int8"):
    return net.add(
        "QuantizeLinear", y, np.float32(np.abs(net.values[y]).max() / 150), near_middle(net, element)
    )


def assert_within_a_unit(ours, theirs, most_off=0.01):
    assert ours.shape == theirs.shape and len(np.unique(theirs)) > 8
    off = np.abs(ours.astype(int) - theirs)
    assert off.max() <= 1 and off.mean() <= most_off


def checked_steps(net, folder, y, most_off=0.01):
    path = net.save(folder, y)
    assert_within_a_unit(interpreted(path, net.feed)[0], net.values[y], most_off)
    return steps_of(path, net.feed)


def in_integers(steps):
    return [step.source.layer.quantised for step in steps if step.source.layer]


def float_tensors(steps):
    return [step.name for step in steps if step.out.type == "float"]


PRODUCTS = {
    "padded": lambda net, x: net.add("Conv", x, weights(net, 6, 8, 3, 3), net.weights(6), pads=[1, 0, 2, 1]),
    "asymmetric": lambda net, x: net.add(
        "Conv", x, weights(net, 6, 4, 2, 3, zero=np.uint8(140)), group=2, pads=[1] * 4
    ),
    "depthwise": lambda net, x: net.add(
        "Relu", net.add("Conv", x, weights(net, 8, 1, 3, 3), group=8, strides=[2, 1])
    ),
    "after a pad": lambda net, x: net.add(
        "Conv", net.add("Pad", x, [0, 0, 1, 2, 0, 0, 1, 0]), weights(net, 4, 8, 3, 3)
    ),
    "transposed": lambda net, x: net.add(
        "ConvTranspose", x, weights(net, 8, 3, 3, 3, axis=1), strides=[2, 2], group=2
    ),
    "transposed, asymmetric": lambda net, x: net.add(
        "ConvTranspose", x, weights(net, 8, 3, 3, 3, zero=np.int8(9)), strides=[2, 2]
    ),
    "matmul": lambda net, x: net.add("MatMul", x, weights(net, 10, 12, axis=1)),
    "gemm": lambda net, x: net.add(
        "Gemm", net.add("Flatten", x), weights(net, 40, 720), net.weights(40), transB=1
    ),
}


@pytest.mark.parametrize("element", ["int8", "uint8"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_dequantise_product_quantise_is_one_integer_step(tmp_path, name, element):
    net = Net()
    y = PRODUCTS[name](net, real(net, net.given(whole(net, element, 2, 8, 9, 10))))
    steps = checked_steps(net, tmp_path, stored(net, y, element))
    assert in_integers(steps) == [True] and not float_tensors(steps)


def test_a_product_of_two_computed_tensors_runs_in_integers(tmp_path):
    net = Net()
    a, b = (real(net, net.given(whole(net, "uint8", 3, *sides))) for sides in ((30, 40), (40, 24)))
    assert in_integers(checked_steps(net, tmp_path, stored(net, net.add("MatMul", a, b)))) == [True]


MOVES = {
    "MaxPool": lambda net, x: net.add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "Reshape": lambda net, x: net.add("Reshape", net.add("Transpose", x, perm=[0, 2, 1, 3]), [2, -1, 5]),
    "Concat": lambda net, x: net.add("Concat", x, x, axis=1),
    "Pad": lambda net, x: net.add("Pad", x, [0, 0, 1, 2, 0, 0, 1, 0]),
    "Gather": lambda net, x: net.add("Gather", x, [3, 1, 1], axis=2),
    "Resize": lambda net, x: net.add("Resize", x, "", np.float32([1, 1, 2, 1.5])),
}


@pytest.mark.parametrize("element", ["int8", "uint8"])
@pytest.mark.parametrize("name", MOVES)
def test_what_only_moves_data_drops_the_pair(tmp_path, name, element):
    net = Net()
    pair = scale(net), near_middle(net, element)
    x = net.add("DequantizeLinear", net.given(whole(net, element, 2, 8, 9, 10)), *pair)
    steps = checked_steps(net, tmp_path, net.add("QuantizeLinear", MOVES[name](net, x), *pair), most_off=0)
    assert not any("float" in formula.types for step in steps for formula in step.formulas)


def test_halves_go_to_the_even_neighbour_before_the_zero_point_is_added(tmp_path):
    net, tenth = Net(), np.float32(0.1)
    x = net.given(np.arange(256, dtype=np.uint8).reshape(1, 1, 16, 16))
    operands = (x, tenth, np.uint8(128), np.ones((1, 1, 1, 1), np.int8), np.float32(0.5), np.int8(0))
    checked_steps(net, tmp_path, net.add("QLinearConv", *operands, tenth, np.uint8(101)), most_off=0)


def operand(net, x):
    return x, scale(net), near_middle(net, net.values[x].dtype)


def constant(net, *shape, channels=()):
    """On x86, ONNX Runtime's sums of two products saturate unless the weights have only 7 bits."""
    return whole(net, "int8", *shape) // 2, scale(net, *channels, near=0.004), np.zeros(channels, np.int8)


OPERATOR_FORMS = {
    "QLinearConv": lambda n, x, out: n.add(
        "QLinearConv",
        *x,
        *constant(n, 6, 8, 3, 3, channels=[6]),
        *out,
        whole(n, "int16", 6).astype("i4"),
        pads=[1] * 4,
    ),
    "QLinearMatMul": lambda n, x, out: n.add("QLinearMatMul", *x, *constant(n, 10, 12), *out),
    "QGemm": lambda n, x, out: n.add(
        "QGemm",
        n.add("Flatten", x[0], axis=3),
        *x[1:],
        *constant(n, 7, 10, channels=[7]),
        whole(n, "int8", 7).astype("i4"),
        *out,
        transB=1,
        **MS,
    ),
    **{
        kind: lambda n, x, out, kind=kind: n.add(
            kind, *x, *operand(n, n.given(whole(n, out[1].dtype, 9, 10))), *out, **MS
        )
        for kind in ("QLinearAdd", "QLinearMul")
    },
    "QLinearSigmoid": lambda n, x, out: n.add("QLinearSigmoid", *x, out[0] / 8, out[1], **MS),
    "QLinearLeakyRelu": lambda n, x, out: n.add("QLinearLeakyRelu", *x, *out, alpha=0.2, **MS),
    "QLinearSoftmax": lambda n, x, out: n.add(
        "QLinearSoftmax",
        *x,
        np.float32(1 / 256),
        out[1] - out[1] + np.iinfo(out[1].dtype).min,
        axis=-1,
        opset=13,
        **MS,
    ),
    "QLinearAveragePool": lambda n, x, out: n.add(
        "QLinearAveragePool", *x, *out, kernel_shape=[3, 2], pads=[1] * 4, **MS
    ),
    "QLinearGlobalAveragePool": lambda n, x, out: n.add(
        "QLinearGlobalAveragePool", *x, out[0] / 9, out[1], channels_last=1, **MS
    ),
    "QLinearConcat": lambda n, x, out: n.add("QLinearConcat", *out, *x, x[0], *out, axis=1, **MS),
    "QLinearWhere": lambda n, x, out: n.add(
        "QLinearWhere", n.given(n.rng.random((9, 1)) < 0.5), *x, *operand(n, x[0]), *out, **MS
    ),
}


@pytest.mark.parametrize("element", ["int8", "uint8"])
@pytest.mark.parametrize("name", OPERATOR_FORMS)
def test_operator_form(tmp_path, name, element):
    net = Net()
    x = operand(net, net.given(whole(net, element, 2, 8, 9, 10)))
    steps = checked_steps(
        net, tmp_path, OPERATOR_FORMS[name](net, x, (scale(net), near_middle(net, element)))
    )
    assert all(in_integers(steps)) and not float_tensors(steps)


@pytest.mark.parametrize("kind", ["MatMulInteger", "ConvInteger"])
def test_a_zero_point_may_be_computed(tmp_path, kind):
    net = Net()
    x, _, zero = net.add("DynamicQuantizeLinear", net.input(2, 8, 9, 10), outputs=3)
    shape, more = ((10, 12), {}) if kind == "MatMulInteger" else ((6, 8, 3, 3), {"pads": [1, 2, 0, 1]})
    y = net.add(kind, x, whole(net, "uint8", *shape), zero, np.uint8(120), **more)
    assert in_integers(checked_steps(net, tmp_path, y, most_off=0)) == [True]


@pytest.mark.parametrize("computed", [False, True])
def test_weights_may_have_a_zero_point_for_each_column(tmp_path, computed):
    net = Net()
    x, zero = net.given(whole(net, "uint8", 9, 10)), np.array(3, np.uint8)
    y = net.add(
        "MatMulInteger",
        x,
        whole(net, "uint8", 10, 12),
        net.given(zero) if computed else zero,
        whole(net, "uint8", 12),
    )
    assert in_integers(checked_steps(net, tmp_path, y, most_off=0)) == [True] * 2


@pytest.mark.parametrize("groups", [1, 2])
def test_filters_may_each_have_a_zero_point(tmp_path, groups):
    net = Net()
    x = real(net, net.given(whole(net, "uint8", 2, 8, 9, 10)))
    filters = net.add(
        "DequantizeLinear",
        whole(net, "uint8", 6, 8 // groups, 3, 3),
        scale(net, 6),
        whole(net, "uint8", 6),
        axis=0,
    )
    y = stored(net, net.add("Conv", x, filters, pads=[1] * 4, group=groups))
    assert in_integers(checked_steps(net, tmp_path, y)) == [True] * 2


def test_the_sums_of_both_branches_are_stored_as_bytes(tmp_path):
    net = Net()
    x = real(net, net.given(whole(net, "int8", 2, 8, 9, 10)))
    branches = [real(net, stored(net, PRODUCTS["padded"](net, x))) for _ in range(2)]
    y = net.add(
        "MaxPool", real(net, stored(net, net.add("Add", *branches))), kernel_shape=[2, 2], strides=[2, 2]
    )
    assert {step.out.type for step in checked_steps(net, tmp_path, stored(net, y))} == {"int8"}


def nibbles(net, *shape):
    return net.rng.integers(-8, 8, shape).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))


def in_blocks_of_4_bits(net, x, zero_points):
    inputs = (
        whole(net, "uint8", 200, 8, 16),
        scale(net, 200 * 8),
        *[whole(net, "uint8", 200 * 4)] * zero_points,
    )
    return net.add("MatMulNBits", x, *inputs, K=250, N=200, bits=4, block_size=32, **MS)


SMALL_WEIGHTS = {  # each with the bytes that a weight may take
    "symmetric": (1.2, lambda net, x: net.add("MatMul", x, weights(net, 250, 200, axis=1))),
    "asymmetric": (1.2, lambda net, x: net.add("MatMul", x, weights(net, 250, 200, zero=np.uint8(99)))),
    "int4 in blocks": (
        0.7,
        lambda net, x: net.add(
            "MatMul",
            x,
            net.add("DequantizeLinear", nibbles(net, 250, 200), scale(net, 8, 200), axis=0, block_size=32),
        ),
    ),
    "MatMulNBits": (0.7, lambda net, x: in_blocks_of_4_bits(net, x, False)),
    "MatMulNBits with zero points": (0.85, lambda net, x: in_blocks_of_4_bits(net, x, True)),
    "convolution": (
        1.2,
        lambda net, x: net.add("Conv", net.add("Reshape", x, [1, 25, -1, 5]), weights(net, 200, 25, 2, 5)),
    ),
    "table": (1.2, lambda net, x: net.add("Gather", weights(net, 250, 200), net.add("ArgMax", x, axis=1))),
}


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("name", SMALL_WEIGHTS)
def test_quantised_weights_stay_small_beside_floats(tmp_path, name, rows):
    net, (most_bytes, layer) = Net(opset=21), SMALL_WEIGHTS[name]
    path = net.save(tmp_path, y := layer(net, net.input(rows, 250)))
    assert_close(interpreted(path, net.feed)[0], net.values[y], 1e-5)
    plan = unchecked_plan(graph_of(path, net.feed), Table(Target())).plan
    kept = [
        one for one in plan.buffers if one.role in ("given", "prepared") and one not in plan.preparing_only
    ]
    assert sum(one.size_bytes for one in kept) < most_bytes * 256 * 224


def block(net):
    x = net.add("Relu", net.conv(net.input(2, 3, 12, 12), 16))
    pooled = net.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    y = net.conv(net.add("Clip", net.conv(pooled, 16, groups=16), 0.0, 6.0), 16, kernel=1)
    y = net.add("Concat", net.add("Add", y, pooled), net.add("Sigmoid", y), axis=1)
    y = net.add("Flatten", net.add("GlobalAveragePool", y))
    return net.add("Gemm", y, net.weights(20, 32), net.weights(20), transB=1)


def quantised_block(folder, form):
    net, path = Net(), folder / "quantised.onnx"
    feeds = iter([net.feed, None])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds)})
    floats, options = net.save(folder, block(net)), {"per_channel": True, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(floats, path, weight_type=quantization.QuantType.QUInt8)
    elif form == "QDQ":
        quantization.quantize_static(floats, path, reader(), **options)
    else:
        options |= {"quant_format": quantization.QuantFormat.QOperator}
        quantization.quantize_static(
            floats, path, reader(), activation_type=quantization.QuantType.QUInt8, **options
        )
    return path, net.feed


@pytest.mark.parametrize("form", ["QDQ", "operators", "dynamic"])
def test_what_onnx_runtime_quantises(tmp_path, form):
    path, feed = quantised_block(tmp_path, form)
    assert_close(interpreted(path, feed)[0], expected(path, feed)[0], 1e-2)
    steps = steps_of(path, feed)
    assert in_integers(steps) == [True] * 4
    assert form == "dynamic" or (len(steps) <= 9 and float_tensors(steps) == [steps[-1].name])


def test_other_scales_make_no_other_problems(tmp_path):
    keys = []
    for seed in range(2):
        net = Net(seed)
        y = PRODUCTS["padded"](net, real(net, net.given(whole(net, "int8", 2, 8, 9, 10))))
        keys.append(ModelProblems(steps_of(net.save(tmp_path, stored(net, y)), net.feed), Target()).key)
    assert keys[0] == keys[1]


@pytest.mark.slow
def test_it_is_tuned_run_and_profiled(tmp_path, tuner):
    path, feed = quantised_block(tmp_path, "QDQ")
    assert (
        "unmeasured" not in tuner("sweep", path, "--trials=1", "--method=implicit-gemm", "--device=cpu").out
    )
    run = json.loads(tuner("run", path, "--profile", "--compare", "--format=json").out)
    assert (
        run["untuned_steps"] == 0
        and not run["fallbacks"]
        and max(run["comparison"]["errors"].values()) < 2e-2
    )
    assert sum(step["dtype"] == "int8" for step in run["steps"]) >= 4
    assert all(step["in_floats"] for step in run["steps"] if step["dtype"] != "int8")
    assert "in floats: it quantises floats" in " ".join(tuner("run", path, "--profile").out.split())
    assert_close(Model(path, Table.from_db("tuner.db")).run(None, feed)[0], expected(path, feed)[0], 1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method", "wanted"),
    [
        ("gemm", "implicit-gemm", {"form": "reshaped_rhs", "float_terms": 1}),
        ("asymmetric", "gemm", {"form": "reshaped", "float_terms": 0}),
        ("depthwise", "direct", {"form": "plain", "float_terms": 1}),
        ("transposed", "implicit-gemm", {"form": "tiled", "split": 1}),
        ("padded", "implicit-gemm", {"form": "dots"}),
        ("asymmetric", "implicit-gemm", {"form": "dots"}),
        ("padded", "implicit-gemm", SMALL_TILE | {"form": "mma"}),
        ("padded", "implicit-gemm", {"form": "matrix"}),
    ],
)
def test_each_form_gives_the_same_integers(executor, tmp_path, name, method, wanted):
    if wanted["form"] in ("dots", "mma", "matrix") and "dot_khr" not in executor.target.features:
        pytest.skip("this runtime has no dot products; the `intel` extra has")
    net, target = Net(), replace(executor.target, features=(*executor.target.features, "mma", "xmx16_int8"))
    y = stored(net, PRODUCTS[name](net, real(net, net.given(whole(net, "int8", 2, 8, 9, 10)))))
    problems = ModelProblems(steps_of(net.save(tmp_path, y), net.feed), target).of.values()
    (problem,) = (one for one in problems if one.layer)
    params = space_of(problem, method, target).nearest(wanted)
    answers = Answers.compute(problem, 1, whole=True)
    assert params["form"] == wanted["form"] and len(np.unique(answers.read(0, problem.output_size))) > 20
    assert Checker(executor, answers).check(emulated(plan_of(problem, method, params, target))) == (0, 0)


@pytest.mark.slow
def test_products_of_integers_read_their_slices_of_the_channels_in_place(tmp_path):
    net = Net()
    x = real(
        net,
        stored(
            net,
            net.add("Conv", real(net, net.given(whole(net, "int8", 1, 1, 7, 6))), weights(net, 32, 1, 1, 1)),
        ),
    )
    halves = net.add("Split", x, axis=1, outputs=2, num_outputs=2)
    outputs = [stored(net, net.add("Conv", half, weights(net, 8, 16, 3, 3), pads=[1] * 4)) for half in halves]
    path = net.save(tmp_path, *outputs)
    assert [step.source.input_slice for step in steps_of(path, net.feed)[-2:]] == [(0, 32), (16, 32)]
    for ours, name in zip(Model(path, device="cpu").run(None, net.feed), outputs, strict=True):
        assert_within_a_unit(ours, net.values[name])
