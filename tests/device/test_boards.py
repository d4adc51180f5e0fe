"""What is particular to Mali and Adreno boards, on stand-ins for their files and their libraries."""

import json
import math
import os
import random
from dataclasses import replace

import pytest

from tests.commands import TINY, tuner
from tests.runtime.native import quick_cpu
from tuner import Layer, NotApplicable
from tuner.device import gpu_clock
from tuner.device.discovery.missing_gpu import missing_gpu_cause
from tuner.device.discovery.self_test import with_proven_features
from tuner.device.measure.answers import Answers
from tuner.device.measure.measurer import KernelNeeds
from tuner.device.opencl.executor import Executor
from tuner.device.opencl.measurer import OpenCLMeasurer
from tuner.errors import Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.probes import families

RUSTICL = "etc/OpenCL/vendors/rusticl.icd"


@pytest.mark.parametrize(
    ("files", "variables", "words"),
    [
        (["sys/bus/platform/drivers/panthor/fb000000.gpu"], {}, "install mesa-opencl-icd"),
        (["sys/bus/platform/drivers/panfrost/gpu", RUSTICL], {}, "set RUSTICL_ENABLE=panfrost"),
        (["sys/bus/platform/drivers/adreno/gpu", RUSTICL], {"RUSTICL_ENABLE": "llvmpipe"}, "=freedreno"),
        (["sys/bus/platform/drivers/adreno/gpu", RUSTICL], {"RUSTICL_ENABLE": "freedreno"}, "may open"),
        (["dev/mali0"], {}, "no OpenCL library"),
        (["dev/mali0", "usr/lib/aarch64-linux-gnu/libmali-g610.so.1"], {}, "/libmali-g610.so.1"),
        (["dev/kgsl-3d0", "usr/lib/libOpenCL.so.1"], {}, "set TUNER_OPENCL_LIBRARY="),
        (["dev/kgsl-3d0"], {"TUNER_OPENCL_LIBRARY": "a.so"}, "=a.so does not list it"),
        (["sys/bus/platform/drivers/panfrost/module", RUSTICL], {}, None),
    ],
)
def test_a_missing_gpu_gets_its_likely_cause(tmp_path, monkeypatch, files, variables, words):
    for name in ("RUSTICL_ENABLE", "TUNER_OPENCL_LIBRARY"):
        monkeypatch.setenv(name, variables.get(name, ""))
    for path in (tmp_path / name for name in files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(tmp_path)
    cause = missing_gpu_cause(tmp_path)
    assert words in cause if words else cause is None


@pytest.mark.slow
def test_a_named_library_serves_local_sweeps_and_tells_adrenos_apart(adreno, tmp_path):
    options = ["--method=direct", "--trials=1", "--device", quick_cpu().target.platform]
    for model in ("640", "650"):
        done = tuner("sweep", TINY, *options, cwd=tmp_path, env=os.environ | adreno(model))
        assert done.returncode == 0, done.stderr
    assert set((tmp_path / "contexts").read_text().split()) == {"high"}
    devices = json.loads(tuner("report", "--format=json", cwd=tmp_path).stdout)["devices"]
    assert [one["label"] for one in devices] == ["QUALCOMM Adreno(TM) 640", "QUALCOMM Adreno(TM) 650"]
    missing = tuner("devices", env=os.environ | {"TUNER_OPENCL_LIBRARY": "nowhere.so"})
    assert (missing.returncode, missing.stderr.count("\n")) == (1, 1)
    assert "TUNER_OPENCL_LIBRARY" in missing.stderr


@pytest.mark.parametrize(
    ("name", "texts", "mhz", "pinned"),
    [
        ("fb000000.gpu", ["300000000\n", "300000000\n", "1000000000\n", "simple_ondemand\n"], 300, False),
        ("3d00000.qcom,kgsl-3d0", ["840000000", "315000000", "840000000", "performance"], 840, True),
        ("13000000.mali", ["500000000", "500000000", "500000000", "simple_ondemand"], 500, True),
    ],
)
def test_the_gpus_clock_is_found_among_those_of_buses(tmp_path, monkeypatch, name, texts, mhz, pinned):
    monkeypatch.setattr(gpu_clock, "DEVFREQ", tmp_path)
    for folder, own in {"1.gpu-bus": "123x", "dmc": "123x", "0.gpu": "", name: texts}.items():
        (tmp_path / folder).mkdir()
        for file, text in zip(gpu_clock.FILES, own, strict=False):
            (tmp_path / folder / file).write_text(text)
    clock = gpu_clock.gpu_clock(gpu_clock.shown_here())
    assert clock.mhz == mhz
    assert not clock.advice if pinned else clock.advice.endswith(f"tee {tmp_path / name}/governor")


@pytest.fixture
def as_mali(cpu):
    """A measurer of the CPU runtime that takes it for a Mali, with a layer's answers and default plan."""
    measurer, layer = OpenCLMeasurer(), Layer(12, 12, 8, 32, 3)
    measurer.open(cpu)
    mali = measurer._target = Target(name="Mali-G52")
    plan = make_plan(layer, "direct", make_space(layer, "direct", mali).default, mali)
    return measurer, Answers.compute(layer, 0, whole=True), plan


@pytest.mark.parametrize(
    ("needs", "best_us", "status"),
    [
        (KernelNeeds(most_items=16, private_bytes=0), math.inf, Status.LAUNCH_REFUSED),
        (KernelNeeds(most_items=64, private_bytes=48), 1.0, Status.SPILLS),
        (KernelNeeds(most_items=64, private_bytes=48), math.inf, Status.OK),  # nothing else has run yet
        (KernelNeeds(most_items=64, private_bytes=0), 1.0, Status.OK),
    ],
)
def test_what_the_driver_says_of_a_kernel_spares_its_run(as_mali, monkeypatch, needs, best_us, status):
    measurer, answers, plan = as_mali
    with measurer._load(answers, [plan]):
        assert measurer._kernel_needs()[0].most_items >= 64
    monkeypatch.setattr(measurer, "_kernel_needs", lambda: [needs])
    monkeypatch.setattr(measurer, "_clocks_shown", lambda: {"0.gpu": ["8" + "0" * 8, "1", "9", "x"]})
    outcome = measurer.screen(answers, plan, Limits(), best_us)
    assert (outcome.status, outcome.gpu_mhz) == (status, 800 if status is Status.OK else None)


def test_a_compile_during_the_first_run_is_not_taken_for_the_kernels_time(as_mali, monkeypatch):
    measurer, answers, plan = as_mali
    clock_us, delays_us = measurer._clock_us, iter([1e9])
    monkeypatch.setattr(measurer, "_clock_us", lambda s: [us + next(delays_us, 0) for us in clock_us(s)])
    monkeypatch.setattr(measurer, "_kernel_needs", list)
    assert measurer.screen(answers, plan, Limits(), 1.0).time_us < 1e9


@pytest.mark.slow
def test_a_family_that_the_driver_gets_wrong_is_set_aside(cpu, monkeypatch):
    def probe(family, target):
        layer, plan = sound(family, target)
        return layer, replace(plan, run=plan.run[:-1]) if family != "fft" else plan

    sound = families.probe
    monkeypatch.setattr(families, "families", lambda _: ["reshaped_rhs", "winograd", "fft"])
    monkeypatch.setattr(families, "probe", probe)
    with pytest.warns(UserWarning, match="sets the (reshaped_rhs|winograd) kernels aside"):
        target = with_proven_features(replace(cpu, target=replace(cpu.target, features=()))).target
    assert target.set_aside == ("reshaped_rhs", "winograd")
    with pytest.raises(NotApplicable, match="self-test"):
        make_space(families.LAYER, "winograd", target)
    space = make_space(families.LAYER, "gemm", target)
    drawn = [space.draw(random.Random(seed), {}) or space.default for seed in range(30)]
    assert "reshaped_rhs" not in {params["form"] for params in (space.default, *drawn)}


def test_a_mobile_gpus_queue_is_flushed_every_16_launches(executor, as_mali, monkeypatch):
    *_, plan = as_mali
    mobile, flushes = Executor(executor.queue), []
    mobile.target = Target(name="Mali-G52")
    loaded = mobile.load(
        plan,
        {name: mobile.allocate(plan.buffer(name)) for name in ("input", "weights", "epilogue", "output")},
    )
    monkeypatch.setattr(type(mobile.queue), "flush", lambda _: flushes.append(1))
    for _ in range(50):
        loaded.launch()
    mobile.queue.finish()
    assert len(flushes) == 3
