"""The forms that need a feature of the device. Intel's CPU runtime has two, and emulates the matrix units."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.answers import convolve
from tests.kernels.emulation import SMALL_TILE, emulated
from tests.layers import error_limit, random_case
from tuner import Convolution, Layer
from tuner.device.discovery.self_test import with_proven_features
from tuner.device.measure.answers import Answers
from tuner.device.opencl.checker import Checker
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Operands, Quantisation
from tuner.kernels.core.target import Target
from tuner.kernels.matmul.feature import Claims
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space, search_space
from tuner.kernels.probes import features
from tuner.sweep.searches import MethodSearch
from tuner.sweep.settings import Settings

pytestmark = pytest.mark.slow
H100 = Target(
    name="NVIDIA H100",
    compute_units=132,
    max_work_group_size=1024,
    max_work_item_sizes=(1024, 1024, 64),
    local_memory_bytes=49152,
    features=features.claimed(Claims(nvidia=90)),
)


@pytest.fixture
def target(executor):
    if not {"subgroups", "dot_khr"} <= set(executor.target.features):
        pytest.skip("this runtime has no sub-groups or dot products; the `intel` extra has")
    return replace(executor.target, features=(*executor.target.features, "mma"))


def check(executor, target, layer, method, wanted):
    params = make_space(layer, method, target).nearest(wanted)
    assert {
        name: params[name] for name in ("form", "parts", "warps_k") if name in params
    }.items() <= wanted.items()
    error, peak = Checker(executor, Answers.compute(layer, 1, whole=True)).check(
        emulated(make_plan(layer, method, params, target))
    )
    assert error <= error_limit(layer, params), params
    assert peak <= 10 * error_limit(layer, params), params
    return error


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize(
    ("form", "method", "dtype"),
    [
        ("dots", "implicit-gemm", "qasymm8"),
        ("dots", "implicit-gemm", "qasymm8_signed"),
        ("dots", "gemm", "qasymm8"),
        ("shuffled", "implicit-gemm", "f16"),
        ("shuffled", "winograd", "f32"),
    ],
)
def test_random_layers(executor, target, form, method, dtype, layout):
    layer, params = random_case(
        random.Random(f"{form} {dtype} {layout}"), target, method, dtype, layout, form
    )
    check(executor, target, layer, method, params)


@pytest.mark.parametrize(
    ("layer", "method", "wanted"),
    [
        (
            Layer(5, 7, 72, 20, 3, padding=1, dtype="f16", bias=True),
            "implicit-gemm",
            {"form": "mma", "parts": 2},
        ),
        (Layer(5, 6, 13, 9, (2, 3), stride=2, layout="nchw"), "gemm", {"form": "mma", "warps_k": 2}),
        (Layer(6, 6, 8, 16, 3, activation="relu"), "winograd", {"form": "mma", "tile": "4x4"}),
        (  # tiles that run on into the next image, and taps that share a piece
            Layer(3, 11, 3, 16, (2, 7), batch=3, padding=(1, 0, 3, 2), dtype="qasymm8", bias=True),
            "implicit-gemm",
            {"form": "mma_halo", "strip": 8},
        ),
        (
            Layer(7, 9, 42, 10, 3, stride=(2, 1), dilation=(1, 2), padding=2, groups=2, dtype="f16"),
            "implicit-gemm",
            {"form": "mma_halo", "warps_m": 2, "staged": 1},
        ),
        (
            Layer(4, 21, 24, 3, (3, 9), padding=4, dtype="f16", bias=True),
            "implicit-gemm",
            {"form": "mma_narrow"},
        ),
    ],
)
def test_matrix_units(executor, target, layer, method, wanted):
    check(executor, target, layer, method, SMALL_TILE | wanted)


@pytest.mark.parametrize("n0", [1, 2])
def test_a_driver_may_rename_a_built_in_function_with_a_macro(executor, target, n0):
    """PoCL 7 does."""
    renaming = """uint renamed(const __global uint *from) { return intel_sub_group_block_read(from); }
