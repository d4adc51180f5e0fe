import math
from dataclasses import replace

import numpy as np
import pytest

from tests.db.synthetic import GPU, LAYER, add_round, finalist, outcome, trial, tuned_params
from tuner.db.records import Finalist, Trial
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import Network, Skipped
from tuner.kernels.core.outcome import Outcome

pytestmark = pytest.mark.parametrize("path", ["sqlite", "postgresql"], indirect=True)

OTHER = replace(LAYER, activation="relu")
NEW_DRIVER = replace(GPU, driver="2.0")


def test_a_trial_comes_back_whole_from_another_connection(store, path):
    result = outcome(12.5, message="fine", stage_times_us={"transform": 2.0, "multiply": 9.0})
    stored = trial(result=result, workspace_bytes=2**40, operations=7, is_default=True, host="h", unit="0-1")
    store.add_trial(GPU, stored)
    with Store(path) as reader:
        (found,) = reader.trials(GPU, LAYER, "direct")
    assert found == stored
    assert list(found.outcome.stage_times_us) == ["transform", "multiply"]


def test_trials_are_kept_apart_and_in_order_and_stored_once(store):
    mine = [trial("direct", time) for time in (30.0, 10.0, 20.0)]
    for one in (*mine, mine[0], trial("gemm"), trial(layer=OTHER)):
        store.add_trial(GPU, one)
    store.add_trial(NEW_DRIVER, trial())
    assert store.trials(GPU, LAYER, "direct") == mine
    assert store.trials(replace(GPU, compute_units=9), LAYER, "direct") == []


def test_after_a_code_change_only_trials_with_the_same_plan_are_current(store):
    same_plan = trial(code_hash="old")
    for one in (
        same_plan,
        trial(code_hash="old", plan_hash="another plan"),
        trial(code_hash="old", plan_hash="x", params={"renamed": 1}),
        Trial(
            problem=LAYER,
            method="direct",
            params={},
            outcome=Outcome(status=Status.TOO_LARGE),
            code_hash="old",
        ),
    ):
        store.add_trial(GPU, one)
    assert store.trials(GPU, LAYER, "direct") == [same_plan]


@pytest.mark.parametrize("bad", [math.nan, math.inf, np.float32("nan")])
def test_an_error_that_is_no_number_never_reads_back_as_accurate(store, bad):
    store.add_trial(GPU, trial(result=outcome(peak_error=bad, stage_times_us={"run": bad})))
    (found,) = store.trials(GPU, LAYER, "direct")
    assert found.outcome.peak_error == math.inf
    assert Limits().judge("f32", found.outcome, 0, {}) is Status.INACCURATE


def test_numpy_numbers_and_raw_build_logs_are_stored_as_plain_values(store):
    result = outcome(np.float32(2.5), message="bad \udcff byte\0")
    store.add_trial(
        GPU, trial(result=result, params={"n": np.int64(4)}, plan_hash="", operations=np.int64(9))
    )
    (found,) = store.trials(GPU, LAYER, "direct")
    assert (found.params, found.operations, found.outcome.time_us) == ({"n": 4}, 9, 2.5)
    assert found.outcome.message == "bad \\udcff byte"


def test_a_running_mark_outlives_the_store_and_is_taken_once(store, path):
    first, second, elsewhere = trial(host="h", unit="a"), trial(host="h", unit="a"), trial(host="h", unit="b")
    for one in (first, second, elsewhere):
        store.mark_running(GPU, one, "boot-1")
    store.close()
    with Store(path) as resumed:
        assert resumed.take_running(GPU, "h", "a") == (second, "boot-1")
        assert resumed.take_running(GPU, "h", "a") is None
        resumed.add_trial(GPU, elsewhere)
        assert resumed.take_running(GPU, "h", "b") is None


def test_the_last_round_is_current_and_failures_are_remembered(store):
    wrong, rough, good = trial(), trial("gemm"), finalist("implicit-gemm")
    failed = Finalist(wrong, Outcome(status=Status.WRONG, message="guard bytes"))
    store.set_finalists(GPU, LAYER, [failed, Finalist(rough, outcome(status=Status.INACCURATE))])
    assert store.finalists(GPU, LAYER)[0] == failed
    store.set_finalists(GPU, LAYER, [good, finalist(code_hash="old", plan_hash="gone")])
    assert store.finalists(GPU, LAYER) == [good]
    assert set(store.failed_finalists(GPU, LAYER)) == {wrong.uuid}
    assert store.failed_finalists(GPU, OTHER) == {}


def test_a_round_that_fails_halfway_leaves_the_last_one(store):
    before = add_round(store, LAYER, {"direct": 5.0})
    broken = Finalist(trial("gemm"), outcome("not a time"))
    for layer in (LAYER, OTHER):
        with pytest.raises(Exception, match="must be real number"):
            store.set_finalists(GPU, layer, [finalist(), broken])
    assert store.finalists(GPU, LAYER) == before
    assert add_round(store, OTHER, {"gemm": 1.0}) == store.finalists(GPU, OTHER)


def test_winners_are_each_methods_fastest_passing_finalist_stale_or_not(store):
    fast = finalist("direct", 4.0, params=tuned_params(LAYER, "direct"), code_hash="old", plan_hash="gone")
    wrong = Finalist(trial("gemm"), outcome(1.0, Status.WRONG))
    add_round(store, LAYER, {"direct": 1.0, "fft": 1.0})
    store.set_finalists(GPU, LAYER, [finalist("direct", 9.0), fast, wrong])
    (newer,) = add_round(store, OTHER, {"gemm": 3.0}, NEW_DRIVER)
    assert store.winners() == [
        (GPU, LAYER, "direct", fast.trial.params),
        (NEW_DRIVER, OTHER, "gemm", newer.trial.params),
    ]


def test_a_network_keeps_its_labels_and_is_replaced_by_name(store):
    layers = (replace(LAYER, name="b", count=3, tiles="2x2 4x4"), replace(LAYER, name="a"), OTHER)
    store.add_network(Network("net", (OTHER,) * 5))
    store.add_network(Network("net", layers, (Skipped("up", "transposed", 2),)))
    (found,) = store.networks()
    assert found == Network("net", layers, (Skipped("up", "transposed", 2),))
    assert [(one.name, one.count, one.tiles) for one in found.layers[:2]] == [
        ("b", 3, ("2x2", "4x4")),
        ("a", 1, ()),
    ]


def test_the_driver_last_swept_with_is_the_present_one(store, path):
    store.add_trial(GPU, trial())
    store.add_trial(NEW_DRIVER, trial())
    assert store.targets() == [NEW_DRIVER]
    with Store(path) as rolled_back:
        rolled_back.take_running(GPU, "h", "u")
    assert store.targets() == [GPU]
