import itertools
import math
import random
from dataclasses import replace

import pytest

from tests.db.synthetic import GPU, finalist, outcome
from tuner.device.measure import timing
from tuner.errors import Status
from tuner.kernels.core.limits import Limits
from tuner.results import picking


def result(time_us, workspace=0, **fields):
    return finalist(result=outcome(time_us, **fields), workspace_bytes=workspace)


CPU = replace(GPU, kind="cpu")


def pick(finalists, limits=Limits(), target=GPU):  # noqa: B008
    return picking.pick(finalists, limits, target)


def wins(winner, *others, target=GPU):
    return all(pick(order, target=target) is winner for order in itertools.permutations([winner, *others]))


def test_error_and_workspace_decide_only_within_2_percent_and_when_twice_as_good():
    fastest = result(10.0, 4096, spread_us=5, error=3e-6)
    assert wins(fastest, result(10.1, 3000, spread_us=5, error=2e-6), result(10.3, 0, spread_us=5, error=0.0))
    exact = result(10.1, 4096, error=1e-6)
    assert wins(exact, fastest, result(10.05, 0, error=3e-6))
    assert wins(result(10.15, 1024, error=1.2e-6), exact, fastest)


def test_noise_never_widens_a_tie():
    assert wins(result(573, spread_us=2000, error=5.2e-7), result(2098, spread_us=2500, error=1e-7))


def test_the_device_decides_where_the_clock_shows_only_the_launch():
    quick, two_launches = result(7.4, device_us=3.0), result(13.0, device_us=2.5)
    default = replace(slow := result(6.9, device_us=5.0), trial=replace(slow.trial, is_default=True))
    assert wins(quick, default, two_launches)
    order = picking.Order.of([quick, default, two_launches], Limits(), GPU)
    assert [order.slowdown(one.outcome) for one in (default, two_launches)] == [5 / 3, 13 / 7.4]
    assert wins(default, quick, two_launches, target=CPU)
    assert wins(result(690, device_us=690), result(740, device_us=300))
    assert wins(result(6.9), quick), "a result of the first release is compared by the clock"


def test_the_order_is_open_where_noise_could_hide_a_faster_rival():
    def is_open(spread_us):
        return picking.Order.of(
            [result(100, spread_us=90), result(120, spread_us=spread_us)], Limits(), CPU
        ).open

    assert (is_open(10), is_open(40)) == (False, True)


@pytest.mark.parametrize("target", [CPU, GPU])
def test_on_noisy_samples_the_winner_is_near_the_true_best_and_never_behind_the_default(target):
    """Two samples in five take up to five times as long. Launches hide half the GPU's layers."""
    rng, losses = random.Random(0), []

    def measured(true_us):
        samples = [
            true_us * rng.uniform(1, 1.01) * (rng.uniform(1, 5) if rng.random() < 0.4 else 1)
            for _ in range(16)
        ]
        return timing.low(samples), timing.spread(samples)

    for _ in range(500):
        least_us, launch_us = rng.choice((3, 500)), 7 * (target is GPU)
        truths_us, finalists = [least_us * rng.uniform(1, 2) for _ in range(6)], []
        for at, true_us in enumerate(truths_us):
            (time_us, spread_us), (device_us, _) = (
                measured(max(true_us, launch_us * rng.uniform(1, 1.1))),
                measured(true_us),
            )
            found = outcome(
                time_us,
                spread_us=spread_us,
                device_us=min(device_us, time_us),
                error=10 ** rng.uniform(-7, -5),
            )
            fields = {
                "plan_hash": str(at),
                "is_default": at == 0,
                "workspace_bytes": rng.choice((0, 100, 10**6)),
            }
            finalists.append(finalist(result=found, **fields))
        order = picking.Order.of(finalists, Limits(), target)
        assert pick(rng.sample(finalists, 6), target=target) is order.winner
        assert order.slowdown(finalists[0].outcome) >= 1
        assert all(order.slowdown(one.outcome) >= 1 / 1.02 for one in finalists)
        losses.append(truths_us[finalists.index(order.winner)] / min(truths_us))
    assert sorted(losses)[-3] < 1.035


def test_other_limits_pick_again():
    rough = result(1.0, status=Status.INACCURATE, error=1e-3)
    roomy, plain = result(2.0, 2**20, error=1e-5), result(3.0)
    found = [plain, roomy, rough]
    assert pick(found, Limits(fast_math=True)) is rough
    assert pick(found, Limits()) is roomy
    assert pick(found, Limits(max_workspace=1000)) is plain
    assert pick(found, Limits(max_error=1e-6)) is plain
    assert pick(found, Limits(max_error=0.0)) is None


@pytest.mark.parametrize(
    "fields",
    [
        {"status": Status.WRONG},
        {"error": math.nan},
        {"peak_error": 1.0},
        {"time_us": math.nan},
        {"time_us": None},
    ],
)
def test_a_wrong_or_untimed_result_cannot_win(fields):
    assert pick([result(**{"time_us": 1.0} | fields)], Limits(fast_math=True)) is None
