"""Where the budget goes and who reaches the finals. The times here are made up."""

import math
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tuner import InputError, Layer
from tuner.db.records import Finalist, Past, Trial
from tuner.errors import Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.kernels.probes.peak_rates import highest_rate
from tuner.sweep.budget import next_searches
from tuner.sweep.finals.rounds import impossible_rate
from tuner.sweep.finals.shortlist import shortlist
from tuner.sweep.finals.whole_model import _fastest, _Timed
from tuner.sweep.retries import worth_retrying
from tuner.sweep.searches import ProblemSearch, score_us
from tuner.sweep.settings import Settings, parse_duration

LAYER = Layer(8, 8, 4, 4, 3)


def trial(time_us, error=1e-7, params=None, **fields):
    outcome = Outcome(status=Status.OK, time_us=time_us, error=error, peak_error=error)
    return Trial(problem=LAYER, method="direct", params=params or {"n": time_us}, outcome=outcome, **fields)


def searched(trials, settings, layer=LAYER, finalists=()):
    by_method = {method: [one for one in trials if one.method == method] for method in METHOD_NAMES}
    return ProblemSearch(layer, Target(), settings, Past(by_method, list(finalists), {}, []), lambda *_: [])


def spend(times_us, counts, trials, cap=math.inf, timed=True):
    layers = []
    for times, count in zip(times_us, counts, strict=True):
        settings = Settings(methods=METHOD_NAMES[: len(times)])
        layers.append(searched([], settings, Layer(8, 8, 4, 4, 3, count=count)))
        for search, time_us in zip(layers[-1].wanted, times, strict=True):
            search.record(trial(time_us))
    spent = Counter()
    while spent.total() < trials and (found := next_searches(layers, cap, timed=timed, jobs=4)):
        for _, search in found:
            search.record(trial(search.best_us))
            spent[search] += 1
    return [[spent[search] for search in layer.wanted] for layer in layers]


def test_among_many_problems_the_costly_ones_still_get_the_trials():
    spent = spend([[100]] * 200, [1] * 195 + [1000] * 5, 60)
    assert sum(count for (count,) in spent[195:]) == 60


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
    needed, others = shortlist(searched(trials.values(), Settings(limits=Limits(fast_math=True))))
    assert needed == [trials["best"], trials["default"]]
    assert others[0] is trials["runner-up"]
    assert {name for name, one in trials.items() if one not in needed + others} == {"loser"}


def test_the_last_winner_stays_a_finalist_however_slow_its_screening_was():
    unlucky, lucky = trial(90), trial(10)
    needed, _ = shortlist(
        searched([unlucky, lucky], Settings(), finalists=[Finalist(unlucky, trial(9).outcome)])
    )
    assert needed == [lucky, unlucky]


def test_a_gpus_search_is_steered_by_the_device_unless_more_launches_would_lose_by_the_clock():
    def score(time_us, device_us, launches=1, kind="gpu"):
        stages = dict.fromkeys("abc"[:launches], 1.0)
        outcome = Outcome(status=Status.OK, time_us=time_us, device_us=device_us, stage_times_us=stages)
        return score_us(outcome, Target(kind=kind))

    assert score(7.1, 3) < score(6.9, 4) < score(10, 10) < score(14, 5, 2) < score(14, 6, 2)
    assert score(7.1, 3, kind="cpu") > score(6.9, 4, kind="cpu")


@pytest.mark.parametrize(
    ("statuses", "message", "retried", "forced"),
    [
        (["crash"], "", True, True),
        (["out-of-memory", "timeout"], "", True, True),
        (["crash"] * 3, "", False, True),
        (["build-error"], "cannot write the cache", True, True),
        (["build-error"], "<source>:12:5: error: unknown name", False, True),
        (["launch-refused"], "", False, True),
        (["wrong"], "", False, False),
        (["machine-down", "crash"], "", False, False),
        (["crash", "ok"], "", False, False),
    ],
)
def test_which_failures_are_tried_again(statuses, message, retried, forced):
    attempts = [Outcome(status=Status(status), message=message) for status in statuses]
    assert [worth_retrying(attempts, forced=force) for force in (False, True)] == [retried, forced]


def test_an_impossible_rate_is_judged_by_the_plans_own_operations():
    mali, work = Target(name="Mali-G52", compute_units=2), trial(1, operations=10**9)
    assert "more than this device can do" in impossible_rate(work, trial(100).outcome, mali)
    assert impossible_rate(work, trial(20_000).outcome, mali) is None


def test_a_step_in_8_bits_is_judged_by_the_rate_of_its_layer():
    mali, work = Target(name="Mali-G52", compute_units=2), trial(1, operations=10**9)
    twice = trial(10**15 / highest_rate(mali, "f32") / 2).outcome
    for dtype, possible in (("f32", False), ("qasymm8_signed", True)):
        step = SimpleNamespace(dtype="f32", layer=replace(LAYER, dtype=dtype), describe=str)
        assert (impossible_rate(replace(work, problem=step), twice, mali) is None) == possible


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


def test_an_untried_method_is_judged_by_how_it_did_on_a_similar_problem():
    def tried_next(winograd_us):
        settings = Settings(methods=("direct", "winograd"))
        known, new = (searched([], settings, Layer(8, size, 4, 4, 3)) for size in (8, 9))
        new.meet(known)
        for search, time_us in ((known.wanted[0], 100), (known.wanted[1], winograd_us), (new.wanted[0], 100)):
            search.record(trial(time_us))
        return next_searches([new], math.inf, timed=True, jobs=1)[0][1].method

    assert (tried_next(70), tried_next(2000)) == ("winograd", "direct")


@pytest.mark.parametrize(("shares", "kept"), [([0.95] * 5 + [1.5], 0.95), ([0.5, 1.01] * 3, 1)])
def test_a_model_is_changed_only_if_it_wins_most_rounds_however_the_machine_drifts(shares, kept):
    before_us = [10, 10, 10, 30, 30, 10]
    after_us = [share * time_us for share, time_us in zip(shares, before_us, strict=True)]
    before, after = (_Timed(SimpleNamespace(identity=id(one)), one, {}) for one in (before_us, after_us))
    assert _fastest([[before, after]]) == ((after if kept < 1 else before).rival, pytest.approx(kept))
