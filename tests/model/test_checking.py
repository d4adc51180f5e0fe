"""A driver that gets a model's kernel wrong costs speed, and never the answer or the program."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.compiler.reading import pair_wherever_possible
from tests.model.graphs import Net, assert_close, random_net
from tests.runtime.native import quick_cpu
from tuner import Model, Table
from tuner.compiler.interpreter import interpret
from tuner.compiler.lowering import lowered
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import SPARE_ELEMENTS, plan_alone, unchecked_plan
from tuner.compiler.precision import widened
from tuner.compiler.readers.formats import open_model
from tuner.compiler.verifier import faults
from tuner.device.measure.measurer import Sampled
from tuner.errors import Fault, Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.target import Target
from tuner.model import checking
from tuner.model.step_check import StepCheck

FUSED, IN_STORE = "#define FUSED 1\n", "uint at, TENSORS)\n{\n"
PROGRAM = """
import sys, numpy, tuner, tuner.model.checking
tuner.model.checking._PATIENCE_S = float(sys.argv[3])
numpy.save("y.npy", tuner.Model("net.onnx", dtype=sys.argv[2], device=sys.argv[1])(numpy.load("x.npy")))
"""


def block(folder):
    """Only its first convolution has a tanh."""
    net = Net()
    x = net.add("Tanh", net.conv(net.input(1, 8, 9, 9), 8))
    y = net.add("MaxPool", net.add("Relu", net.conv(x, 16, 1)), kernel_shape=[2, 2])
    np.save(folder / "x.npy", net.feed["x"])
    net.save(folder, y)
    return net.values[y]


def python(folder, environment, *args):
    done = subprocess.run(
        [sys.executable, *args],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mark", "code", "dtype", "cause"),
    [
        (FUSED, "values *= 1.01f;", "f32", "wrong: it gave"),
        (FUSED, "if (*(float *)&values > 0.9f) return;", "f16", "elements too few"),
        (FUSED, "*(volatile __global int *)8 = 1;", "f32", "crash"),
        (FUSED, "for (;;) *(volatile __global int *)out = 1;", "f32", "timeout"),
        (FUSED, "abort", "f16", "crash"),
        (FUSED, "this is not C", "f32", "build-error"),
        ("#define TAPS 4\n", "if (WIDTH > 1) values = -values;", "f32", "wrong"),
    ],
)
def test_a_bad_kernel_gives_way_and_is_remembered(tmp_path, miscompiler, mark, code, dtype, cause):
    expected = block(tmp_path)
    environment, device = miscompiler(mark, IN_STORE, code), quick_cpu().target.platform
    for patience_s in ("5" if cause == "timeout" else "60", "-9"):  # nothing can be tried a second time
        status, _, said = python(tmp_path, environment, "-c", PROGRAM, device, dtype, patience_s)
        assert status == 0, said
        assert_close(np.load(tmp_path / "y.npy"), expected, 1e-5 if dtype == "f32" else 2e-3)
        assert "runs in a plainer form" in said
        assert cause in said


@pytest.mark.slow
def test_run_and_export_say_what_fell_back(tmp_path, miscompiler):
    block(tmp_path)
    environment = miscompiler(FUSED, IN_STORE, "values += 0.5f;")
    common = ["net.onnx", "--device", quick_cpu().target.platform]
    status, out, said = python(
        tmp_path, environment, "-m", "tuner", "run", *common, "--compare", "--format=json"
    )
    assert status == 0, said
    run = json.loads(out)
    assert max(run["comparison"]["errors"].values()) < 1e-5
    assert [one.split()[0] for one in run["fallbacks"]] == ["Conv_0_0", "Conv_2_0"]
    assert all(one in said for one in run["fallbacks"])
    status, _, said = python(
        tmp_path, environment, "-m", "tuner", "export", *common, "--whole", "--format=bundle", "-ob"
    )
    assert status == 0, said
    assert all(one in said for one in run["fallbacks"])
    assert FUSED.encode() not in (tmp_path / "b" / "plans.bin").read_bytes()


@pytest.mark.slow
def test_a_step_that_is_wrong_in_every_form_is_an_error(tmp_path, miscompiler):
    block(tmp_path)
    environment = miscompiler("tanh(", "tanh(", "2.0f * ")
    status, _, said = python(tmp_path, environment, "-c", PROGRAM, quick_cpu().target.platform, "f32", "60")
    assert status == 1
    assert "DeviceError" in said
    assert "cannot run the step Conv_0_0 (648 elements: tanh) in any form" in said


@pytest.mark.slow
def test_a_crash_of_only_the_whole_plan_is_traced_to_its_step(tmp_path, monkeypatch):
    def run(_, plan):
        if any("tanh(" in one.source and FUSED in one.source for one in plan.plan.programs):
            raise Fault(Status.CRASH, "in company")

    monkeypatch.setenv("TUNER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(checking._Checker, "_run", run)
    expected = block(tmp_path)
    with pytest.warns(UserWarning, match="Conv_0_0 .* in company") as said:
        model = Model(tmp_path / "net.onnx", device="cpu")
    assert len(said) == 1
    assert_close(model(np.load(tmp_path / "x.npy")), expected, 1e-5)


@pytest.mark.slow
def test_a_lack_of_memory_is_not_remembered_against_a_step(tmp_path, monkeypatch):
    def exhausted(*_):
        raise Fault(Status.OUT_OF_MEMORY, "for now")

    monkeypatch.setenv("TUNER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(checking._Checker, "_sample", exhausted)
    block(tmp_path)
    with pytest.raises(checking.DeviceError, match="for now"):
        Model(tmp_path / "net.onnx", device="cpu")
    assert not list(tmp_path.glob("cache/programs/*"))


def graphs(folder, seeds, dtype="f32"):
    for seed in seeds:
        net, outputs = random_net(seed)
        yield (
            net,
            outputs,
            open_model(net.save(folder, *outputs)).graph(dtype, {"x": net.feed["x"].shape}, {}),
        )


def plainer(step):
    return step.source.plainer(step)


def test_every_plainer_form_means_the_same_and_can_be_planned(tmp_path, monkeypatch):
    pair_wherever_possible(monkeypatch.setattr)
    for net, outputs, graph in graphs(tmp_path, range(12), "f16"):
        steps, rounds = final_steps(graph, Target()), 0
        while any(map(plainer, steps)):
            steps, rounds = widened([one for step in steps for one in plainer(step) or [step]]), rounds + 1
            assert not list(faults(steps))
            assert all(plan_alone(one).plan.run for one in lowered(steps, Table()))
            for name, y in zip(outputs, interpret(graph, steps, net.feed), strict=True):
                assert_close(y, net.values[name], 1e-4)
        assert 0 < rounds <= 5


def test_the_check_passes_rounding_and_fails_a_few_per_cent(tmp_path):
    caught = tried = 0
    for _, _, graph in graphs(tmp_path, range(12)):
        for one in lowered(final_steps(graph, Target()), Table()):
            step, check = one.step, StepCheck(one.step, list(plan_alone(one).inputs.values()))
            given = dict(zip(step.reads, check.patterns, strict=True))
            exact, _ = step.estimate(
                np.arange(step.out.size), lambda key, at, given=given: given[key][at], Limits()
            )
            unwritten = step.out.storage.size + SPARE_ELEMENTS - step.out.size
            check.judge(Sampled(exact.astype(np.float32), unwritten), Limits())
            tried += exact.any()
            try:
                check.judge(Sampled((1.02 * exact).astype(np.float32), unwritten), Limits())
            except Fault:
                caught += 1
    assert caught == tried > 40


def test_a_plan_in_float32_has_no_guard(tmp_path):
    block(tmp_path)
    file = open_model(tmp_path / "net.onnx")
    plans = {one: unchecked_plan(file.graph(one, {"x": (1, 8, 9, 9)}, {}), Table()) for one in ("f32", "f16")}
    assert {dtype: "flags" in plan.values for dtype, plan in plans.items()} == {"f32": False, "f16": True}
