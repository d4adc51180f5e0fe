"""A few long rows are reduced in two steps, and a group norm stays in the layout of its convolutions."""

from dataclasses import replace

import numpy as np
import pytest

from tests.model.graphs import Net, assert_close
from tests.model.transformers import graph_of, run_drawn
from tuner import Table
from tuner.compiler.graph.builder import Graph
from tuner.compiler.interpreter import interpret
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import unchecked_plan
from tuner.device.opencl.loaded_model import LoadedModel
from tuner.kernels.core.target import Target
from tuner.kernels.steps.reduction.launch import is_too_long

GPU = Target(vendor="NVIDIA", compute_units=132)


def group_norm(net, x, groups):
    """As PyTorch exports it."""
    shape = net.values[x].shape
    rows = net.add("Reshape", x, [0, groups, -1])
    normal = net.add("InstanceNormalization", rows, np.ones(groups), np.zeros(groups))
    scale, bias = net.weights(2, shape[1], 1, 1)
    return net.add("Add", net.add("Mul", net.add("Reshape", normal, shape), scale), bias)


@pytest.mark.parametrize("seed", range(24))
def test_a_reduction_over_any_axes_in_any_layout_keeps_its_meaning(seed):
    rng, graph = np.random.default_rng(seed), Graph("f32")
    shape = tuple(
        rng.permutation([rng.choice([1, 3]), rng.choice([2, 5]), 179, rng.choice([160, 183])]).tolist()
    )
    axes = [axis for axis, size in enumerate(shape) if size > 9 or rng.random() < 0.5]
    element, operation = ("float32", "int32")[seed % 2], ("add", "max", "min")[seed % 3]
    x, order = rng.integers(-999, 999, shape).astype(element), rng.permutation(4).tolist()
    graph.input("x", shape, element)
    graph.output("y", graph.reduce(operation, axes, graph.copy(graph.inputs["x"], order)), element)
    steps = final_steps(graph, GPU)
    assert len(steps) == 2 and not any(is_too_long(step, GPU) for step in steps)
    right = {"add": np.sum, "max": np.max, "min": np.min}[operation](x, tuple(axes))
    np.testing.assert_array_equal(interpret(graph, steps, {"x": x})[0], right)


@pytest.mark.parametrize("shape", [(1000, 40_000), (1, 65_537), (2, 1000), (50_000, 9)])
def test_rows_that_are_many_or_short_or_of_a_prime_length_stay_whole(shape):
    graph = Graph("f32")
    graph.input("x", shape, "float32")
    graph.output("y", graph.reduce("add", [1], graph.inputs["x"]), "float32")
    assert len(final_steps(graph, GPU)) == 1


def test_a_small_pooling_window_is_one_step(tmp_path):
    net = Net()
    y = net.add("MaxPool", net.conv(net.input(1, 1, 16, 16), 16), kernel_shape=[3, 3])
    assert len(final_steps(graph_of(net, tmp_path, y), GPU)) == 2


@pytest.mark.parametrize(
    ("side", "groups", "steps_between"), [(6, 4, 1), (96, 1, 5), (96, 4, 5), (96, 16, 5)]
)
def test_a_group_norm_between_convolutions_copies_nothing(tmp_path, side, groups, steps_between):
    net = Net()
    normal = group_norm(net, net.conv(net.input(2, 1, side, side), 16, 1), groups)
    y = net.conv(net.add("Relu", normal), 1, 1)
    graph = graph_of(net, tmp_path, y)
    first, *between, _ = steps = final_steps(graph, GPU)
    assert len(between) == steps_between
    for step in (first, between[-1]):
        assert step.out.index.order == sorted(step.out.index.order) or step.source.kind == "rows"
    assert_close(interpret(graph, steps, net.feed)[0], net.values[y], 1e-5)


@pytest.mark.slow
def test_the_kernels_of_a_long_norm_keep_the_digits_of_values_far_from_zero(executor, tmp_path):
    net = Net()
    x = net.add("Transpose", net.given(100 + net.weights(1, 90, 100, 8), "x"), perm=[0, 3, 1, 2])
    y = net.add("InstanceNormalization", x, np.ones(8), np.zeros(8))
    target = replace(executor.target, kind="gpu", vendor="AMD", compute_units=64, max_work_group_size=64)
    (ours,), kinds = run_drawn(executor, target, graph_of(net, tmp_path, y), net.feed, 0)
    exact = net.values[x].astype(float)
    assert kinds.count("reduction") == 4
    assert_close(ours, (exact - exact.mean((2, 3), keepdims=True)) / exact.std((2, 3), keepdims=True), 3e-5)


@pytest.mark.slow
def test_a_sum_of_millions_of_equal_terms_loses_no_digits(executor):
    graph, x = Graph("f32"), np.full((1 << 22, 2), 0.1, np.float32)
    graph.input("x", x.shape, "float32")
    graph.output("y", graph.reduce("add", [0], graph.inputs["x"]), "float32")
    (y,) = LoadedModel(executor, unchecked_plan(graph, Table(executor.target))).run({"x": x}, ["y"])
    np.testing.assert_allclose(y, x.sum(0, float), 2e-6)
