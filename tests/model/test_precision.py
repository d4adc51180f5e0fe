"""In f16, and in files that mix types, a model is right or says why not."""

import logging

import numpy as np
import pytest
from onnx import TensorProto

from tests.compiler.reading import interpreted
from tests.model.graphs import Net, assert_close, expected
from tuner import Choice, InputError, Model, Table
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import tuned_layers
from tuner.compiler.precision import stored_elements, unfit_steps
from tuner.compiler.readers.formats import open_model
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.target import Target
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.steps.code import Unfit
from tuner.model.errors import relative_error
from tuner.model.sensitivity import TOLERANCE

pytestmark = pytest.mark.filterwarnings("error")
MEAN = np.full((8, 8, 1, 1), 1 / 8)


def steps_of(net, folder, y, dtype):
    sizes = {name: x.shape for name, x in net.feed.items()}
    return final_steps(open_model(net.save(folder, y)).graph(dtype, sizes, {}), Target(kind="cpu"))


def kept(caplog):
    return [record.args[1] for record in caplog.records if "is kept in f32" in record.msg]


@pytest.fixture(autouse=True)
def logged(caplog):
    caplog.set_level(logging.INFO, "tuner")


def test_by_default_each_convolution_has_the_type_that_the_file_states(tmp_path):
    net = Net()
    first = net.add("Conv", net.input(1, 8, 4, 4, dtype="float16"), MEAN.astype(np.float16))
    second = net.add("Conv", net.add("Relu", net.add("Cast", first, to=TensorProto.FLOAT)), MEAN)
    y = net.add("Conv", net.add("Cast", second, to=TensorProto.FLOAT16), MEAN.astype(np.float16))
    for dtype, types in {None: ["f16", "f32", "f16"], "f16": ["f16"] * 3, "f32": ["f32"] * 3}.items():
        assert [layer.dtype for layer in tuned_layers(steps_of(net, tmp_path, y, dtype))] == types


@pytest.mark.slow
def test_a_file_that_only_takes_halves_is_computed_in_float32(tmp_path):
    net = Net()
    x = net.add("Cast", net.input(1, 8, 4, 4, dtype="float16"), to=TensorProto.FLOAT)
    y = net.add("Conv", net.add("Conv", x, MEAN * 1e4), MEAN * 1e-3)
    model = Model(net.save(tmp_path, y), device="cpu")
    assert_close(model(net.feed["x"]), net.values[y], 1e-5)
    assert model.dtype == "f32"


@pytest.mark.parametrize("move", ["Concat", "Reshape", "Pad", "Transpose"])
@pytest.mark.parametrize("use", ["Div", "MatMul"])
def test_whole_numbers_are_never_computed_with_as_floats(tmp_path, move, use):
    net = Net()
    x = net.add("Transpose", net.given(net.rng.integers(2**24, 2**26, (4, 4), np.int32)))
    operands = {"Concat": [x], "Reshape": [[4, 2, 2]], "Pad": [[2, 0, 2, 0]], "Transpose": []}[move]
    moved = net.add(move, x, *operands, **({"axis": 0} if move == "Concat" else {}))
    moved = net.add("Reshape", moved, [-1, 2, 8])
    y = net.add(use, moved, np.full((8, 8)[use == "Div" :], 3, np.int32))
    np.testing.assert_array_equal(interpreted(net.save(tmp_path, y), net.feed)[0], net.values[y], strict=True)


def test_sums_masks_and_scores_stay_float32_at_any_size(tmp_path):
    net = Net()
    x, mask = net.input(1, 300, 8), net.input(1, 300, 300, name="mask")
    scores = net.add("Add", net.add("MatMul", x, net.weights(8, 300)), net.add("Mul", mask, -1e30))
    y = net.add("MatMul", net.add("Softmax", scores), x)
    steps = steps_of(net, tmp_path, y, "f16")
    (softmax,) = (step for step in steps if step.source.kind == "rows")
    halves = [
        one for one, element in stored_elements(steps).items() if one.size > 1 << 16 and element == "float16"
    ]
    assert halves == [softmax.out.storage]  # which a product in f16 reads
    assert [layer.dtype for layer in tuned_layers(steps)] == ["f16", "f16"]


@pytest.mark.slow
def test_an_instance_norm_of_a_large_image_needs_no_second_run(tmp_path, caplog):
    net = Net()
    x = net.conv(net.add("Mul", net.input(4, 2, 136, 136), 300.0), 128, 1)
    centred = net.add("Sub", x, net.add("ReduceMean", x, [2, 3]))
    y = net.add(
        "Div", centred, net.add("Sqrt", net.add("ReduceMean", net.add("Mul", centred, centred), [2, 3]))
    )
    assert_close(Model(net.save(tmp_path, y), dtype="f16", device="cpu")(net.feed["x"]), net.values[y], 3e-3)
    assert not kept(caplog)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-30, 1e-8, 1e7, [1, 1e-9, 1e-40, 0, 1e-5, 1, 1e3, 1e-7]])
def test_weights_that_a_half_cannot_hold_lose_nothing(tmp_path, caplog, scale):
    net, scale = Net(), np.broadcast_to(scale, 8).reshape(8, 1, 1)
    x = net.add("Conv", net.input(1, 8, 6, 6), net.weights(8, 8, 3, 3) * scale[..., None])
    y = net.add("Mul", x, 1 / np.maximum(scale, 1e-35))
    ours = Model(net.save(tmp_path, y), dtype="f16", device="cpu")(net.feed["x"])
    for channel in range(8):
        assert_close(ours[:, channel], net.values[y][:, channel], 2e-3)
    assert not kept(caplog)
    (layer,) = tuned_layers(steps_of(net, tmp_path, y, "f16"))
    assert (layer.dtype == "f16") == (np.ptp(scale) > 0)


