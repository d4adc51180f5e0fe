"""Softmax and normalisations as one launch, types, computed indices and large constants."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.model.graphs import Net, assert_close, expected
from tests.model.transformers import NORMS, given, graph_of, layer_norm, run_drawn
from tuner import InputError, Model, Table
from tuner.compiler.graph.builder import Graph
from tuner.compiler.interpreter import interpret
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import unchecked_plan
from tuner.device.opencl.loaded_model import LoadedModel
from tuner.kernels.core.target import Target
from tuner.kernels.steps.operations import OPERATIONS, REDUCTIONS, WHOLE_TYPES
from tuner.model.model import loaded_at


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", NORMS)
def test_each_is_one_launch_in_any_layout_and_configuration(executor, tmp_path, name, seed):
    net = Net([seed, len(name)])
    x = net.input(2, *net.rng.choice([4, 6, 40], 3))
    y = net.add("Tanh", NORMS[name](net, net.add("Transpose", x, perm=[0, 3, 1, 2]) if seed else x))
    target = (
        replace(executor.target, kind="gpu", max_work_group_size=64)
        if len(name) % 2 == seed
        else executor.target
    )
    (ours,), kinds = run_drawn(executor, target, graph_of(net, tmp_path, y), net.feed, seed)
    assert kinds == ["rows"]
    assert_close(ours, net.values[y], 1e-5)


def test_a_mean_that_others_read_stays_a_step_and_the_plainer_forms_mean_the_same(tmp_path):
    net = Net()
    mean = net.add("ReduceMean", net.input(3, 8), [1])
    y = layer_norm(net, net.add("Sub", "x", mean))
    graph = graph_of(net, tmp_path, y, mean)
    steps = final_steps(graph, Target())
    assert sorted(step.source.kind for step in steps) == ["formula", "reduction", "rows"]
    for form in (steps, [one for step in steps for one in step.source.plainer(step) or [step]]):
        for ours, name in zip(interpret(graph, form, net.feed), (y, mean), strict=True):
            assert_close(ours, net.values[name], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("element", "length"), [(one, 32 + at % 3 % 2) for at, one in enumerate(WHOLE_TYPES)]
)
def test_whole_numbers_are_exact_in_every_operation(executor, element, length):
    """An even length gives vectors, and an odd one scalars. The results are summed, to need few kernels."""
    limits, rng, graph = np.iinfo(element), np.random.default_rng(0), Graph("f32")
    edges = np.array([0, 1, 2, 7, limits.max, limits.min + 1, limits.max // 3, limits.bits], element)
    feed = {name: rng.choice(np.concatenate([edges, -edges[1:4]]), (3, length)) for name in "ab"}
    for name in feed:
        graph.input(name, (3, length), element)
    a, b = graph.inputs.values()
    total = graph.apply("where", graph.apply("less", a, b), a, np.array(limits.max, element))
    for name, operation in OPERATIONS.items():
        if operation.text(element) and name not in ("where", "to_float"):
            second = graph.apply("bit_and", b, 31) if name == "shift_round" else b
            y = graph.cast(graph.apply(name, *[a, second][: operation.operands]), element)
            total = graph.apply("add", graph.apply("mul", total, 3), y)
    graph.output("total", total, element)
    graph.output("cut", graph.apply("mul", graph.cast(b, "float32"), -1.5), element)
    for number, name in enumerate(REDUCTIONS):
        graph.output(name, graph.reduce(name, [number % 2], a), element)
    plan = unchecked_plan(graph, Table(executor.target))
    found = LoadedModel(executor, plan).run(feed, list(graph.outputs))
    for name, ours, theirs in zip(graph.outputs, found, interpret(graph, graph.steps, feed), strict=True):
        assert ours.dtype == element
        np.testing.assert_allclose(ours, theirs, 1e-6) if name == "cut" else np.testing.assert_array_equal(
            ours, theirs, name
        )


def test_our_own_erf_is_right_to_a_few_roundings(executor):
    x = np.concatenate(
        [np.linspace(-5, 5, 4001), np.geomspace(1e-30, 3e38, 92), [-np.inf, np.inf, np.nan]]
    ).astype("f4")
    graph = Graph("f32")
    graph.input("x", x.shape, "float32")
    graph.output("y", graph.apply("erf", graph.inputs["x"]), "float32")
    (y,) = LoadedModel(executor, unchecked_plan(graph, Table(executor.target))).run({"x": x}, ["y"])
    np.testing.assert_allclose(y, list(map(math.erf, x)), 6e-7)
    assert (np.abs(y[np.abs(x) > 4]) == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("element", ["int32", "int64"])
def test_an_index_out_of_range_is_an_error_and_the_next_run_is_right(tmp_path, element):
    net = Net()
    tokens = given(net, "tokens", np.array([[3, 0, -9, 8]], element))
    y = layer_norm(net, net.add("Gather", net.weights(9, 8), tokens))
    model = Model(net.save(tmp_path, y), device="cpu")
    assert model.prepare().steps == 1
    for bad in (9, -10, np.iinfo(element).max, np.iinfo(element).min, *[2**32 + 1] * (element == "int64")):
        with pytest.raises(InputError, match="out of range: tokens must be under 9, in the step"):
            model(np.array([[3, bad, 1, 1]], element))
        assert_close(model(net.feed[tokens]), net.values[y], 1e-5)


@pytest.mark.slow
def test_a_large_constant_keeps_its_type_and_is_stored_once(tmp_path):
    net = Net()
    table = net.weights(4096, 64).astype(np.float16)
    outputs = [net.add("Gather", table, given(net, name, net.rng.integers(4096, size=5))) for name in "ab"]
    path = net.save(tmp_path, *outputs)
    plan = unchecked_plan(graph_of(net, tmp_path, *outputs), Table(Target()))
    assert table.nbytes < plan.peak_bytes < 1.1 * table.nbytes
    model = Model(path, device="cpu")
    assert (
        sum(one.size for one in loaded_at(model, {"a": (5,), "b": (5,)}).weights.values())
        < 1.1 * table.nbytes
    )
    for ours, theirs in zip(model.run(None, net.feed), expected(path, net.feed), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.slow
def test_a_work_item_of_a_large_gpu_takes_several_vectors_and_none_past_the_end(executor, tmp_path):
    net, target = Net(), replace(executor.target, kind="gpu", vendor="AMD", compute_units=1, vector_width=4)
    y = net.add("Mul", net.input(331, 20), net.weights(20))
    plan = unchecked_plan(graph_of(net, tmp_path, y), Table(target))
    (launch,) = plan.plan.run
    assert 2 * 4 * launch.groups * launch.local_size < net.feed["x"].size
    loaded = LoadedModel(executor, plan)
    assert_close(loaded.run(net.feed, [y])[0], net.values[y], 0)
    assert loaded._steps[0].overrun() is None


def test_embedded_tokens_stay_in_their_rows_and_the_products_after_their_norm_read_no_copy(tmp_path):
    net = Net(opset=23)
    x = net.add("Gather", net.weights(9, 16), given(net, "tokens", net.rng.integers(9, size=(1, 12))))
    normal = net.add("RMSNormalization", x, net.weights(16))
    outputs = [net.add("MatMul", normal, net.weights(16, 8)) for _ in range(2)]
    steps = final_steps(graph_of(net, tmp_path, *outputs), Target())
    assert [step.source.kind for step in steps] == ["rows", "convolution", "convolution"]
