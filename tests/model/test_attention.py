"""Attention, products of computed tensors, and whole blocks of transformers."""

from dataclasses import replace

import numpy as np
import pytest

from tests.compiler.reading import assert_as_onnx_runtime
from tests.model.graphs import Net, assert_close, expected
from tests.model.transformers import (
    STYLES,
    bert_block,
    given,
    graph_of,
    padding_mask,
    random_attention,
    rotary_attention,
    run_drawn,
)
from tuner import Model
from tuner.compiler.choosing import ModelProblems
from tuner.compiler.interpreter import interpret
from tuner.compiler.passes import final_steps
from tuner.device.measure.answers import Answers
from tuner.device.opencl.checker import Checker
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.target import Target
from tuner.kernels.problems.plans import plan_of, space_of
from tuner.model.model import loaded_at


def as_gpu(executor, *features):
    return replace(
        executor.target, kind="gpu", features=features, max_work_group_size=256 if features else 64
    )


@pytest.mark.parametrize("spelled", [False, True])
@pytest.mark.parametrize("style", STYLES)
def test_a_block_of_bert_is_seven_steps_however_it_is_spelled(tmp_path, style, spelled):
    net = Net()
    mask = padding_mask(net, 2, 5)
    first = bert_block(net, net.input(2, 5, 16), 2, mask, style, spelled)
    second = bert_block(net, first, 2, mask, style, spelled)
    graphs = [graph_of(net, tmp_path, y) for y in (first, second)]
    one, two = (final_steps(graph, Target()) for graph in graphs)
    kinds = ["convolution", "attention", "convolution", "rows", "convolution", "convolution", "rows"]
    assert [step.source.kind for step in two[len(one) :]] == kinds
    assert_close(interpret(graphs[1], two, net.feed)[0], net.values[second], 1e-5)


@pytest.mark.parametrize(("batch", "shared"), [(1, 1), (1, 2), (2, 2), (2, 4)])
@pytest.mark.parametrize("style", ["divided", "guarded"])
def test_rotary_attention_has_one_product_before_it_and_no_copy(tmp_path, style, batch, shared):
    net = Net()
    y, *_ = rotary_attention(net, net.add("Relu", net.input(batch, 5, 12)), 4, shared, 8, style)
    graph = graph_of(net, tmp_path, net.add("Relu", y))
    steps = final_steps(graph, Target())
    assert [step.source.kind for step in steps[1:]] == ["convolution", *["formula"] * 4, "attention"]
    assert_close(interpret(graph, steps, net.feed)[0], np.maximum(net.values[y], 0), 1e-5)


@pytest.mark.parametrize("seed", range(24))
def test_rotary_attention_is_right_whatever_else_reads_its_keys_and_values(tmp_path, seed):
    net = Net(seed)
    batch, rows, shared, depth = (int(net.rng.choice(one)) for one in ([1, 3], [1, 6], [1, 2, 6], [4, 12]))
    x, share = net.input(batch, rows, 10), (1, 0.5)[seed % 2]
    y, keys, values = rotary_attention(net, x, 6, shared, depth, STYLES[seed % 3], share)
    others = [keys, values, net.add("Tanh", keys), net.add("Tanh", values)]
    outputs = [y, *(one for one in others if net.rng.random() < 0.3)]
    assert_as_onnx_runtime(net, tmp_path, *outputs, note=seed)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "limit"), [("f32", 1e-5), ("f16", 3e-3)])
def test_rotary_attention_on_a_device(tmp_path, dtype, limit):
    net = Net()
    y, *_ = rotary_attention(net, net.input(2, 20, 24), 4, 2, 16)
    assert_close(Model(net.save(tmp_path, y), dtype=dtype, device="cpu")(net.feed["x"]), net.values[y], limit)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(9))
