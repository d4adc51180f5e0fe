"""Sweeps of a model's steps, on a real OpenCL runtime."""

import json
import random
from dataclasses import replace

import pytest

from tests.compiler.reading import pair_wherever_possible
from tests.model.graphs import Net, assert_close, random_net
from tests.sweep.sabotage import edited
from tuner import Model, Table
from tuner.compiler import choosing
from tuner.compiler.choosing import ModelProblems, for_models, untuned_choice
from tuner.compiler.passes import final_steps
from tuner.compiler.readers.formats import open_model
from tuner.db.store import Store
from tuner.device.measure.answers import Answers
from tuner.device.measure.measurer import Measurer
from tuner.device.opencl.checker import Checker
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import _OWN
from tuner.kernels.problems.plans import plan_of, space_of
from tuner.model.model import loaded_at
from tuner.sweep.finals import whole_model
from tuner.sweep.models import ModelSweep, NamedGraph
from tuner.sweep.settings import Settings

pytestmark = pytest.mark.slow
QUICKLY = ("--device=cpu", "--trials=2", "--method=direct", "--cooldown=0")


@pytest.fixture(autouse=True)
def short_timings(monkeypatch):
    monkeypatch.setattr("tuner.sweep.models._MOST_S", 1.0)


def residual(folder, seed=0, last="GlobalAveragePool"):
    net = Net(seed)
    x = net.conv(net.input(1, 4, 6, 6), 8)
    y = net.add(last, net.add("Relu", net.add("Add", net.conv(x, 8), x)))
    return net, y, net.save(folder, y)


def problems_of(net, folder, outputs, dtype, target):
    graph = open_model(net.save(folder, *outputs)).graph(dtype, {"x": net.feed["x"].shape}, {})
    return ModelProblems(final_steps(graph, target), target).of


def methods_of(model):
    return {one.work.split()[0] for one in loaded_at(model, {"x": (1, 4, 6, 6)}).labels[1:3]}


def profile(tuner, *flags):
    return json.loads(tuner("run", "net.onnx", "--device=cpu", "--profile", "--format=json", *flags).out)


@pytest.mark.parametrize(("seed", "dtype"), [(4, "f32"), (5, "f16"), (11, "f32")])
def test_any_step_passes_its_check_with_any_parameters(executor, tmp_path, monkeypatch, seed, dtype):
    pair_wherever_possible(monkeypatch.setattr)
    target, (net, outputs) = executor.target, random_net(seed, length=5)
    for step, problem in problems_of(net, tmp_path, outputs, dtype, target).items():
        method = untuned_choice(step, Table(target)).method
        space = space_of(problem, method, target, Limits())
        plan = plan_of(problem, method, space.draw(random.Random(seed)) or space.default, target)
        for whole in (False, True):
            error, _ = Checker(executor, Answers.compute(problem, seed, whole=whole)).check(plan)
            assert error < Limits().error_limit(problem.dtype), problem.describe()


def test_a_step_whose_formula_is_wrong_fails_its_check(executor, tmp_path):
    net, y, _ = residual(tmp_path)
    *_, fused, pooling = problems_of(net, tmp_path, [y], "f32", executor.target).values()
    for problem, method in ((fused, "direct"), (pooling, "reduction")):
        plan = plan_of(problem, method, space_of(problem, method, executor.target).default, executor.target)
        checker = Checker(executor, Answers.compute(problem, 0, whole=False))
        wrong = edited(plan, "return term", "return 1.2f * term")
        assert checker.check(plan)[0] < 1e-5 < 0.1 < checker.check(wrong)[0]


def test_a_sweep_leaves_no_step_untuned_and_a_second_model_tunes_only_its_own(tuner, tmp_path):
    net, y, path = residual(tmp_path)
    assert not any(step["tuned"] for step in profile(tuner)["steps"])
    done = tuner("sweep", "net.onnx", *QUICKLY)
    assert "4 of 4 steps with a winner" in done.out
    assert done.out.splitlines()[-2].split() == ["model", "before", "after", "gain"]
    assert [step["tuned"] for step in profile(tuner)["steps"]] == [True] * 4
    table = Table.from_db("tuner.db")
    (timing,) = table.models.values()
    assert 0 < timing.after_us <= timing.before_us
    assert_close(Model(path, table, device="cpu")(net.feed["x"]), net.values[y], 1e-5)

    residual(tmp_path, seed=1, last="GlobalMaxPool")
    assert "2 new configurations" in tuner("sweep", "net.onnx", *QUICKLY).err
    assert not table.measured
    assert "2 of 2 layers with a winner" in tuner("sweep", "net.onnx", "--as-written", *QUICKLY).out


