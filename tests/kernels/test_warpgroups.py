"""The `wgmma` forms: their results under emulation, and how they share out an H100."""

import random
import re
from dataclasses import replace

import pytest

from tests.kernels.test_features import H100, check
from tests.layers import random_layer
from tuner import Layer, read_layers
from tuner.kernels.core.layer import DTYPES, LAYOUTS
from tuner.kernels.matmul import wgmma
from tuner.kernels.matmul.feature import Claims
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.probes import features

SMALL = {"warpgroups": 1, "frags_m": 1, "frags_n": 2, "parts": 1, "buffers": 2, "batch": 1, "tf32": 0}
SMALL |= {"rounds": 1, "chunk": 2, "step_taps": 1, "stagger": 0}


def defined(program, name):
    return int(re.search(rf"^#define {name} (\d+)$", program.source, re.MULTILINE)[1])


@pytest.fixture
def target(executor):
    """With few compute units, a work-group goes through several tiles."""
    if "subgroups" not in executor.target.features:
        pytest.skip("this runtime has no sub-groups; the `intel` extra has")
    return replace(executor.target, compute_units=3, features=(*executor.target.features, "mma", "wgmma"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "method", "wanted"),
    [
        (  # the weights stay in local memory for all tiles
            Layer(21, 19, 16, 20, 3, padding=1, batch=2, dtype="f16", bias=True, activation="prelu"),
            "implicit-gemm",
            {"form": "wgmma_halo", "warpgroups": 2, "stagger": 1, "step_taps": 3, "strip": 8},
        ),
        (  # they pass through their ring, once for each tile
            Layer(15, 17, 104, 8, 3, padding=1, dtype="f16"),
            "implicit-gemm",
            {"form": "wgmma", "frags_n": 1, "buffers": 3},
        ),
        (Layer(9, 9, 200, 24, 1, dtype="qasymm8", bias=True), "gemm", {"form": "wgmma", "rounds": 2}),
        (Layer(5, 6, 40, 16, 3, stride=2, layout="nchw"), "implicit-gemm", {"form": "wgmma", "parts": 3}),
        (Layer(6, 6, 8, 16, 3, activation="relu"), "winograd", {"form": "wgmma", "tile": "4x4"}),
        (
            Layer(6, 29, 32, 3, (2, 9), padding=(1, 0, 4, 4), dtype="qasymm8_signed", bias=True),
            "implicit-gemm",
            {"form": "wgmma_narrow", "frags_m": 2, "step_taps": 2},
        ),
        (
            Layer(5, 20, 16, 14, 3, padding=2, dilation=(1, 5), groups=2, batch=2),
            "implicit-gemm",
            {"form": "wgmma_narrow", "tf32": 1},
        ),
    ],
)
def test_results(executor, target, layer, method, wanted):
    check(executor, target, layer, method, SMALL | wanted)


@pytest.mark.slow
def test_float32_is_corrected_from_rests_that_are_packed_with_the_weights(executor, target):
    assert check(executor, target, Layer(4, 4, 256, 16, 1), "gemm", SMALL | {"form": "wgmma"}) < 2e-6


def test_only_hopper_claims_it():
    assert [major for major in range(5, 13) if "wgmma" in features.claimed(Claims(nvidia=10 * major))] == [9]


def test_its_probe_takes_nearly_all_of_the_local_memory_and_refills_its_ring():
    program = features.probe("wgmma", H100)[1].run[0].program
    assert 220 << 10 < defined(program, "LOCAL_BYTES") < 227 << 10
    assert defined(program, "RHS_BUFFERS") < defined(program, "CHUNKS")


def test_every_instruction_that_the_compiler_refuses_is_behind_a_trap_until_the_edit():
    layer = Layer(56, 56, 64, 64, 3, batch=32, dtype="f16")
    program = (
        make_plan(layer, "implicit-gemm", make_space(layer, "implicit-gemm", H100).default, H100)
        .run[0]
        .program
    )
    late = re.search(r'#define LATE "(.*)"', program.source)[1]
    assert late.startswith("trap;")
    assert (late, "") in program.binary_edits
    assert set(re.findall(r'(\w*) ?"(?:wgmma|setmaxnreg)\.', program.source)) == {"LATE"}


def test_large_layers_start_with_it_and_small_ones_with_mma():
    for layer in read_layers("headline", dtype="f16"):
        form = make_space(layer, "implicit-gemm", H100).default["form"]
        if not 3e8 < layer.operations < 1e9:
            assert form.startswith("wgmma" if layer.operations > 1e9 else "mma"), layer.name


def test_a_launch_that_fills_the_device_once_is_never_cut():
    layer = Layer(1080, 1920, 256, 256, 3, dtype="f16")
    space = make_space(layer, "implicit-gemm", H100)
    whole, cut = (
        make_plan(layer, "implicit-gemm", space.nearest({"form": form}), H100).run
        for form in ("wgmma", "mma")
    )
    assert len(whole) == 1 < len(cut)


def test_random_configurations_keep_their_buffers_and_gates_within_local_memory():
    rng = random.Random(3)
    for _ in range(60):
        layer = random_layer(rng, "implicit-gemm", rng.choice(DTYPES), rng.choice(LAYOUTS))
        layer = replace(
            layer, batch=rng.choice([1, 300]), in_channels=layer.in_channels * rng.choice([1, 24])
        )
        space = make_space(layer, "implicit-gemm", H100)
        params = space.draw(
            rng, {"form": rng.choice([one for one in space.parameters[0].values if one in wgmma.FORMS])}
        )
        if params:
            (launch,) = make_plan(layer, "implicit-gemm", params, H100).run
            left, right = (
                defined(launch.program, f"{side}_BUFFERS") * (defined(launch.program, f"{side}_BYTES") + 16)
                for side in ("LHS", "RHS")
            )
            assert left + right <= defined(launch.program, "LOCAL_BYTES") < 227 << 10
            assert launch.groups % params["parts"] == 0
