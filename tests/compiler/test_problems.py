"""A model's steps as problems, and what stored times make of them. The times here are made up."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.compiler.reading import pair_wherever_possible
from tests.model.graphs import Net, assert_close, random_net
from tuner import Choice, InputError, NotApplicable, Table
from tuner.compiler.choosing import ModelProblems, choice_text, faster_in_f32, for_models, untuned_choice
from tuner.compiler.interpreter import interpret
from tuner.compiler.lowering import lowered
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import plan_model
from tuner.compiler.readers.formats import open_model
from tuner.compiler.verifier import faults
from tuner.db.model_timing import Kept, ModelTiming
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.core.target import Target
from tuner.kernels.problems.plans import plan_of, space_of

GPU = Target(name="Mali-G78", compute_units=20)


def graph_of(net, folder, *outputs, dtype="f32"):
    return open_model(net.save(folder, *outputs)).graph(dtype, {"x": net.feed["x"].shape}, {})


def separable(folder, seed=0, dtype="f32", after="Relu"):
    """Its steps are a copy, a convolution, a depthwise one and a pointwise one."""
    net = Net(seed)
    x = net.conv(net.input(1, 4, 8, 8), 16)
    y = net.conv(net.add(after, net.conv(x, 16, groups=16)), 8, 1)
    return final_steps(graph_of(net, folder, y, dtype=dtype), GPU)


def timed(model, times_us):
    """Returns a table's results for these steps, each with its default."""
    return {
        model.of[step]: [replace(untuned_choice(step, Table(GPU)), source="measured", time_us=time_us)]
        for step, time_us in times_us.items()
    }


def timing(model, **fields):
    found = {"key": model.key, "name": "net", "limits": Limits(), "before_us": 2, "after_us": 1, "kept": {}}
    return {model.key: ModelTiming(**found | fields)}


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_stored_step_gives_the_very_programs_that_its_model_runs(tmp_path, monkeypatch, dtype):
    pair_wherever_possible(monkeypatch.setattr)
    kinds = set()
    for seed in range(12):
        net, outputs = random_net(seed)
        graph = graph_of(net, tmp_path, *outputs, dtype=dtype)
        steps = lowered(final_steps(graph, GPU), Table(GPU))
        for one, placed in zip(steps, plan_model(graph, steps, GPU).steps, strict=True):
            stored = StepProblem.from_data(json.loads(json.dumps(one.problem.to_data())))
            plan = plan_of(stored, one.choice.method, one.choice.params, GPU)
            assert [(launch.program, launch.sizes) for launch in plan.run] == [
                (launch.program, launch.sizes) for launch in placed.plan.run
            ], seed
            kinds.add(stored.kind)
    assert kinds == {"convolution", "formula", "reduction", "rows", "pair"}


def test_steps_are_one_problem_whatever_their_weights_and_two_if_their_formulas_differ(tmp_path):
    first, retrained, other = (
        list(ModelProblems(separable(tmp_path, **changes), GPU).of.values())
        for changes in ({}, {"seed": 1}, {"after": "Tanh"})
    )
    assert [one.to_data() for one in first] == [one.to_data() for one in retrained]
    assert [a == b for a, b in zip(first, other, strict=True)] == [True, True, False, True, False]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"add"', '"add); evil("'),
        ('"float32"', '"float evil"'),
        ('"0.0"', '"0.0; evil"'),
        ('"size": 1024', '"size": -1'),
        ('"convolution"', '"later kind"'),
        ('"tensor": 0', '"tensor": 99'),
    ],
)
def test_a_damaged_step_is_refused_and_its_text_reaches_no_kernel(tmp_path, old, new):
    model = ModelProblems(separable(tmp_path), GPU)
    problem, choice = model.of[model.steps[2]], untuned_choice(model.steps[2], Table(GPU))
    assert old in problem.spec
    damaged = replace(problem, key=new, spec=problem.spec.replace(old, new))
    with pytest.raises(NotApplicable, match="cannot be read"):
        plan_of(damaged, choice.method, choice.params, GPU)


@pytest.mark.parametrize(("pair_us", "launches"), [(19, 3), (21, 4)])
def test_two_steps_share_a_launch_if_that_took_less_time(tmp_path, pair_us, launches):
    model = ModelProblems(steps := separable(tmp_path), GPU)
    ((pair, parts),) = model.pairs.items()
    table = Table(GPU, steps=timed(model, {pair: pair_us, **dict.fromkeys(parts, 10)}))
    assert len(lowered(steps, table)) == launches


