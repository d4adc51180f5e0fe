"""Models of which ONNX Runtime runs a part."""

import json
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.model.graphs import Net, assert_close, expected
from tuner import InputError, Model
from tuner.compiler.interpreter import interpret
from tuner.model import device_parts, plans
from tuner.model.pipeline import open_whole_or_split


def in_parts(path, *feeds):
    """The interpreter stands for the device.

    Returns the last run's visits, and each part's distinct sizes.
    """
    _, pipeline = open_whole_or_split(path)
    visits, sizes = [], set()

    def interpreted(part, call, inputs):
        shapes = {name: x.shape for name, x in call.feed.items()}
        graph = call.file.graph(None, shapes, {})
        sizes.add((part.name, *shapes.values()))
        outputs = zip(interpret(graph, graph.steps, call.feed), call.file.outputs.values(), strict=True)
        return call.cut([y.astype(port.element) for y, port in outputs])

    for feed in feeds:
        found = pipeline.run(feed, interpreted, visits)
        for name, theirs in zip(pipeline.file.ports.outputs, expected(path, feed), strict=True):
            assert_close(found[name].astype(float), theirs, 1e-5, name)
    return visits, sizes


def kinds(visits, *, on_device):
    return [[node.op_type for node in one.part.nodes] for one in visits if bool(one.call) == on_device]


def around_lrn(folder, **saving):
    net = Net()
    x = net.add("Relu", net.conv(net.input(1, 4, 6, 6), 8))
    y = net.add("Add", net.conv(net.add("LRN", x, size=3), 8, 1), x)
    return net.save(folder, y, **saving), net.feed


def conv1d(net, x, kernel=3, kind="Conv", **attributes):
    channels = net.values[x].shape[1]
    weights = net.weights(channels, channels, kernel, scale=(channels * kernel) ** -0.5)
    return net.add(kind, x, weights, net.weights(channels), **attributes)


def speech(folder):
    """How long its output is depends on the values of its input."""
    net = Net()
    x = net.input(1, 4, 40)
    loud = net.add("Greater", net.add("Gather", net.add("Gather", x, 0), 0), 0.0)
    x = conv1d(net, net.add("Compress", x, loud, axis=2), pads=[1, 1])
    x = conv1d(net, net.add("Tanh", x), 4, "ConvTranspose", strides=[2], pads=[1, 1])
    return net.save(folder, conv1d(net, x, 5, pads=[2, 2]), open_axes=(2,))


def sounds(*lengths):
    return [{"x": np.random.default_rng(one).standard_normal((1, 4, one), "f4")} for one in lengths]


def test_the_parts_are_as_large_as_they_can_be(tmp_path):
    visits, _ = in_parts(*around_lrn(tmp_path))
    assert kinds(visits, on_device=True) == [["Conv", "Relu"], ["Conv", "Add"]]
    assert [one.reason for one in visits if not one.call] == ["we have no kernel for LRN"]


def test_work_without_a_product_is_not_worth_its_copies(tmp_path):
    net = Net()
    x = net.add("LRN", net.add("Relu", net.add("LRN", net.conv(net.input(1, 4, 6, 6), 8), size=3)), size=3)
    visits, _ = in_parts(net.save(tmp_path, x), net.feed)
    assert kinds(visits, on_device=False) == [["LRN", "Relu", "LRN"]]


def test_the_arithmetic_of_steady_sizes_splits_nothing(tmp_path):
    net = Net()
    x = net.conv(net.input(2, 4, 6, 6), 8)
    shape = net.add("Concat", net.add("Slice", net.add("Shape", x), [0], [1]), [-1], axis=0)
    y = net.add("MatMul", net.add("Reshape", x, shape), net.weights(288, 9))
    path = net.save(tmp_path, net.add("NonZero", net.add("Relu", y)), shape, open_axes=(0,))
    visits, _ = in_parts(path, net.feed, {"x": net.feed["x"][:1]})
    assert len(kinds(visits, on_device=True)) == 1


def test_a_branch_may_read_the_tensors_around_it(tmp_path):
    net = Net()
    x = net.conv(net.input(1, 4, 6, 6), 4)
    branches = {
        f"{name}_branch": helper.make_graph(
            [helper.make_node(kind, [x], [name])], name, [], [helper.make_tensor_value_info(name, 1, None)]
        )
        for name, kind in (("then", "Neg"), ("else", "Abs"))
    }
    net.nodes.append(helper.make_node("If", [net.given(np.array(True), "flag")], ["y"], **branches))
    visits, _ = in_parts(net.save(tmp_path, "y"), net.feed, net.feed | {"flag": np.array(False)})
    assert kinds(visits, on_device=True) == [["Conv"]]


