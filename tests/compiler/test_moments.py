"""Steps that run side by side where launches are joined."""

from dataclasses import replace

import pytest

from tests.model.graphs import Net, assert_close, random_net
from tests.model.transformers import graph_of
from tuner import Table
from tuner.compiler.interpreter import interpret
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import unchecked_plan
from tuner.kernels.core.target import Target

PLAIN = Target(name="NVIDIA H100", kind="gpu", compute_units=132)
HOPPER = replace(PLAIN, features=("mma", "wgmma"))


def moments(plan):
    found = []
    for launch in plan.plan.run:
        found += [[]] * launch.follows
        found[-1] = [*found[-1], launch]
    return found


def branches(size):
    net = Net()
    x = net.conv(net.input(1, 8, size, size), 16)
    return net, [net.conv(net.conv(x, 16), channels) for channels in (16, 24, 32)]


def test_small_branches_take_as_many_moments_as_one(tmp_path):
    net, outputs = branches(8)
    graph = graph_of(net, tmp_path, *outputs)
    counts = [
        [len(one) for one in moments(unchecked_plan(graph, Table(target)))] for target in (HOPPER, PLAIN)
    ]
    assert counts == [[1, 1, 3, 3], [1] * 8]


def test_large_branches_keep_their_order_and_their_memory(tmp_path):
    net, outputs = branches(200)
    graph = graph_of(net, tmp_path, *outputs)
    assert [one.name for one in final_steps(graph, HOPPER)] == [one.name for one in final_steps(graph, PLAIN)]
    assert all(launch.follows for launch in unchecked_plan(graph, Table(HOPPER)).plan.run)


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_no_launch_of_a_moment_touches_a_buffer_that_another_writes(tmp_path, first):
    """Only the pieces of one tensor share a buffer, and nothing in their moment reads that."""
    shared = 0
    for seed in range(first, first + 10):
        net, outputs = random_net(seed, 14)
        graph = graph_of(net, tmp_path, *outputs)
        for name, y in zip(outputs, interpret(graph, final_steps(graph, HOPPER), net.feed), strict=True):
            assert_close(y, net.values[name], 1e-4, seed)
        for together in moments(unchecked_plan(graph, Table(HOPPER))):
            shared += len(together) > 1
            for launch in together:
                others = {
                    arg for one in together if one is not launch for arg in one.args[1:] if arg != one.args[0]
                }
                assert launch.args[0] not in others, seed
    assert shared > 2