def test_what_the_whole_model_kept_holds_until_the_step_has_another_winner(tmp_path):
    model = ModelProblems(steps := separable(tmp_path), GPU)
    step, problem = model.steps[1], model.of[model.steps[1]]
    results, params = timed(model, {step: 10}), space_of(problem, "gemm", GPU).default
    kept = {problem.key: Kept("gemm", params, choice_text(results[problem][0]))}
    table = Table(GPU, steps=results, models=timing(model, kept=kept))
    (tmp_path / "table.json").write_text(table.to_json())
    assert lowered(steps, Table.load(tmp_path / "table.json"))[1].choice.method == "gemm"
    later = [Choice(method="winograd", params=space_of(problem, "winograd", GPU).default, time_us=5)]
    assert lowered(steps, replace(table, steps={problem: later}))[1].choice.method == "winograd"


def test_a_step_that_is_untuned_starts_from_the_same_layer_with_another_formula(tmp_path):
    model = ModelProblems(separable(tmp_path), GPU)
    problem = model.of[model.steps[2]]
    space = space_of(problem, "direct", GPU)
    params = next(one for one in space if one != space.default)
    table = for_models(Table(GPU, steps={problem: [Choice(method="direct", params=params, time_us=5)]}))
    choice = lowered(separable(tmp_path, after="Tanh"), table)[2].choice
    assert (choice.params, choice.source) == (params, "predicted")


def test_a_half_convolution_computes_in_f32_if_that_took_clearly_less_time(tmp_path):
    steps = separable(tmp_path, dtype="f16")
    halves, floats = ModelProblems.in_both_types(steps, GPU)
    results = timed(halves, dict.fromkeys(halves.steps[1:], 10))
    results |= timed(floats, dict(zip(floats.steps[1:], (9.5, 8, 12), strict=True)))
    assert faster_in_f32(steps, Table(GPU, steps=results)) == [2]
    assert faster_in_f32(steps, Table(GPU)) == []
    run = lowered(steps, Table(GPU, steps=results, models=timing(halves, in_f32=(2,))))
    assert [one.problem.layer.dtype for one in run[1:]] == ["f16", "f32", "f16"]


def test_any_convolutions_may_be_given_f32(tmp_path):
    for seed in range(12):
        net, outputs = random_net(seed)
        graph = graph_of(net, tmp_path, *outputs, dtype="f16")
        steps = final_steps(graph, GPU)
        model = ModelProblems(steps, GPU, np.flatnonzero(net.rng.integers(2, size=len(steps))).tolist())
        assert not list(faults(model.steps))
        for source in (step.source for step in model.steps if step.source.input):
            assert model.elements[source.input] == f"float{source.layer.dtype[1:]}"
        for name, y in zip(outputs, interpret(graph, model.steps, net.feed), strict=True):
            assert_close(y, net.values[name], 1e-4, seed)


def test_a_table_whose_model_took_no_time_is_damaged(tmp_path):
    text = Table(GPU, models=timing(ModelProblems(separable(tmp_path), GPU))).to_json()
    (tmp_path / "table.json").write_text(text.replace('"after_us":1', '"after_us":0'))
    with pytest.raises(InputError, match="damaged: the times of the model 'net' must be over zero"):
        Table.load(tmp_path / "table.json")


def test_a_lookup_of_a_steps_bare_layer_gives_that_steps_winner_to_be_checked(tmp_path):
    model = ModelProblems(separable(tmp_path), GPU)
    problem = model.of[model.steps[1]]
    winner = Choice(method="gemm", params=space_of(problem, "gemm", GPU).default, time_us=5)
    table = Table(GPU, steps={problem: [winner]})
    choice = table.lookup(problem.layer)
    assert (choice.method, choice.params, choice.time_us, choice.checked) == ("gemm", winner.params, 5, False)
    assert table.on(replace(GPU, name="Mali-G52")).lookup(problem.layer).time_us is None


def test_a_step_at_a_new_size_takes_the_winner_of_a_nearby_one(tmp_path):
    def steps_at(rows, after="Relu"):
        net = Net()
        return final_steps(
            graph_of(net, tmp_path, net.add(after, net.add("Softmax", net.input(rows, 64)))), GPU
        )

    won = Choice(method="rows", params={"width": 2, "items": 32, "parts": 2}, time_us=1)
    table = Table(GPU, steps={problem: [won] for problem in ModelProblems(steps_at(100), GPU).of.values()})
    found = [
        lowered(steps, table)[0].choice for steps in (steps_at(150), steps_at(9000), steps_at(150, "Tanh"))
    ]
    assert [one.source for one in found] == ["predicted", "default", "default"]
    assert found[0].params == won.params