#define intel_sub_group_block_read renamed
"""
    layer = Layer(4, 4, 8, 40, 1)
    params = make_space(layer, "gemm", target).nearest({"form": "shuffled", "n0": n0})
    assert (params["form"], params["n0"]) == ("shuffled", n0)
    plan = make_plan(layer, "gemm", params, target)
    run = [
        replace(one, program=replace(one.program, source=renaming + one.program.source)) for one in plan.run
    ]
    error, _ = Checker(executor, Answers.compute(layer, 1, whole=True)).check(replace(plan, run=tuple(run)))
    assert error <= error_limit(layer, params)


def test_float32_on_matrix_units_is_corrected_unless_tf32_is_asked_for(executor, target):
    layer, wanted = Layer(4, 4, 256, 16, 1), SMALL_TILE | {"form": "mma"}
    corrected, rough = (check(executor, target, layer, "gemm", wanted | {"tf32": flag}) for flag in (0, 1))
    assert corrected < 2e-6
    assert 1e-4 < rough < 6e-4


@pytest.mark.parametrize(
    ("form", "dtype", "activation"),
    [("native", "qasymm8", "prelu"), ("mma", "qasymm8", None), ("mma", "qasymm8_signed", "relu6")],
)
def test_requantising_is_exact_for_every_exponent(executor, target, form, dtype, activation):
    """Each channel has its own power of two, and a bias that puts its sums around a tie."""
    rng, element = np.random.default_rng(0), np.dtype("uint8" if dtype == "qasymm8" else "int8")
    exponents = np.repeat(np.arange(-34, 34), 4)
    layer = Layer(1, 32, 1, len(exponents), 1, dtype=dtype, bias=True, activation=activation)
    multipliers = np.ldexp(rng.choice([0.5, 0.5, 0.75, 0.9371], len(exponents)), exponents)
    bias = np.clip(rng.choice([-2.5, -0.5, 0.5, 3.5, 1e9], len(exponents)) / multipliers, -2e9, 2e9).astype(
        np.int32
    )
    scales = Quantisation(
        input_scale=0.125,
        weight_scale=multipliers,
        output_scale=0.125,
        input_zero_point=16,
        output_zero_point=40,
    )
    slopes = rng.uniform(-1, 1, len(exponents)).astype(np.float32) if activation == "prelu" else None
    operands = Operands(np.ones(layer.weight_shape, element), bias, slopes, scales)
    x = np.arange(32, dtype=element).reshape(layer.input_shape)
    params = make_space(layer, "gemm", target).nearest(SMALL_TILE | {"form": form})
    plan = emulated(make_plan(layer, "gemm", params, target))
    values = {"input": x, "weights": operands.weights, "epilogue": operands.epilogue(layer)}
    memory = {name: executor.allocate(plan.buffer(name)) for name in (*values, "output")}
    for name, array in values.items():
        executor.write(memory[name], [array])
    executor.load(plan, memory).launch()
    given = executor.read(memory["output"], element.name, 0, 32 * len(exponents))
    np.testing.assert_array_equal(given.reshape(layer.output_shape), convolve(layer, operands, x))


def test_tf32_is_searched_only_where_the_limits_admit_it():
    layer = Layer(56, 56, 64, 64, 3, padding=1)
    assert make_space(layer, "implicit-gemm", H100).default["tf32"] == 0
    for limits, flag in ((Limits(), 0), (Limits(fast_math=True), 1), (Limits(max_error=1e-4), 0)):
        space = search_space(layer, "implicit-gemm", H100, limits)
        drawn = [space.draw(random.Random(seed), {"form": "mma"}) for seed in range(5)]
        assert {params["tf32"] for params in (space.default, *drawn)} == {flag}


def test_a_fast_math_sweep_owes_a_trial_of_tf32():
    for fast_math, flags in ((False, [0]), (True, [0, 1])):
        settings = Settings(limits=Limits(fast_math=fast_math))
        search = MethodSearch(Layer(56, 56, 64, 64, 3), "implicit-gemm", H100, settings, tuple)
        assert [params["tf32"] for params in search.owed()] == flags


def test_claims():
    assert features.claimed(Claims(["cl_intel_subgroups"], 70)) == ("dot_nvidia",)
    assert features.claimed(Claims(["cl_arm_integer_dot_product_int8", "cl_khr_fp16"])) == ("dot_arm",)
    source = features.probe("large_local", H100)[1].run[0].program.source
    assert 80 << 10 < int(source.split("#define LOCAL_BYTES ")[1].split()[0]) <= 99 << 10


def test_convolution_passes_over_a_claim_that_is_false(executor, monkeypatch):
    boasting = replace(executor.target, features=("mma",))
    monkeypatch.setattr("tuner.device.opencl.executor.describe", lambda _: boasting)
    layer = Layer(4, 4, 8, 8, 1)
    with pytest.warns(UserWarning, match="passing over"):
        conv = Convolution(
            layer, np.ones(layer.weight_shape, np.float32), method="gemm", queue=executor.queue
        )
    assert (conv(np.ones(layer.input_shape, np.float32)) == 8).all()


def test_a_feature_that_does_not_work_is_dropped(cpu):
    boasting = replace(cpu, target=replace(cpu.target, features=("dot_arm", "mma", *cpu.target.features)))
    with pytest.warns(UserWarning, match="goes without") as caught:
        assert with_proven_features(boasting) == cpu
    assert len(caught) == 2
