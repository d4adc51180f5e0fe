"""Every method against the reference, on a real OpenCL runtime."""

import random
from dataclasses import replace

import pytest

from tests.layers import KINDS, error_limit, random_case
from tests.runtime.native import cpu_runtimes
from tuner import Layer, NotApplicable, read_layers, validate
from tuner.device.measure.answers import Answers
from tuner.device.opencl.checker import Checker
from tuner.device.opencl.executor import Executor
from tuner.device.opencl.platforms import devices
from tuner.kernels.core.target import Target
from tuner.kernels.methods import winograd
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import METHOD_NAMES, applies
from tuner.kernels.methods.spaces import make_space

pytestmark = pytest.mark.slow


def assert_matches(executor, layer, method, params=None, change=lambda plan: plan):
    space = make_space(layer, method, executor.target)
    params = space.nearest({**space.default, **(params or {})})
    plan = change(make_plan(layer, method, params, executor.target))
    error, peak = Checker(executor, Answers.compute(layer, 1, whole=True)).check(plan)
    limit = error_limit(layer, params)
    assert error <= limit, (layer, params)
    assert peak <= 10 * limit, (layer, params)
    return params, plan


@pytest.mark.parametrize("turn", range(2))
@pytest.mark.parametrize(("method", "dtype", "layout"), KINDS)
def test_random_layers_with_random_parameters(executor, method, dtype, layout, turn):
    rng = random.Random(f"{method} {dtype} {layout} {turn}")
    forms = sorted({start["form"] for start in make_space(Layer(8, 8, 4, 4, 3), method, Target()).starts})
    form = ("halo" if method == "direct" else "tiled") if turn else rng.choice(forms)
    layer, params = random_case(rng, executor.target, method, dtype, layout, form)
    assert_matches(executor, layer, method, params)


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_on_the_other_cpu_runtimes(cpu, method):
    others = [one for one in cpu_runtimes() if one != cpu]
    if not others:
        pytest.skip("only one CPU runtime works here")
    executor = Executor.open(devices()[others[0]], guarded=True)
    rng = random.Random(method)
    for kind in rng.sample([kind for kind in KINDS if kind[0] == method], 2):
        layer, params = random_case(rng, executor.target, *kind)
        assert_matches(executor, layer, method, params)


SMALL = [
    *read_layers("acl-winograd-small"),
    *(x for x in read_layers("acl-conv") if x.name.startswith("Small")),
]


@pytest.mark.parametrize("index", range(0, len(SMALL), 2))
def test_small_sets_with_defaults(executor, index):
    """Types, layouts and methods take turns here; benchmarks/conformance.py runs every combination."""
    kinds = [kind for kind in KINDS if applies(SMALL[index], kind[0])]
    method, dtype, layout = random.Random(index).choice(kinds)
    assert_matches(executor, replace(SMALL[index], dtype=dtype, layout=layout), method)


WINOGRAD_PAIRS = [
    (kernel, tile)
    for size in (3, 5, 7)
    for kernel in ((size, size), (1, size), (size, 1))
    for tile in winograd.tiles(Layer(9, 9, 1, 1, kernel))
]


def test_winograd_has_every_pair_that_acl_has():
    acl = {(3, 2), (3, 4), (5, 4), (7, 2)}
    for size, tile in acl | {(5, 2), (3, 6)}:
        wanted = [((size, size), f"{tile}x{tile}"), ((1, size), f"1x{tile}"), ((size, 1), f"{tile}x1")]
        assert set(wanted) <= set(WINOGRAD_PAIRS)


@pytest.mark.parametrize(("index", "pair"), list(enumerate(WINOGRAD_PAIRS)))
def test_every_winograd_tile(executor, index, pair):
    layer = Layer(11, 12, 3, 4, pair[0], padding=(1, 0, 2, 1), layout=("nhwc", "nchw")[index % 2])
    assert assert_matches(executor, layer, "winograd", {"tile": pair[1]})[0]["tile"] == pair[1]