def test_a_form_that_we_lack_of_an_operator_that_we_have_goes_alone(tmp_path):
    net = Net()
    x, where = net.add("MaxPool", net.conv(net.input(1, 4, 6, 6), 4), outputs=2, kernel_shape=[2, 2])
    path = net.save(tmp_path, net.add("LRN", net.conv(x, 4), size=3), where)
    visits, _ = in_parts(path, net.feed)
    assert kinds(visits, on_device=True) == [["Conv"], ["Conv"]]
    assert "MaxPool: its output 2 is not supported" in [one.reason for one in visits]


def test_many_lengths_share_a_few_plans(tmp_path):
    visits, sizes = in_parts(speech(tmp_path), *sounds(*range(20, 110, 7)))
    assert kinds(visits, on_device=True) == [["Conv", "Tanh", "ConvTranspose", "Conv"]]
    assert len(sizes) == 2


def _normal(net, x):
    return net.add("InstanceNormalization", x, net.weights(4), net.weights(4))


def _through_rows(net, x, kind, *inputs, **attributes):
    rows = net.add(kind, net.add("Transpose", x, perm=[0, 2, 1]), *inputs, **attributes)
    return net.add("Transpose", rows, perm=[0, 2, 1])


def _some_conv(net, x, kind):
    kernel, stride, dilation = net.rng.integers(1, [5, 4, 3]).tolist()
    pads = net.rng.integers(0, kernel, 2).tolist()
    return conv1d(net, x, kernel, kind, strides=[stride], dilations=[dilation], pads=pads)


# The first ones may all run on padded tensors. The last ones mix positions, and so must not.
PADDABLE = [
    lambda net, x: _some_conv(net, x, "Conv"),
    lambda net, x: _some_conv(net, x, "ConvTranspose"),
    lambda net, x: net.add("Add", conv1d(net, x, 4, auto_pad="SAME_UPPER"), x),
    lambda net, x: net.add("Sigmoid", x),
    lambda net, x: net.add("Pad", x, [0, 0, 1, 0, 0, 2]),
    lambda net, x: net.add("Pad", x, [0, 0, 1, 0, 0, 0], mode="reflect"),
    lambda net, x: net.add("Sub", x, net.add("ReduceMean", x, [2])),
    lambda net, x: net.add("Mul", x, net.add("Unsqueeze", net.add("ReduceMax", x, [1], keepdims=0), [1])),
    lambda net, x: net.add("Concat", *net.add("Split", x, outputs=2, axis=1, num_outputs=2)[::-1], axis=1),
    lambda net, x: net.add("Add", x, net.add("ConstantOfShape", net.add("Shape", x))),
    lambda net, x: net.add("Softmax", x, axis=1),
    lambda net, x: net.add("Slice", net.add("Slice", x, [1], [2**62], [2]), [0], [-2], [-1]),
    lambda net, x: _through_rows(net, x, "LayerNormalization", net.weights(4)),
    lambda net, x: _through_rows(net, x, "MatMul", net.weights(4, 4)),
    _normal,
]
MIXING = [
    lambda net, x: net.add("Softmax", x, axis=2),
    lambda net, x: net.add("Pad", x, [0, 0, 0, 0, 0, 2], mode="edge"),
    lambda net, x: net.add("Pad", x, [0, 0, 0, 0, 0, 2], 1.0),
    lambda net, x: net.add("Slice", x, [-1], [-9999], [2], [-1]),
    lambda net, x: net.add("Sub", x, net.add("ReduceMax", x, [2])),
    lambda net, x: net.add("Concat", x, x, axis=2),
    lambda net, x: net.add("Slice", x, [0], [140], [2]),
    lambda net, x: conv1d(net, x, 3, auto_pad="SAME_UPPER", strides=[2]),
    lambda net, x: _through_rows(net, x, "Softmax", axis=1),
    lambda net, x: net.add("MaxPool", x, kernel_shape=[3], pads=[1, 1]),
]


@pytest.mark.parametrize("seed", range(len(PADDABLE) + len(MIXING)))
def test_padding_changes_no_answer(tmp_path, seed):
    net = Net(seed)
    x = conv1d(net, net.add("Compress", net.input(1, 4, 150), np.ones(150, bool), axis=2), pads=[1, 1])
    others = (PADDABLE[number] for number in net.rng.integers(len(PADDABLE), size=2))
    for operator in (next(others), [*PADDABLE, *MIXING][seed], next(others)):
        x = operator(net, x)
    visits, _ = in_parts(
        net.save(tmp_path, conv1d(net, x, pads=[1, 1]), open_axes=(2,)), *sounds(128, 150, 131)
    )
    on_cpu = {kind for part in kinds(visits, on_device=False) for kind in part}
    assert (on_cpu == {"Compress"}) == (seed < len(PADDABLE)), on_cpu


