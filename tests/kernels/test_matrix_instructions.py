"""The form `matrix`, with each of Intel's and AMD's instructions emulated."""

import random
from dataclasses import replace

import pytest

from tests.kernels.emulation import emulated
from tests.layers import error_limit, random_case
from tuner.device.discovery import self_test
from tuner.device.measure.answers import Answers
from tuner.device.opencl.checker import Checker
from tuner.kernels.matmul.feature import Claims
from tuner.kernels.matmul.matrix.instructions import INSTRUCTIONS
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.probes import features


@pytest.fixture
def executor(executor):
    if "portable" in executor.target.platform.lower():
        pytest.skip("PoCL 3.0 miscompiles the emulation's barriers in loops; the `intel` extra does not")
    return executor


def emulated_error(executor, name, seed):
    """Returns the error of a random layer, and its limit."""
    rng, target = random.Random(f"{name} {seed}"), replace(executor.target, features=(name,))
    dtype = "f16" if name.endswith("f16") else rng.choice(["qasymm8", "qasymm8_signed"])
    method, layout = (
        rng.choice(["implicit-gemm", "implicit-gemm", "gemm"]),
        rng.choice(["nhwc", "nhwc", "nchw"]),
    )
    layer, params = random_case(rng, target, method, dtype, layout, "matrix")
    plan = make_plan(layer, method, params, target)
    assert plan.run[-1].kernel == "gemm_matrix"
    error, peak = Checker(executor, Answers.compute(layer, 1, whole=True)).check(emulated(plan))
    return max(error, peak / 10), error_limit(layer, params)


@pytest.mark.slow
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_each_instruction_gives_the_answers_of_an_odd_layer(executor, name):
    error, limit = emulated_error(executor, name, 0)
    assert error <= limit


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_the_probe_keeps_a_right_record_and_drops_one_with_a_wrong_layout(cpu, executor, monkeypatch):
    def probe(name, target, real=features.probe):
        layer, plan = real(name, target)
        return layer, emulated(plan)

    monkeypatch.setattr(features, "probe", probe)
    monkeypatch.setitem(INSTRUCTIONS, "rdna3_f16", replace(INSTRUCTIONS["rdna3_f16"], interleaved=False))
    radeon = replace(cpu, target=replace(cpu.target, features=("rdna3_int8", "rdna3_f16")))
    with pytest.warns(UserWarning, match="goes without rdna3_f16: .*error"):
        assert self_test.with_proven_features(radeon).target.features == ("rdna3_int8",)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gfx1100", ("rdna3_f16", "rdna3_int8")),
        ("gfx1151", ("rdna3_f16", "rdna3_int8")),
        ("gfx1201", ("rdna4_f16", "rdna4_int8")),
        ("gfx90a:sramecc+:xnack-", ("cdna_f16", "cdna_int8")),
        ("gfx942:sramecc+:xnack-", ("cdna_f16", "cdna3_int8")),
        ("gfx1030", ()),
        ("gfx90c", ()),
        ("AMD Radeon RX 7900 XTX (radeonsi, navi31, gfx1100)", ()),
    ],
)
def test_an_amd_device_claims_the_instructions_of_its_chip(name, expected):
    assert features.claimed(Claims(name=name)) == expected