@pytest.mark.parametrize("kernel", [3, 5, 7])
def test_winograds_default_is_accurate_on_very_deep_layers(executor, kernel):
    assert_matches(executor, Layer(8, 8, 8192, 8, kernel, padding=kernel // 2), "winograd")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("form", ["fused", "serial"])
def test_winograd_in_one_launch_needs_no_workspace(executor, seed, form):
    kind = ("winograd", ("f32", "f16")[seed // 2], ("nhwc", "nchw")[seed % 2])
    layer, params = random_case(random.Random(seed), executor.target, *kind, form)
    _, plan = assert_matches(executor, layer, "winograd", params)
    assert ([launch.kernel for launch in plan.run], plan.workspace_bytes) == ([f"winograd_{form}"], 0)


@pytest.mark.parametrize(
    ("layout", "wanted"),
    [
        ("nhwc", {"form": "plain", "taps_x": 15}),
        ("nchw", {"form": "halo", "taps_x": 15}),
        ("nhwc", {"taps_x": 5}),
    ],
)
def test_direct_unrolls_any_share_of_a_wide_row(executor, layout, wanted):
    layer = Layer(6, 19, 4, 4, (3, 15), padding=(1, 1, 7, 7), groups=4, layout=layout)
    params, _ = assert_matches(executor, layer, "direct", wanted | {"item_x": 4, "item_k": 1})
    assert params["taps_x"] == wanted["taps_x"]


@pytest.mark.parametrize(("method", "layout"), [("winograd", "nchw"), ("fft", "nhwc")])
def test_tiles_in_several_passes_keep_within_the_workspace(executor, method, layout):
    layer = Layer(151, 127, 24, 24, 3, layout=layout, bias=True)
    _, plan = assert_matches(executor, layer, method, {"pass_mb": 4})
    assert len(plan.run) > 3
    assert plan.workspace_bytes <= 4 << 20


@pytest.mark.parametrize("sum_kernel", [0, 1])
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_split_reduction(executor, layout, sum_kernel):
    wanted = {"form": "tiled", "group_m": 4, "group_n": 2, "item_m": 4, "item_n": 4, "step_k": 4}
    wanted |= {"slices": 2, "split": 3, "sum_kernel": sum_kernel}
    layer = Layer(6, 6, 20, 12, 3, padding=1, layout=layout, bias=True, activation="relu")
    params, plan = assert_matches(executor, layer, "implicit-gemm", wanted)
    assert (params["split"], len(plan.run)) == (3, 1 + sum_kernel)


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_launches_cut_for_a_watchdog_give_the_same_answer(executor, method):
    def cut(plan):
        parts = tuple(p for launch in plan.run for p in launch.split(launch.groups // 3))
        assert len(parts) > len(plan.run)
        return replace(plan, run=parts)

    assert_matches(executor, Layer(24, 24, 4, 8, 3), method, change=cut)


def test_no_launch_is_long_on_a_small_gpu():
    layer, mali = read_layers("srgan")[-1], Target(name="Mali-G52", compute_units=2)
    for method in ("direct", "implicit-gemm"):
        plan = make_plan(layer, method, make_space(layer, method, mali).default, mali)
        assert max(launch.operations for launch in plan.run) <= 4e9
        assert plan.operations == pytest.approx(layer.operations)


@pytest.mark.parametrize("method", ["direct", "implicit-gemm", "winograd"])
def test_half_arithmetic(executor, method):
    if not executor.target.half_math:
        pytest.skip("this runtime has no cl_khr_fp16; the `intel` extra has")
    layer = Layer(9, 9, 16, 8, 3, dtype="f16", bias=True)
    params, plan = assert_matches(executor, layer, method, {"half_math": 1, "half_tiles": 1})
    assert params["half_math"]
    assert any("#define ACC half" in launch.program.source for launch in plan.run)


def test_a_plain_1x1_layer_skips_im2col():
    def stages(layer):
        plan = make_plan(layer, "gemm", make_space(layer, "gemm", Target()).default, Target())
        return [launch.stage for launch in plan.run]

    assert stages(Layer(8, 8, 8, 8, 1)) == ["gemm"]
    assert (
        stages(Layer(8, 8, 8, 8, 1, padding=1))
        == stages(Layer(8, 8, 8, 8, 1, stride=2))
        == ["im2col", "gemm"]
    )


def test_what_does_not_fit_says_so():
    last = read_layers("srgan")[-1]
    for target, cause in ((Target(max_buffer_bytes=2**31), "40.05 GB"), (Target(), "32-bit")):
        with pytest.raises(NotApplicable, match=cause) as refusal:
            make_plan(last, "gemm", make_space(last, "gemm", target).default, target)
        assert (refusal.value.status, refusal.value.stage) == ("too-large", "im2col")
    board = Target(name="Mali-G610", global_memory_bytes=2**31, max_buffer_bytes=2**30)
    assert make_plan(last, "fft", make_space(last, "fft", board).default, board).workspace_bytes <= 64 << 20


@pytest.mark.parametrize(
    ("layer", "method", "stage", "reason"),
    [
        (Layer(9, 9, 4, 4, 3, stride=2), "winograd", "input transform", "stride"),
        (Layer(9, 9, 4, 4, 4), "winograd", "filter transform", "kernel_h 4"),
        (Layer(9, 9, 4, 4, 3, dtype="qasymm8"), "fft", "filter transform", "float"),
        (Layer(99, 99, 4, 4, 64), "fft", "filter transform", "span_h 64"),
    ],
)
def test_validate_names_the_stage_and_the_reason(layer, method, stage, reason):
    with pytest.raises(NotApplicable, match=reason) as refusal:
        validate(layer, method)
    assert refusal.value.stage == stage
