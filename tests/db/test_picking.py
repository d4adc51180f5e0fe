import itertools
import math

import pytest

from tests.db.synthetic import finalist, outcome
from tuner.db.picking import pick
from tuner.kernels.limits import Limits
from tuner.kernels.outcome import Status


def result(time_us, workspace=0, **fields):
    return finalist(result=outcome(time_us, **fields), workspace_bytes=workspace)


def test_a_tie_goes_to_the_smaller_error_then_the_smaller_workspace_in_any_order():
    fastest = result(10.0, spread_us=0.5, error=3e-6)
    roomy = result(10.1, 4096, spread_us=0.5, error=1e-6)
    lean = result(10.3, 1024, spread_us=0.5, error=1e-6)
    exact_but_slower = result(10.6, spread_us=0.5, error=0.0)
    for order in itertools.permutations([fastest, roomy, lean, exact_but_slower]):
        assert pick(order, Limits()) is lean


def test_a_disturbed_measurement_does_not_tie_with_a_clearly_faster_one():
    fast = result(10.0, spread_us=0.1, error=3e-6)
    assert pick([fast, result(15.0, spread_us=8.0, error=0.0)], Limits()) is fast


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