@pytest.mark.parametrize("length", [1, 2, 3])
def test_a_sequence_so_short_that_it_looks_like_one_to_broadcast(tmp_path, length):
    in_parts(speech(tmp_path), {"x": np.ones((1, 4, length), "f4")})


def test_without_onnx_runtime_the_error_says_what_to_install(tmp_path, monkeypatch):
    path, _ = around_lrn(tmp_path)
    for name in [name for name in sys.modules if ".partition" in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"not supported: LRN.*pip install onnxruntime"):
        Model(path, device="cpu")


def test_an_operator_that_no_runtime_has_is_named(tmp_path):
    net = Net()
    net.nodes.append(helper.make_node("Mine", [net.input(4)], ["y"], domain="my.own"))
    with pytest.raises(InputError, match=r"net.onnx: .*my.own.Mine.*ONNX Runtime cannot run it"):
        Model(net.save(tmp_path, "y"), device="cpu").run(None, net.feed)


def test_external_weights_of_a_branch_stay_within_the_models_folder(tmp_path):
    (tmp_path / "secret").write_bytes(bytes(4))
    (folder := tmp_path / "model").mkdir()
    weights = onnx.TensorProto(name="w", data_type=1, dims=[1], data_location=onnx.TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value="../secret")
    output = helper.make_tensor_value_info("z", 1, None)
    branch = helper.make_graph([helper.make_node("Neg", ["w"], ["z"])], "branch", [], [output], [weights])
    net = Net()
    flag = net.given(np.array(True))
    net.nodes.append(helper.make_node("If", [flag], ["y"], then_branch=branch, else_branch=branch))
    with pytest.raises(InputError, match="within the model's folder"):
        Model(net.save(folder, "y"), device="cpu")


@pytest.mark.slow
def test_a_speech_model_on_a_device_is_not_planned_anew_for_each_length(tmp_path, monkeypatch):
    planned, plan = [], plans.checked_plan
    monkeypatch.setattr(plans, "checked_plan", lambda *args, **how: planned.append(1) or plan(*args, **how))
    model = Model(path := speech(tmp_path), device="cpu")
    for feed in sounds(30, 41, 52):
        assert_close(model(feed["x"]), *expected(path, feed), 1e-5)
    assert len(planned) == 1
    with pytest.raises(InputError, match="only `run` can"):
        model.enqueue(None, None, inputs={"x": (1, 4, 30)})


@pytest.mark.slow
def test_an_empty_input_goes_to_onnx_runtime_and_the_next_to_the_device(tmp_path, monkeypatch):
    net = Net()
    model = Model(net.save(tmp_path, net.add("Relu", net.input(2, 3)), open_axes=(0,)), device="cpu")
    assert model(net.feed["x"][:0]).shape == (0, 3)
    monkeypatch.delattr(device_parts.DeviceParts, "__call__")
    np.testing.assert_array_equal(model(net.feed["x"]), np.maximum(net.feed["x"], 0))


@pytest.mark.slow
def test_a_sweep_tunes_the_parts_and_measurement_says_where_they_run(tmp_path, tuner, monkeypatch):
    path, _ = around_lrn(tmp_path)
    said = tuner("run", path, "--device", "cpu", "--profile", "--compare").out
    assert "1 part in ONNX Runtime" in said and "we have no kernel for LRN" in said
    assert "accurate enough:" in said and "Not tuned" in said
    swept = tuner("sweep", path, "--device", "cpu", "--trials", 1, "--method", "direct").out
    assert "net.onnx (part 1, f32)" in swept and "net.onnx (part 2, f32)" in swept
    for lead, parts in ((1.05, 1), (1.5, 3)):
        monkeypatch.setattr(device_parts, "_lead", lambda *_, lead=lead: lead)
        run = json.loads(tuner("run", path, "--profile", "--format", "json").out)
        assert (run["parts_on_cpu"], run["untuned_steps"]) == (parts, 0)
    assert run["steps"][0]["on_cpu"] == "it was measured 1.5x as fast there"
    assert run["steps"][0]["where"] == "onnxruntime"
    (tmp_path / "baseline.json").write_text(json.dumps(run))
    assert "by the clock" in tuner("check", path, "--baseline", "baseline.json", "--max-slowdown", 999).out
    assert "--format onnx" in tuner("export", path, "--whole", "--format", "bundle", "-o", "b", code=2).err


def test_the_lead_is_that_of_the_best_turns(monkeypatch):
    clock, costs = [0.0], iter([9, 2, 3, 2, *[4, 7] * 5])
    monkeypatch.setattr(device_parts.time, "perf_counter", lambda: clock[0])

    def call():
        clock[0] += next(costs)

    assert device_parts._lead(call, call) == 1.5