@pytest.mark.slow
def test_tiny_weights_of_some_input_channels_lose_nothing(tmp_path):
    net, sizes = Net(), np.array([1, 1, 1e-6, 1e-8], np.float32).reshape(4, 1, 1)
    y = net.add("Conv", net.input(1, 4, 6, 6), net.weights(8, 4, 3, 3) * sizes)
    path = net.save(tmp_path, y)
    model = Model(path, dtype="f16", device="cpu")
    for channel in range(4):
        feed = {"x": net.feed["x"] * (np.arange(4) == channel).reshape(4, 1, 1)}
        assert relative_error(model(feed["x"]), expected(path, feed)[0]) < 2e-3


@pytest.mark.slow
@pytest.mark.parametrize("element", ["float32", "float16"])
def test_one_overflow_behind_a_clip_is_run_again_and_its_step_stays_wide(tmp_path, caplog, element):
    net = Net()
    x = net.add("Transpose", net.input(1, 20, 20, 8, dtype=element), perm=[0, 3, 1, 2])
    large = net.add("Conv", x, (MEAN * 100).astype(element))
    y = net.add("Tanh", net.add("Conv", large, (MEAN / 200).astype(element)))
    path = net.save(tmp_path, y, open_axes=(1,))
    model, x = Model(path, dtype="f16", device="cpu"), net.feed["x"]
    model(x)
    assert not kept(caplog)
    x[0, 13, 7] = -9000
    x[0, 2, 3, 0] = np.nan
    for rows in (20, 20, 14):
        exact = np.tanh(x[:, :rows].astype(float).mean(axis=3, keepdims=True) / 2).transpose(0, 3, 1, 2)
        np.testing.assert_allclose(model(x[:, :rows]), np.broadcast_to(exact, (1, 8, rows, 20)), atol=3e-3)
    assert kept(caplog) == [large]


@pytest.mark.slow
def test_a_chain_of_overflows_takes_few_runs(tmp_path, caplog):
    net = Net()
    x = net.add("Mul", net.input(1, 8, 4, 4), 1e6)
    for _ in range(12):
        x = net.add("Conv", x, MEAN)
    y = net.add("Tanh", net.add("Mul", x, 1e-6))
    assert_close(Model(net.save(tmp_path, y), dtype="f16", device="cpu")(net.feed["x"]), net.values[y], 1e-4)
    assert len(set(kept(caplog))) >= 12


def test_overflows_are_mended_before_the_nans_that_they_cause():
    names, flags = list("abcdef"), [0, 1, 0, 2, 0, 0]
    assert [list(unfit_steps(names, flags, tries)) for tries in (0, 1, 2, 3)] == [
        ["b"],
        ["b"],
        ["b", "c"],
        list("bcde"),
    ]
    assert unfit_steps(names, [0, 0, 2, 0, 2, 0], 0) == dict.fromkeys("ce", Unfit.NOT_A_NUMBER)


@pytest.mark.slow
def test_sums_in_half_that_overflow_are_caught_too(tmp_path, executor, caplog):
    if not (target := executor.target).half_math:
        pytest.skip("this runtime has no cl_khr_fp16; the `intel` extra has")
    net = Net()
    weights = np.broadcast_to(np.reshape([1, 1, 1, 1, -1, -1, -1, -1.0], (8, 1, 1)), (8, 8, 1, 1))
    y = net.add("Clip", net.add("Conv", net.input(1, 8, 6, 6), weights), -1.0, 6.0)
    (layer,) = tuned_layers(steps_of(net, tmp_path, y, "f16"))
    space = make_space(layer, "direct", target)
    choice = Choice(method="direct", params=space.nearest({**space.default, "half_math": 1}))
    model = Model(tmp_path / "net.onnx", Table(target, Limits(fast_math=True), {layer: [choice]}), "f16")
    assert not model(np.full((1, 8, 6, 6), 60000, np.float32)).any()
    assert len(kept(caplog)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_transposed_convolution_spreads_no_nan(tmp_path, dtype):
    net = Net()
    y = net.add("ConvTranspose", net.input(1, 4, 5, 5), net.weights(4, 4, 3, 3), strides=[2, 2])
    path, x = net.save(tmp_path, y), net.feed["x"]
    x[0, 1, 2, 2] = np.nan
    np.testing.assert_allclose(
        Model(path, dtype=dtype, device="cpu")(x), expected(path, {"x": x})[0], atol=2e-2
    )


@pytest.mark.slow
def test_a_sample_keeps_only_the_sensitive_step_in_float32(tmp_path, caplog):
    net = Net()
    raised = net.add(
        "Conv",
        net.add("Relu", net.conv(net.input(1, 8, 10, 10), 8)),
        net.weights(8, 8, 1, 1),
        np.full(8, 900.0),
    )
    weights = net.weights(8, 8, 1, 1)
    lowered = net.add("Conv", raised, weights, -900 * weights.sum(axis=(1, 2, 3)))
    y = net.conv(net.add("Relu", net.conv(lowered, 8)), 8)
    path = net.save(tmp_path, y, open_axes=(2, 3))
    assert relative_error(Model(path, dtype="f16", device="cpu")(net.feed["x"]), net.values[y]) > 2e-2
    model = Model(path, dtype="f16", device="cpu", sample=net.feed)
    assert set(kept(caplog)) <= {raised, lowered}
    other = {"x": net.weights(1, 8, 7, 12)}
    assert 1e-4 < relative_error(model(other["x"]), expected(path, other)[0]) < TOLERANCE
    with pytest.raises(InputError, match="`sample` must be a dict"):
        Model(path, sample=net.feed["x"])
