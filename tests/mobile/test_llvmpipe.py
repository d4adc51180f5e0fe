"""Real runs under Mesa's OpenCL front end, which is that of Mali and Adreno boards, computing on the CPU."""

import json
import os
import random
from pathlib import Path

import pytest

from tests.commands import tuner
from tests.device.remote.servers import Board, script
from tests.layers import KINDS, error_limit, random_case
from tests.mobile.compilers import ARM_LIBRARIES
from tests.model.graphs import assert_close, random_net
from tests.runtime.native import compiled
from tuner import Model, read_trials
from tuner.device.measure.answers import Answers
from tuner.device.opencl.checker import Checker
from tuner.device.opencl.executor import Executor
from tuner.device.opencl.platforms import handle_of
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.runtime.sources import runner_greeting, runner_source

pytestmark = pytest.mark.mobile
PORTABLE = {"plain", "halo", "tiled", "native", "reshaped_rhs", "reshaped", "images", "dots"}


def test_no_family_or_feature_fails_its_probe(llvmpipe):
    target = llvmpipe.target
    assert (target.mobile, target.set_aside, target.features) == (True, (), ("dot_khr",))


def test_every_form_and_operator_passes_the_selftest(tmp_path):
    done = tuner("selftest", "--device=llvmpipe", "--time=0", "-o", tmp_path / "found.json")
    assert done.returncode == 0, done.stdout
    checks = json.loads((tmp_path / "found.json").read_text())["checks"]
    assert {one["name"] for one in checks} >= PORTABLE
    assert {one["kind"] for one in checks} == {*METHOD_NAMES, "operator"}
    assert all(one["time_us"] > 0 for one in checks)


@pytest.mark.parametrize(("method", "dtype", "layout"), KINDS)
def test_random_layers_and_parameters(llvmpipe, method, dtype, layout):
    executor, rng = Executor.open(handle_of(llvmpipe), guarded=True), random.Random(method + dtype + layout)
    for seed in range(6):
        layer, params = random_case(rng, llvmpipe.target, method, dtype, layout)
        plan = make_plan(layer, method, params, llvmpipe.target)
        error, peak = Checker(executor, Answers.compute(layer, seed, whole=True)).check(plan)
        assert max(error, peak / 10) <= error_limit(layer, params), (layer.describe(), params)


@pytest.mark.parametrize("seed", range(16))
def test_random_models_match_onnx_runtime(tmp_path, seed):
    (net, outputs), (dtype, limit) = random_net(seed), [("f32", 1e-4), ("f16", 1e-2)][seed % 2]
    model = Model(net.save(tmp_path, *outputs), dtype=dtype, device="llvmpipe")
    for name, y in zip(outputs, model.run(None, net.feed), strict=True):
        assert_close(y, net.values[name], limit, seed)


def test_the_aarch64_runner_verifies_a_layer_through_ssh(tmp_path):
    (tmp_path / "runner.c").write_text(runner_source())
    program = compiled(tmp_path / "runner.c", tmp_path / "aarch64", "-O2", compiler="aarch64-linux-gnu-gcc")
    script(tmp_path / "runner", f'# {runner_greeting()}\nexec "$QEMU" {program} "$@"')
    (tmp_path / "board").mkdir()
    variables = {name: value for name, value in os.environ.items() if name.startswith(("OCL_", "RUSTICL_"))}
    variables["QEMU"] = Path(os.environ["OCL_ICD_VENDORS"]).parents[2] / "usr/bin/qemu-aarch64"
    board = Board(tmp_path / "board", variables | {"TUNER_OPENCL_LIBRARY": ARM_LIBRARIES / "libOpenCL.so.1"})
    try:
        remote = [
            "--remote=ssh:board",
            "--runner",
            tmp_path / "runner",
            "--method=implicit-gemm",
            "--trials=1",
        ]
        options = {"cwd": tmp_path, "env": os.environ | {"PATH": f"{board.bin}:{os.environ['PATH']}"}}
        done = tuner("sweep", "mb1ic16ih12oc16kh3ph1", *remote, **options)
    finally:
        board.close()
    assert done.returncode == 0, done.stderr
    (trial,) = read_trials(tmp_path / "tuner.db").to_dict("records")
    assert (trial["status"], "llvmpipe" in trial["device"]) == ("ok", True)
    assert "128 bits" in trial["device"]  # Neon's width, where this machine's own llvmpipe has 256
