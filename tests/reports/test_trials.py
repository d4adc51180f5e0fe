"""Trials in pandas and Optuna, a winner's source, and a table as the baseline, all from one real sweep."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pyopencl as cl
import pytest

from tests.db.synthetic import GPU, LAYER, outcome, trial
from tests.runtime.native import quick_cpu
from tuner import InputError, Layer, Table, read_study, read_trials, tune
from tuner.db.records import Finalist
from tuner.device.opencl.shared import shared_executor
from tuner.errors import Status
from tuner.kernels.core.plan import Program
from tuner.kernels.core.source import with_comments
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space

SWEPT, SOURCE = Layer(6, 6, 4, 4, 3, padding=1, name="=first"), "mb1ic4ih6oc4kh3ph1"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    db, sampler = tmp_path_factory.mktemp("trials") / "tuner.db", optuna.samplers.RandomSampler(0)
    tune([SWEPT], methods="direct", trials=6, db=db, device=quick_cpu().target.platform, sampler=sampler)
    return db


@pytest.mark.slow
def test_trials_reach_pandas_and_optuna(swept, tuner):
    frame, study = read_trials(swept), read_study(swept, SWEPT, "Direct")
    assert list(frame.number) == list(range(6))
    assert set(frame.status) == {"ok"}
    assert frame.is_default.sum() == 1
    assert study.best_value == frame.time_us.min()
    best = frame.loc[frame.time_us.idxmin()].dropna()
    assert {f"params_{name}": value for name, value in study.best_params.items()} == dict(
        best.filter(like="params_")
    )
    assert sum(optuna.importance.get_param_importances(study).values()) == pytest.approx(1)
    assert optuna.visualization.plot_parallel_coordinate(study).data

    printed = pd.read_csv(io.StringIO(tuner("trials", "--format=csv", "--db", swept).out))
    assert list(printed.columns) == list(frame.columns)
    assert list(printed.time_us) == pytest.approx(list(frame.time_us), rel=1e-5)
    assert set(printed.name) == {"'=first"}
    text = tuner("trials", "--db", swept).out
    assert (text.count("\ndirect "), text.startswith("=first: 6x6x4->4")) == (6, True)

    tuner("export", "--format=optuna", "-o", "a?b.db", "--db", swept)
    assert "exists" in tuner("export", "--format=optuna", "-o", swept, "--db", swept, code=2).err
    stored = optuna.load_study(study_name=None, storage=f"sqlite:///{shutil.copy('a?b.db', 'studies.db')}")
    assert [(one.params, one.value) for one in stored.trials] == [
        (one.params, one.value) for one in study.trials
    ]
    with pytest.raises(InputError, match="choose from direct"):
        read_study(swept, SWEPT, "fft")


def test_a_trial_that_failed_its_full_check_is_a_failure(store, path, tuner):
    assert read_trials(path).empty
    assert "no trials" in tuner("trials").out
    first, second = (trial("direct", time_us) for time_us in (5.0, 9.0))
    wrong = Finalist(first, outcome(None, status=Status.WRONG, message="all NaN"))
    store.set_finalists(GPU, LAYER, [wrong, Finalist(second, second.outcome)])
    assert list(read_trials(path).status) == ["wrong", "ok"]
    assert "; all NaN" in " ".join(tuner("trials").out.split())
    assert read_study(path, LAYER, "direct").best_value == 9.0


@pytest.mark.slow
def test_the_written_source_runs_with_nothing_but_its_index(swept, tuner):
    tuner("source", SOURCE, "--db", swept, "-o", "out")
    (layer,) = json.loads(Path("out/launches.json").read_text())["layers"]
    assert (layer["source"], layer["params"]) == ("measured", Table.from_db(swept).lookup(SWEPT).params)
    queue = shared_executor(quick_cpu().target.platform, None).queue
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    memory = {
        one["name"]: cl.Buffer(
            queue.context, flags, hostbuf=np.full(one["shape"], one["name"] != "epilogue", one["element"])
        )
        for one in layer["buffers"]
    }
    for launch in layer["prepare"] + layer["run"]:
        text = Path("out", launch["file"]).read_text()
        assert "// Shared by every kernel" in text
        kernel = cl.Kernel(cl.Program(queue.context, text).build(launch["options"]), launch["kernel"])
        args = [memory[arg] if isinstance(arg, str) else np.int32(arg) for arg in launch["args"]]
        kernel(queue, launch["global"], launch["local"], *args, global_offset=launch["offset"])
    y = np.empty(SWEPT.output_shape, np.float32)
    cl.enqueue_copy(queue, y, memory["output"])
    assert (y[0, 0, 0, 0], y[0, 2, 2, 3]) == (16, 36)
    assert (
        "winograd, default, and not measured"
        in tuner("source", SOURCE, "--db", swept, "--method=winograd").out
    )


@pytest.mark.parametrize("method", ["direct", "gemm", "implicit-gemm", "winograd", "fft"])
def test_comments_change_nothing_that_the_compiler_sees(method):
    layer, target = Layer(12, 12, 32, 32, 3), Target(vendor="NVIDIA", features=("mma",))
    for code in make_plan(layer, method, make_space(layer, method, target).default, target).programs:
        assert Program(with_comments(code), code.options).digest == code.digest
        assert with_comments(code).count("//") > 40


@pytest.mark.slow
def test_a_table_is_a_baseline_for_check_and_compare(swept, tuner):
    data = json.loads(tuner("export", "--db", swept).out)
    (result,) = data["entries"][0]["results"]
    assert result["spread_us"] is not None
    for name, time_us, code in (("slow.json", 1e6, 0), ("fast.json", 1e-3, 1)):
        result |= {"time_us": time_us, "spread_us": 0}
        Path(name).write_text(json.dumps(data))
        assert tuner("compare", name, swept, code=code).out
        assert "6x6x4->4" in tuner("check", name, "--cooldown=0", code=code).out
    assert "needs a database" in tuner("check", "--db", "slow.json", "--update", code=2).err
    assert "a table keeps none" in tuner("check", "slow.json", "--set", "vgg16", code=2).err
    assert not Path("tuner.db").exists()
