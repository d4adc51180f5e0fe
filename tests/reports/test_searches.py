import random

import pytest

from tests.db.synthetic import GPU, LAYER, outcome, trial
from tuner.db.records import Finalist
from tuner.errors import Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.outcome import Outcome
from tuner.reports.analysis.searches import read_searches
from tuner.results.devices import Scope, gather


def read(store, **scope):
    return read_searches(store, gather(store, Scope(**scope))[0])


def test_only_trials_within_the_limits_set_records_and_the_rest_count_by_cause(store):
    rough = outcome(1.0, Status.INACCURATE, error=1e-3)
    results = [outcome(9.0), Outcome(status=Status.CRASH, message="signal 11\nmore"), rough, outcome(12.0)]
    for result in results:
        store.add_trial(GPU, trial(result=result))
    store.set_finalists(GPU, LAYER, [Finalist(trial(time_us=7.0), Outcome(status=Status.WRONG))])
    found = read(store)
    assert [(one.trials, one.records) for one in found] == [(5, [(1, 9.0), (5, 7.0)])]
    failures = {one.status: (one.trials, one.example) for one in found[0].failures}
    assert failures == {"crash": (1, "signal 11"), "inaccurate": (1, ""), "wrong": (1, "")}
    assert found[0].retimed_us is None
    assert read(store, limits=Limits(fast_math=True))[0].records == [(1, 9.0), (3, 1.0)]


def test_a_search_knows_its_fastest_trials_time_in_the_final_round(store):
    store.set_finalists(GPU, LAYER, [Finalist(trial(time_us=7.0), outcome(11.0))])
    assert [(one.records, one.retimed_us) for one in read(store)] == [([(1, 7.0)], 11.0)]


def test_a_parameter_with_many_values_and_no_effect_explains_nothing(store):
    rng = random.Random(0)
    for _ in range(100):
        params = {"strong": rng.choice((1, 4)), "weak": rng.choice((1, 2)), "idle": rng.randrange(30)}
        store.add_trial(GPU, trial(time_us=params["strong"] * params["weak"], params=params, plan_hash="x"))
    (search,) = read(store)
    shares = {name: part / search.variation for name, part in search.explained.items()}
    assert [shares.get(name, 0) for name in ("strong", "weak", "idle")] == pytest.approx(
        [0.8, 0.2, 0], abs=0.1
    )
