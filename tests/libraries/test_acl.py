"""Stock ACL on Intel's CPU runtime. `make test-acl` sets it up and runs these."""

import math
import os
import random
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from benchmarks.acl import built_program, run
from tuner import Layer, read_trials, tune
from tuner.db.store import Store
from tuner.device.children.processes import DeviceProcesses
from tuner.device.discovery.places import Places
from tuner.device.measure.measurer import Measurer
from tuner.errors import Fault, Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.libraries.acl.kernels import kernels_of
from tuner.libraries.acl.methods import FunctionRequest

pytestmark = [pytest.mark.acl, pytest.mark.slow]
PATH = os.environ.get("TUNER_LIBRARY_PATH")
LAYERS = [
    Layer(20, 20, 32, 48, 3, padding=1),
    Layer(14, 14, 96, 40, 1),
    Layer(23, 23, 5, 24, 5, stride=2, padding=2),
    Layer(1, 1, 64, 10, 1),
]


@pytest.fixture(scope="module")
def processes(own_folders):
    (device,) = Places.of(None, None, None, None, "acl", PATH).choose()
    with DeviceProcesses(device, 1, 60) as started:
        yield started


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    db = tmp_path_factory.mktemp("acl") / "tuner.db"
    return db, tune(LAYERS, library="acl", library_path=PATH, trials=5, db=db, cooldown=0)


def screened(processes, layer, plan):
    answers = processes.references.sample(layer, 0).result()
    return processes.submit(0, Measurer.screen, answers, plan, Limits(), math.inf).result()


def plan_of(processes, layer, method, **wanted):
    target = processes.device.target
    return make_plan(layer, method, make_space(layer, method, target).nearest(wanted), target)


@pytest.mark.parametrize(
    ("method", "layer"),
    [
        (
            "gemm",
            Layer(9, 11, 6, 10, (3, 2), batch=2, stride=(2, 1), padding=(1, 0, 2, 1), activation="relu6"),
        ),
        ("gemm", Layer(9, 11, 8, 12, 3, groups=2, dilation=(2, 1), layout="nchw", bias=True)),
        ("gemm", Layer(9, 11, 16, 12, 1, dtype="f16", bias=True, activation="prelu")),
        ("winograd", Layer(9, 11, 6, 10, 3, padding=1, layout="nchw", bias=True, activation="leaky_relu")),
        ("direct", Layer(9, 11, 8, 16, 3, stride=2, groups=8, bias=True, activation="relu")),
        ("direct", Layer(9, 11, 8, 8, 3, dilation=2, groups=8, layout="nchw")),
        ("fft", Layer(10, 10, 4, 3, 5, padding=2, bias=True)),
    ],
)
def test_each_function_matches_the_reference(processes, method, layer):
    found = screened(processes, layer, plan_of(processes, layer, method, form="reshaped-only-rhs"))
    assert found.status is Status.OK, found


def test_a_wrong_result_a_refusal_and_a_death_are_each_seen(processes):
    layer = LAYERS[0]
    other = plan_of(processes, replace(layer, activation="relu"), "gemm")
    assert screened(processes, layer, other).status is Status.WRONG
    with pytest.raises(Fault, match=r"not-applicable: ACL: .*stride"):
        screened(processes, LAYERS[2], plan_of(processes, LAYERS[2], "winograd"))
    plan = plan_of(processes, layer, "gemm")
    assert screened(processes, layer, plan).status is Status.OK
    for child in psutil.Process().children(recursive=True):
        if child.status() != psutil.STATUS_ZOMBIE and child.name().startswith("driver-"):
            child.terminate()
    with pytest.raises(Fault, match="crash"):
        screened(processes, layer, plan)
    assert screened(processes, layer, plan).status is Status.OK


def test_a_sweep_tunes_every_layer_and_goes_on_from_its_results(swept, tuner):
    db, table = swept
    trials = read_trials(db)
    assert table.target.name.endswith(" with ACL 24.11")
    assert set(table.measured) == set(LAYERS)
    assert set(trials.query("method in ('gemm', 'winograd', 'default')").status) == {"ok"}
    assert set(trials.query("method == 'winograd'").kernel_h) == {3}
    tune(LAYERS, library="acl", library_path=PATH, trials=5, db=db, methods=["gemm", "winograd"])
    assert len(read_trials(db)) == len(trials)
    assert "ACL's own rule" in tuner("report", "--db", db).out
    assert "with ACL" in tuner("check", "--db", db, "--max-slowdown=1000").out


def test_with_the_exported_file_acl_runs_the_very_kernels_that_won(swept, processes, tuner):
    db, table = swept
    mlgo = tuner("export", "--db", db, "--format=mlgo").out
    named = {
        line.split(";")[0] for line in tuner("export", "--db", db, "--format=acl-tuner").out.splitlines()
    }
    with Store(db) as store:
        finalists = [one for layer in LAYERS for one in store.finalists(table.target, layer)]
    best = [
        one
        for one in finalists
        if any(c.plan_hash == one.trial.plan_hash for c in table.measured[one.trial.problem])
    ]
    for one in (one for one in best if one.trial.method in ("gemm", "winograd")):
        plan = plan_of(processes, one.trial.problem, one.trial.method, form="default")
        program = FunctionRequest.of(plan.programs[0])._replace(mlgo=mlgo).program
        plan = replace(plan, run=tuple(replace(launch, program=program) for launch in plan.run))
        found = screened(processes, one.trial.problem, plan)
        assert (found.status, kernels_of(found)) == (Status.OK, kernels_of(one.outcome))
    assert named - {"lws"} <= {kernel for one in best for kernel in kernels_of(one.outcome)}


def test_a_program_of_stock_acl_is_right_with_both_files_on_any_layer(swept, tuner, tmp_path):
    for name in ("mlgo", "acl-tuner"):
        tuner("export", "--db", swept[0], "--format", name, "-o", name)
    rng, others = random.Random(0), []
    for kernel in rng.choices([1, 3, 5], k=16):
        sizes = [rng.randrange(1, most) for most in (24, 24, 40, 40)]
        others.append(Layer(*sizes, kernel, stride=rng.choice([1, 1, 2]), padding=kernel // 2))
    found = run(built_program(tmp_path), LAYERS + others, Path("mlgo"), Path("acl-tuner"))
    assert (found[:, 1] < 5e-5).all(), found