def test_winners_that_make_the_model_slower_are_not_kept(tuner, tmp_path, monkeypatch):
    """Every step is made to win by a method that is not its default, and those are made slow together."""
    net, y, path = residual(tmp_path)
    submit = whole_model.DeviceProcesses.submit

    def slowed(self, expected_s, method, *args):
        if method is Measurer.time_models:
            args[0].plans[1:] = [replace(plan, run=20 * plan.run) for plan in args[0].plans[1:]]
        return submit(self, expected_s, method, *args)

    monkeypatch.setattr(whole_model.DeviceProcesses, "submit", slowed)
    monkeypatch.setattr("tuner.sweep.searches.MethodSearch.starts", [])
    tuner("sweep", "net.onnx", "--device=cpu", "--trials=1", "--method=gemm", "--cooldown=0")
    table = Table.from_db("tuner.db")
    assert {found[0].method for step, found in table.steps.items() if step.layer} == {"gemm"}
    (timing,) = table.models.values()
    assert timing.after_us == timing.before_us
    model = Model(path, table, device="cpu")
    assert methods_of(model) == {"direct"}
    assert_close(model(net.feed["x"]), net.values[y], 1e-5)


@pytest.mark.parametrize("runs_to_mix", [0, 10**9])
@pytest.mark.parametrize("faster", ["direct", "gemm"])
def test_where_launches_are_joined_the_joined_times_decide(tuner, tmp_path, monkeypatch, faster, runs_to_mix):
    """A plan's own launches stand for joined ones, and run many times over if any has the other method."""
    _, _, path = residual(tmp_path)

    def launches(plan, device):
        slow = any(("direct" if faster == "gemm" else "gemm") in one.kernel for one in plan.run)
        return Plan(run=plan.run * (20 if slow else 1))

    monkeypatch.setattr(whole_model, "joins_launches", lambda device: True)
    monkeypatch.setattr(whole_model, "joined_launches", launches)
    monkeypatch.setattr(whole_model, "_RUNS_TO_MIX", runs_to_mix)
    monkeypatch.setattr("tuner.sweep.searches.MethodSearch.starts", [])
    tuner("sweep", "net.onnx", "--device=cpu", "--trials=1", "--method=gemm", "--cooldown=0")
    assert methods_of(Model(path, Table.from_db("tuner.db"), device="cpu")) == {faster}


def test_a_half_model_is_tuned_in_the_types_that_were_faster(tuner, tmp_path, monkeypatch):
    residual(tmp_path)
    monkeypatch.setattr(choosing, "_WORTH_THE_MEMORY", 100)
    monkeypatch.setattr(whole_model, "_fastest", lambda timings: (timings[-1][-1].rival, 0.5))
    tuner("sweep", "net.onnx", "--dtype=f16", *QUICKLY, "--trials=1")
    run = profile(tuner, "--dtype=f16", "--compare")
    assert [(step["tuned"], step["dtype"]) for step in run["steps"]] == [(True, "f32")] * 4
    assert max(run["comparison"]["errors"].values()) < 1e-5


def test_a_model_runs_a_users_method_where_it_won_and_ours_once_that_is_not_loaded(cpu, tmp_path, tuner):
    net, y, path = residual(tmp_path)
    (tmp_path / "mine.py").write_text("from tests.own.kernels import plain\n\nMETHODS = [plain()]\n")
    tuner("sweep", "net.onnx", "--device=cpu", "--trials=1", "--method=mine.py", "--cooldown=0")
    table = replace(Table.from_db("tuner.db"), models={})
    tried = [{one.method for one in found} for step, found in table.steps.items() if step.layer]
    assert tried == [{"mine", "direct"}] * 2
    won = {step: sorted(found, key=lambda one: one.method != "mine") for step, found in table.steps.items()}
    table = replace(table, steps=won)
    assert {found[0].method for found in for_models(table).measured.values()} == {"direct"}

    def methods():
        model = Model(path, table, device="cpu")
        assert_close(model(net.feed["x"]), net.values[y], 1e-5)
        return methods_of(model)

    assert methods() == {"mine"}
    _OWN.clear()
    assert methods() == {"direct"}


@pytest.mark.parametrize(("features", "types"), [((), {"f16", "f32"}), (("mma", "wgmma"), set())])
def test_half_convolutions_are_tried_in_both_types_except_on_a_hopper_gpu(tmp_path, features, types):
    _, _, path = residual(tmp_path)
    graph = open_model(path).graph("f16", {"x": (1, 4, 6, 6)}, {})
    with Store(tmp_path / "new.db", create=True) as store:
        models = ModelSweep([NamedGraph("net", graph)], [Target(features=features)], store, Settings())
        assert {one.layer.dtype for one in models.in_both_types()} == types
