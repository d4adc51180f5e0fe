"""Where the budget goes and who reaches the finals. The times here are made up."""

import math
from collections import Counter

import pytest

from tuner import InputError, Layer
from tuner.db.records import Trial
from tuner.kernels.limits import Limits
from tuner.kernels.outcome import Outcome, Status
from tuner.kernels.target import Target
from tuner.sweep.budget import next_entrant
from tuner.sweep.contest import Contest, Entrant
from tuner.sweep.finals import impossible_rate
from tuner.sweep.settings import Settings, parse_duration
from tuner.sweep.shortlist import shortlist

LAYER = Layer(8, 8, 4, 4, 3)


def trial(time_us, error=1e-7, params=None, **fields):
    outcome = Outcome(status=Status.OK, time_us=time_us, error=error, peak_error=error)
    return Trial(layer=LAYER, method="direct", params=params or {"n": time_us}, outcome=outcome, **fields)


def spend(times_us, counts, trials, cap=math.inf, timed=True):
    contests = []
    for times, count in zip(times_us, counts, strict=True):
        layer = Layer(8, 8, 4, 4, 3, count=count)
        entrants = [Entrant(layer, "direct", Target(), Settings(), tuple) for _ in times]
        for entrant, time_us in zip(entrants, times, strict=True):
            entrant.record(trial(time_us))
        contests.append(Contest(layer, entrants))
    spent = Counter()
    while spent.total() < trials and (entrant := next_entrant(contests, cap, timed=timed, jobs=4)):
        entrant.record(trial(entrant.best_us))
        spent[entrant] += 1
    return [[spent[entrant] for entrant in contest.entrants] for contest in contests]


def test_time_goes_where_most_can_be_won_and_none_to_the_hopeless():
    (slow, close, hopeless), (frequent,), (quick,) = spend(
        [[1000, 1300, 20_000], [100], [100]], [1, 10, 1], 200
    )
    assert abs(slow - frequent) <= 1
    assert slow > close > hopeless == 0
    assert frequent > 2 * quick > 0


@pytest.mark.parametrize("timed", [False, True])
def test_a_cap_on_trials_is_reached_by_every_method(timed):
    assert spend([[10, 1e9], [500]], [1, 1], 100, cap=5, timed=timed) == [[4, 4], [4]]


def test_the_shortlist_serves_other_limits_too():
    trials = {
        "best": trial(10, 1e-3, workspace_bytes=1000),
        "runner-up": trial(10.5, 1e-3, workspace_bytes=1000),
        "loser": trial(14, 1e-3, workspace_bytes=900),
        "strict": trial(15, 1e-6, workspace_bytes=1000),
        "small": trial(16, 1e-3, workspace_bytes=0),
        "default": trial(2000, 1e-3, workspace_bytes=1000, is_default=True),
        "other tile": trial(90, 1e-3, {"tile": "2x2"}, workspace_bytes=1000),
    }
    chosen = shortlist(LAYER, [list(trials.values())], Limits(fast_math=True), 10)
    assert {name for name, one in trials.items() if one not in chosen} == {"loser"}


def test_an_impossible_rate_is_judged_by_the_plans_own_operations():
    mali, work = Target(name="Mali-G52", compute_units=2), trial(1, operations=10**9)
    assert "more than this device can do" in impossible_rate(work, trial(100).outcome, mali)
    assert impossible_rate(work, trial(20_000).outcome, mali) is None


def test_durations():
    assert [parse_duration(text) for text in ("90", 1.5, "45s", "10 min", "1H30M")] == [
        90,
        1.5,
        45,
        600,
        5400,
    ]
    for text in ("", "-1", "10ms", "nan", "m"):
        with pytest.raises(InputError):
            parse_duration(text)
