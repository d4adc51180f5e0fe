"""Reading, fusing and planning, on many graphs. NumPy stands in for the kernels, so nothing is built."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compiler.reading import pair_wherever_possible, steps_as_run
from tests.model.graphs import Net, assert_close, random_net
from tuner import InputError, Table
from tuner.compiler.interpreter import interpret
from tuner.compiler.memory import Lifetime, share
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import tuned_layers, unchecked_plan
from tuner.compiler.readers.formats import open_model
from tuner.kernels.core.target import Target

GPU, CPU = Target(vendor="NVIDIA", compute_units=132), Target(kind="cpu")


def graph_of(net, folder, *outputs):
    return open_model(net.save(folder, *outputs)).graph("f32", {"x": net.feed["x"].shape}, {})


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_random_graphs_mean_what_onnx_runtime_computes(tmp_path, monkeypatch, first):
    pair_wherever_possible(monkeypatch.setattr)
    counts = np.zeros(3, int)
    for seed in range(first, first + 30):
        net, outputs = random_net(seed)
        graph = graph_of(net, tmp_path, *outputs)
        forms = [graph.steps, final_steps(graph, CPU), steps_as_run(graph, GPU)]
        for steps in forms:
            for name, y in zip(outputs, interpret(graph, steps, net.feed), strict=True):
                assert_close(y, net.values[name], 1e-4, seed)
        counts += list(map(len, forms))
    assert counts[0] > 1.5 * counts[1] > 1.5 * counts[2]  # fusing and pairing both took place


def test_what_follows_a_convolution_costs_no_step_and_no_tuning(tmp_path):
    net = Net()
    x = net.conv(net.input(1, 1, 6, 6), 16)
    normal = net.add("BatchNormalization", net.conv(x, 16), *net.weights(3, 16), np.ones(16))
    shuffled = net.add("DepthToSpace", net.add("HardSwish", net.add("Add", normal, x)), blocksize=2)
    joined = net.add("Concat", net.conv(shuffled, 4), net.add("Relu", net.conv(shuffled, 4)), axis=1)
    steps = final_steps(graph_of(net, tmp_path, net.conv(joined, 3)), CPU)
    assert len(steps) == len(tuned_layers(steps)) == 5
    assert len(set(tuned_layers(steps))) == 4


def test_only_hopper_pairs_a_small_depthwise_layer_with_its_pointwise_one_untuned(tmp_path):
    def launches(size, target):
        net = Net()
        x = net.conv(net.input(1, 1, size, size), 64)
        y = net.conv(net.add("Relu", net.conv(x, 64, groups=64)), 32, 1)
        return len(steps_as_run(graph_of(net, tmp_path, y), target))

    hopper = Target(vendor="NVIDIA", compute_units=132, features=("mma", "wgmma"))
    assert (launches(14, hopper), launches(400, hopper), launches(14, GPU), launches(14, CPU)) == (2, 3, 3, 3)


def test_a_long_chain_needs_little_more_memory_than_is_alive(tmp_path):
    net = Net()
    x = net.conv(net.input(1, 1, 16, 16), 8)
    for _ in range(12):
        x = net.add("Add", x, net.conv(net.conv(x, 32, 1), 8, 1))
    plan = unchecked_plan(graph_of(net, tmp_path, x), Table(CPU))
    assert 1 <= plan.plan.workspace_bytes / (4 * 16 * 16 * (8 + 32 + 8)) <= 1.3


def test_rounding_to_half_keeps_the_sum_of_each_small_filter(tmp_path):
    net = Net()
    graph = open_model(net.save(tmp_path, net.conv(net.input(1, 8, 6, 6), 8, 5))).graph(
        "f16", {"x": (1, 8, 6, 6)}, {}
    )
    (ours,) = (
        one
        for step in unchecked_plan(graph, Table(CPU)).steps
        for one in step.values.values()
        if one.ndim == 4
    )
    exact = net.constants["constant_0"]
    lost, plainly = (
        np.linalg.norm((one - exact).sum(axis=(2, 3))) for one in (ours, exact.astype(np.float16))
    )
    assert ours.dtype == np.float16
    assert lost < plainly / 10
    assert_close(ours, exact, 5e-4)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 80), st.integers(0, 9), st.integers(1, 99)), max_size=30))
def test_tensors_that_are_alive_together_never_share_a_buffer(drawn):
    lifetimes = {at: Lifetime(first, first + steps, size) for at, (first, steps, size) in enumerate(drawn)}
    numbers, sizes = share(lifetimes)
    assert all(sizes[numbers[key]] >= one.size_bytes for key, one in lifetimes.items())
    for (a, one), (b, other) in itertools.combinations(lifetimes.items(), 2):
        assert numbers[a] != numbers[b] or one.last < other.first or other.last < one.first
    alive = [sum(size for first, last, size in lifetimes.values() if first <= at <= last) for at in range(90)]
    assert max(alive) <= sum(sizes)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(tmp_path, approximate):
    net = Net(opset=20)
    y = net.add("Gelu", net.input(2, 50), approximate=approximate)
    graph = graph_of(net, tmp_path, y)
    assert_close(interpret(graph, graph.steps, net.feed)[0], net.values[y], 1e-6)


def test_a_size_that_the_model_cannot_take_is_named(tmp_path):
    net = Net()
    y = net.add("Reshape", net.input(1, 4, 6), np.array([1, 24]))
    with pytest.raises(InputError, match=r"Reshape .* with x=1x4x7, a size that the model may not take"):
        open_model(net.save(tmp_path, y)).graph("f32", {"x": (1, 4, 7)}, {})
