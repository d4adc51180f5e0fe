"""The replay benchmark: reading recordings, and what a search may know."""

import math

import pytest

from benchmarks.recordings import read_recordings
from benchmarks.replay import H100_SPACES, replay, score
from tuner.errors import InputError
from tuner.kernels.core.layer import SHAPE_COLUMNS, Layer
from tuner.kernels.core.space import key
from tuner.sources import read_layers

LAYER = Layer(height=8, width=8, in_channels=4, out_channels=4, kernel=(3, 3))
TWO_FORMS = "name,form,item,step,time_us\nx,tiled,1,8.0,4\nx,tiled,2,8.0,\nx,plain,3,,2\nx,plain,6,,8\n"


@pytest.fixture
def read(tmp_path):
    def read(text, shapes):
        (tmp_path / "spaces.csv").write_text(text)
        return read_recordings(tmp_path / "spaces.csv", shapes)

    return read


@pytest.fixture(scope="module")
def h100():
    return read_recordings(H100_SPACES, {layer.name: layer for layer in read_layers("headline")})


def test_blanks_are_failures_and_absent_parameters(read):
    (recording,) = read(TWO_FORMS, {"x": LAYER})
    failed = {"form": "tiled", "item": 2, "step": 8}
    assert recording.times_us[key(failed)] == math.inf
    assert recording.winner == {"form": "plain", "item": 3}
    assert recording.slowdown([failed, failed | {"item": 1}]) == 2
    assert recording.slowdown([failed]) == 4
    assert sorted(map(key, replay(recording, 0, "guided"))) == sorted(recording.times_us)


def test_shape_columns_are_not_parameters(read):
    shape = ",".join(str(LAYER.to_columns()[column]) for column in SHAPE_COLUMNS)
    (recording,) = read(f"name,{','.join(SHAPE_COLUMNS)},item,time_us\nx,{shape},4,1.5\n", {})
    assert (recording.layer, recording.winner) == (LAYER, {"item": 4})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,item\nx,1\n", "needs the columns"),
        ("name,time_us\ny,1\n", "shape"),
        ("name,time_us\nx,\n", "no meas"),
    ],
)
def test_a_bad_file_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, {"x": LAYER})


def test_a_layer_never_starts_from_its_own_winner(h100):
    assert replay(h100[0], 0, "guided", others=h100[:1]) == replay(h100[0], 0, "guided")


def test_a_warm_search_comes_close_to_the_recorded_optimum(h100):
    after_30, after_60 = score(h100, 2, lambda recording, seed: replay(recording, seed, "guided", h100))
    assert after_30 < 1.07
    assert after_60 < 1.025


@pytest.mark.parametrize("strategy", ["genetic_algorithm", "minimize"])
def test_kernel_tuner_gets_its_budget_of_distinct_measurements(h100, strategy):
    pytest.importorskip("kernel_tuner")
    from benchmarks.peer_strategies import Simulation

    simulation = Simulation(h100[0])
    measured = simulation.measure(strategy, 30, seed=1)
    assert len(set(map(key, measured))) == 30
    assert not simulation.errors
    assert measured == simulation.measure(strategy, 30, seed=1)
