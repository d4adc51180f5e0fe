import json
from dataclasses import replace

import pytest
from rich.cells import cell_len

from tests.db.synthetic import GPU, LAYER, add_round, finalist, outcome, trial
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.core.network import Network
from tuner.kernels.core.outcome import Outcome

LAYERS = [replace(LAYER, width=14 + at, name=f"conv{at}", count=at + 1) for at in range(4)]
NEW = replace(GPU, driver="2.0")


def add_times(store, times_us, target=GPU):
    store.add_network(Network("net", tuple(LAYERS)))
    for layer, time_us in zip(LAYERS, times_us, strict=False):
        add_round(store, layer, {"direct": time_us}, target)


def verdicts(tuner, *args, code=0):
    document = json.loads(tuner("compare", *args, "--format", "json", code=code).out)
    return [layer["verdict"] for layer in document["layers"]]


def test_drivers_are_compared_layer_by_layer_with_totals(store, tuner):
    add_times(store, [100, 100, 100, 100])
    add_times(store, [101, 50, 108], NEW)
    assert verdicts(tuner, "1.0", "2.0") == ["same", "faster", "slower", "unmatched"]
    text = " ".join(tuner("compare", "1.0", "2.0", "--max-slowdown", "0.05", code=1).out.split())
    assert text.startswith("FAILED. 4 layers: 1 slower (1 past 5%), 1 faster, 1 the same within noise")
    assert "each layer once 3 300 us 259 us -13.7% net 6 600 us 525 us -12.5%" in text
    assert "verdict conv2 direct 100 108 +8.0% 0% / 0% - slower, past the limit" in text
    assert "B has 1 winner from another driver" in tuner("compare", "1.0", "Synthetic").out


@pytest.mark.parametrize(
    ("after_us", "spread_us", "verdict", "start"),
    [
        (101, 5, "same", "Passed"),
        (101, 12, "inconclusive", "INCONCLUSIVE"),
        (213, 70, "inconclusive", "INCONCLUSIVE"),
        (50_000, 80_000, "slower", "FAILED"),
        (130, 9, "slower", "FAILED"),
        (50, 30, "same", "Passed"),
        (1, 170, "faster", "Passed"),
    ],
)
def test_noise_that_could_hide_the_allowed_slowdown_does_not_pass(
    store, tuner, after_us, spread_us, verdict, start
):
    for target, time_us in ((GPU, 100.0), (NEW, after_us)):
        store.set_finalists(target, LAYER, [finalist(result=outcome(time_us, spread_us=spread_us))])
    code = int(start != "Passed")
    assert verdicts(tuner, "1.0", "2.0", code=code) == [verdict]
    assert tuner("compare", "1.0", "2.0", code=code).out.startswith(start)


@pytest.mark.parametrize(
    ("time_us", "device_us", "verdict"), [(6, 4, "slower"), (12, 2.5, "slower"), (6.7, 2.78, "same")]
)
def test_a_small_layer_is_judged_on_the_device_too_and_allowed_its_usual_drift(
    store, tuner, time_us, device_us, verdict
):
    store.set_finalists(GPU, LAYER, [finalist(result=outcome(6.0, device_us=2.5))])
    store.set_finalists(NEW, LAYER, [finalist(result=outcome(time_us, device_us=device_us))])
    assert verdicts(tuner, "1.0", "2.0", code=int(verdict == "slower")) == [verdict]


def test_a_noisy_measurement_is_the_same_as_itself(store, tuner):
    store.set_finalists(GPU, LAYER, [finalist(result=outcome(100, spread_us=50))])
    assert verdicts(tuner, "tuner.db", "tuner.db") == ["same"]


def test_a_wrong_method_fails_but_another_failure_only_if_it_leaves_no_winner(store, tuner, tmp_path):
    crash, wrong = Outcome(status=Status.CRASH), outcome(status=Status.INACCURATE, error=1e-3)
    for layer in LAYERS:
        add_round(store, layer, {"direct": 10.0, "gemm": 20.0})
    with Store(tmp_path / "b.db", create=True) as other:
        for layer, result in zip(LAYERS, (wrong, crash, crash, outcome()), strict=True):
            other.add_trial(GPU, trial("gemm", layer=layer, result=result))
        add_times(other, [10.0, 10.0])
    assert verdicts(tuner, "tuner.db", "b.db", code=1) == ["wrong", "same", "failed", "unmatched"]
    assert verdicts(tuner, "tuner.db", "b.db", "--method", "direct")[:2] == ["same", "same"]


def test_devices_are_named_by_a_side_or_by_the_option(store, tuner):
    add_times(store, [10.0])
    add_times(store, [5.0], replace(GPU, name="Board\x1b[2J" + "x" * 150))
    assert verdicts(tuner, "synthetic", "board") == ["faster"]
    assert verdicts(tuner, "tuner.db", "tuner.db", "--device", "board", "--device", "gpu", code=1) == [
        "slower"
    ]
    text = tuner("compare", "synthetic", "board").out
    assert "\x1b" not in text
    assert max(map(cell_len, text.splitlines())) <= 100


def test_bad_input_says_what_there_is(store, tuner):
    assert "tuner sweep" in tuner("compare", "tuner.db", "tuner.db", code=2).err
    add_times(store, [10.0])
    add_round(store, LAYERS[1], {"direct": 5.0}, replace(GPU, name="Board"))
    for args, message in {
        ("tuner.db", "tuner.db"): "name one device",
        ("1.0", "board"): "could be any of",
        ("board", "gone.db"): "'Synthetic GPU, driver 1.0'",
        ("board", "gpu"): "no measured layer in common",
        ("board", "gpu", "--dtype", "f16"): "matches the filters",
        ("a.db", "b.db", "--db", "none.db"): "no database at a.db",
        ("board", "board", "--max-slowdown", "-1"): "fraction",
    }.items():
        error = tuner("compare", *args, code=2).err
        assert message in error
        assert error.count("\n") == 1
