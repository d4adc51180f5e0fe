"""The sizes of one model share one copy of its weights."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from tests.model.graphs import Net, assert_close
from tests.runtime.native import quick_cpu
from tests.runtime.small_models import toy_model
from tuner import Layer, Model, Table
from tuner.compiler.choosing import for_models
from tuner.compiler.lowering import lowered
from tuner.compiler.packing import Packings
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import plan_model, tuned_layers
from tuner.compiler.readers.formats import open_model
from tuner.device.opencl.executor import Executor
from tuner.kernels.core.plan import Buffer, Launch, Plan
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.weights.sharing import packing_digest
from tuner.model import plans as plans_module
from tuner.runtime.bundle import bundle_bytes
from tuner.table.choice import Choice

SIZES = range(2, 34, 2)


@pytest.fixture
def network(tmp_path):
    net = Net()
    y = net.conv(net.add("Relu", net.conv(net.input(1, 32, 4, 4), 64)), 32)
    return net.save(tmp_path, y, open_axes=(2, 3))


def planned(network, size, table, packings):
    graph = open_model(network).graph("f32", {"x": (1, 32, size, size)}, {})
    return plan_model(graph, lowered(final_steps(graph, table.target), table, packings), table.target)


def held_bytes(plans):
    steps = (step for plan in plans for step in plan.steps)
    return sum(
        {
            key: one.plan.buffer(name).size_bytes for one in steps for name, key in one.weights.keys.items()
        }.values()
    )


def test_sizes_that_would_pack_differently_follow_the_first(network):
    table, packings = Table(quick_cpu().target), Packings()
    free, held = ([planned(network, size, table, one) for size in SIZES[::-1]] for one in (None, packings))
    assert held_bytes(held) == held_bytes(free[:1]) < held_bytes(free)


def test_a_measured_winner_keeps_its_own_packing(network):
    target, packings = quick_cpu().target, Packings()
    graph = open_model(network).graph("f32", {"x": (1, 32, 8, 8)}, {})
    measured = {
        layer: [Choice(method="gemm", params=make_space(layer, "gemm", target).default, time_us=1.0)]
        for layer in tuned_layers(final_steps(graph, target))
    }
    planned(network, 32, Table(target, methods=("direct",)), packings)
    plan = planned(network, 8, for_models(Table(target, measured=measured)), packings)
    assert [step.work.split()[0] for step in plan.steps if step.tuned] == ["gemm", "gemm"]


def test_counters_that_are_only_cleared_are_no_part_of_the_packing():
    layer, target = Layer(6, 6, 4, 4, 3), Target()
    plan = make_plan(layer, "direct", make_space(layer, "direct", target).default, target)
    clear = Launch("clear", plan.run[0].program, "clear", ("counters", 4), 1, 4)
    counted = plan + Plan((Buffer("counters", "prepared", (4,), "int32"),), (clear,))
    assert packing_digest(counted) == packing_digest(plan) != packing_digest(replace(plan, prepare=()))


def created_bytes(lines):
    return [int(line[1]) for line in lines if line[0] == "memory"]


@pytest.mark.slow
def test_c_shares_only_equal_weights_and_keeps_them_for_the_last_user(harness, tmp_path):
    first = toy_model(4)
    one, two = first.plan.steps
    doubled = replace(two, values={name: 2 * values for name, values in two.values.items()})
    toys = [first, toy_model(4), replace(first, plan=replace(first.plan, steps=(one, doubled)))]
    (tmp_path / "plans.bin").write_bytes(bundle_bytes(quick_cpu().target, [], toys))
    for number in range(3):
        np.ones(4, np.float32).tofile(tmp_path / f"{number}.input0")

    assert created_bytes(harness("models", tmp_path)) == [16 + 2 * 32, 16, 16 + 32]

    for number, toy in enumerate(toys):
        y = np.fromfile(tmp_path / f"{number}.output0", np.float32)
        np.testing.assert_allclose(y, np.prod(list(toy.plan.values.values()), 0)[:4] ** 3, rtol=1e-5)


@pytest.mark.slow
def test_many_sizes_in_c_hold_the_weights_of_one(network, tuner, harness, tmp_path):
    sizes, rng, target = SIZES[::-5], np.random.default_rng(0), quick_cpu().target
    flags = [f"--input=x=1x32x{size}x{size}" for size in sizes]
    tuner("export", network, "--whole", "--format=bundle", "-o.", *flags, "--device", target.platform)
    inputs = [rng.standard_normal((1, 32, size, size), np.float32) for size in sizes]
    for number, x in enumerate(inputs):
        x.tofile(tmp_path / f"{number}.input0")

    created = created_bytes(harness("models", tmp_path))

    table, packings = Table(target), Packings()
    activations = [planned(network, size, table, packings).plan.workspace_bytes for size in sizes]
    weights = np.subtract(created, activations)
    assert weights.sum() == weights[0] > 0
    given = planned(network, 2, table, None).values.values()
    assert {
        (tmp_path / "plans.bin").read_bytes().count(one.tobytes()) for one in given if one.size > 999
    } == {1}
    session = onnxruntime.InferenceSession(network)
    for number, x in enumerate(inputs):
        (expected,) = session.run(None, {"x": x})
        assert_close(np.fromfile(tmp_path / f"{number}.output0", np.float32), expected.ravel(), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "limit", "step"), [("f32", 1e-4, 1), ("f16", 5e-3, 6)])
def test_many_sizes_in_python_hold_the_weights_of_one(network, monkeypatch, dtype, limit, step):
    allocated, allocate = [], Executor.allocate
    monkeypatch.setattr(Executor, "allocate", lambda self, one: allocated.append(one) or allocate(self, one))
    monkeypatch.setattr(plans_module, "_KEPT_PLANS", 2)  # the weights outlive the plan that prepared them
    model = Model(network, dtype=dtype, device=quick_cpu().target.platform)
    session, rng, weights = onnxruntime.InferenceSession(network), np.random.default_rng(0), []
    for size in SIZES[::-step]:
        x = rng.standard_normal((1, 32, size, size), np.float32)
        assert_close(model(x), session.run(None, {"x": x})[0], limit)
        weights.append(
            sum(one.size_bytes for one in allocated if one.role in ("given", "temporary", "prepared"))
        )
    assert weights[-1] < 1.05 * weights[0]
