"""Under strict limits, an f16 layer holds every result that fits in half."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.answers import convolve
from tests.kernels.test_layer_and_space import TARGETS
from tuner import Choice, Convolution, Layer, Table
from tuner.errors import Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Operands
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.kernels.methods.spaces import make_space, search_space
from tuner.table.prediction import usable_params

pytestmark = pytest.mark.slow
LAYER = Layer(6, 6, 8, 8, 3, padding=1, dtype="f16")
HALF = {"half_tiles": 1, "half_math": 1}
STRICT, FAST = Limits(), Limits(fast_math=True)


def narrow(plan):
    """Whether it computes in half, or keeps in half anything but copies of the operands."""
    kept = any(b.element == "float16" and b.name in ("tiles", "products", "partial") for b in plan.buffers)
    return kept or any(launch.unit == "f16" for launch in plan.run)


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_only_fast_math_searches_or_predicts_a_narrower_range(method):
    rng, found = random.Random(0), {STRICT: [], Limits(max_error=0.1): [], FAST: []}
    for target in TARGETS:
        donor = make_space(LAYER, method, target).nearest(make_space(LAYER, method, target).default | HALF)
        for limits, plans in found.items():
            space = search_space(LAYER, method, target, limits)
            predicted = usable_params(LAYER, method, [(0.0, donor)], target, limits)
            for params in filter(None, [predicted, *space.starts, *(space.draw(rng) for _ in range(5))]):
                plans.append(narrow(make_plan(LAYER, method, params, target)))
                assert plans[-1] != STRICT.admits(params)
        assert all(map(STRICT.admits, make_space(LAYER, method, target).starts))
    assert [any(plans) for plans in found.values()] == [False, False, method != "fft"]


@pytest.mark.parametrize("name", HALF)
def test_a_stored_result_within_the_error_limit_still_needs_fast_math(name):
    outcome = Outcome(status=Status.OK, error=1e-3, peak_error=1e-3)
    assert STRICT.judge("f16", outcome, 0, {name: 0}) is Status.OK
    assert STRICT.judge("f16", outcome, 0, {name: 1}) is Status.INACCURATE
    assert FAST.judge("f16", outcome, 0, {name: 1}) is Status.OK


@pytest.mark.filterwarnings("ignore:passing over")
@pytest.mark.parametrize("method", METHOD_NAMES)
def test_a_strict_table_that_names_a_plan_in_half_holds_sums_that_cancel(executor, method):
    target = executor.target
    space = make_space(LAYER, method, target)
    params = space.nearest({**space.default, **HALF, "tile": "2x2"})
    digest = make_plan(LAYER, method, params, target).digest
    table = Table(target, measured={LAYER: [Choice(method=method, params=params, plan_hash=digest)]})
    weights = np.empty(LAYER.weight_shape, np.float16)
    weights[:] = np.reshape([1, 1, 1, 1, -1, -1, -1, -0.9375], (8, 1, 1))
    x = np.full(LAYER.input_shape, 60000, np.float16)

    conv = Convolution(LAYER, weights, table=table, method=method, queue=executor.queue)
    np.testing.assert_allclose(conv(x), convolve(LAYER, Operands(weights), x), rtol=2e-3)
    fast = Convolution(LAYER, weights, table=replace(table, limits=FAST), queue=executor.queue)
    assert fast.choice.params == params
    # Winograd computes a tile again if its transform overflowed.
    assert np.isfinite(fast(x)).all() == (STRICT.admits(params) or method == "winograd")