def test_portable_attention_in_any_configuration(executor, tmp_path, seed):
    net, y = random_attention(seed, [1, 6, 16, 20])
    dtype, target = ("f32", "f16")[seed % 4 == 3], as_gpu(executor) if seed % 2 else executor.target
    (ours,), kinds = run_drawn(executor, target, graph_of(net, tmp_path, y, dtype=dtype), net.feed, seed)
    assert kinds.count("attention") == 1 and "rows" not in kinds
    assert_close(ours, net.values[y], 1e-5 if dtype == "f32" else 2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "depths", "params"),
    [
        (2, [8, 24], {"form": "mma", "parts": 3, "warps": 1, "fragments": 1}),
        (4, [8, 24], {"form": "mma", "parts": 2, "warps": 2, "fragments": 1}),
        (6, [72], {"form": "mma", "parts": 1, "warps": 2, "fragments": 2}),
        (4, [8, 24], {"form": "wgmma", "parts": 2, "warpgroups": 1}),
    ],
)
def test_attention_on_matrix_units(executor, tmp_path, seed, depths, params):
    """The products of `wgmma` are those of `mma` here. benchmarks/random_steps.py runs the real ones."""
    if "subgroups" not in executor.target.features:
        pytest.skip("this runtime has no sub-groups; the `intel` extra has")
    net, y = random_attention(seed, depths)
    graph, target = graph_of(net, tmp_path, y, dtype="f16"), as_gpu(executor, "mma", "wgmma")
    (ours,), _ = run_drawn(executor, target, graph, net.feed, seed, {"attention": params | {"tile": 16}})
    assert_close(ours, net.values[y], 2e-3)


def test_weights_that_are_also_an_output_or_go_over_another_axis_stay_right(tmp_path):
    net = Net()
    x = net.input(2, 6, 6)
    scores = net.add("MatMul", x, net.add("Relu", x))
    weights, across = net.add("Softmax", scores), net.add("Softmax", scores, axis=1)
    turned = net.add("Transpose", weights, perm=[0, 2, 1])
    outputs = [
        weights,
        *(net.add("MatMul", one, x) for one in (weights, across, turned, net.add("Sqrt", weights))),
    ]
    graph = graph_of(net, tmp_path, *outputs)
    steps = final_steps(graph, Target())
    assert [step.source.kind for step in steps].count("attention") == 1
    for ours, name in zip(interpret(graph, steps, net.feed), outputs, strict=True):
        assert_close(ours, net.values[name], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left", "right", "kind"),
    [
        ((2, 3, 40, 24), (2, 1, 24, 20), "product"),
        ((3, 40, 33), (33, 17), "product"),
        (np.ones((40, 33), "f4"), (3, 33, 17), "convolution"),
        ((5, 3), (3, 4), "reduction"),
    ],
)
def test_a_product_of_computed_tensors_runs_on_the_matrix_kernels(tmp_path, left, right, kind):
    net = Net()
    a = net.input(*left, name="a") if isinstance(left, tuple) else net.weights(*left.shape)
    y = net.add("Relu", net.add("MatMul", a, net.input(*right, name="b")))
    assert kind in [step.source.kind for step in final_steps(graph_of(net, tmp_path, y), Target())]
    for dtype, limit in (("f32", 1e-5), ("f16", 2e-3)):
        model = Model(tmp_path / "net.onnx", dtype=dtype, device="cpu")
        for factor in (1, -2, 1e5):  # the second run must pack anew, and the third overflows a half
            feed = net.feed | {"b": factor * net.feed["b"]}
            assert_close(model.run(None, feed)[0], expected(tmp_path / "net.onnx", feed)[0], limit)
        assert loaded_at(model, {name: x.shape for name, x in feed.items()}).fallbacks == ()


@pytest.mark.slow
def test_a_sweep_can_check_every_new_kind_of_step_and_sees_a_wrong_one(executor, tmp_path):
    net = Net()
    tokens = given(net, "tokens", net.rng.integers(-300, 300, (2, 40)))
    x = bert_block(net, net.add("Gather", net.weights(3000, 24), tokens), 3, padding_mask(net, 2, 40))
    y = net.add("MatMul", x, net.add("Transpose", x, perm=[0, 2, 1]))
    graph, target = graph_of(net, tmp_path, y, net.add("Less", tokens, 3)), executor.target
    kinds = set()
    for problem in ModelProblems(final_steps(graph, target), target).of.values():
        if problem.kind not in ("convolution", "pair"):
            kinds.add(problem.kind)
            method = "gemm" if problem.layer else problem.kind
            plan = plan_of(problem, method, space_of(problem, method, target).default, target)
            checker = Checker(executor, Answers.compute(problem, 0, whole=True))
            assert Limits().accurate("f32", *checker.check(plan)), problem
            assert not Limits().accurate(
                "f32", *checker.check(replace(plan, run=plan.run[:1] * (len(plan.run) > 1)))
            )
    assert kinds == {"formula", "attention", "rows", "product"}
