"""The peak rates and the times here are made up."""

import csv
import json
from dataclasses import replace

import pytest

from tests.db.synthetic import GPU, LAYER, add_round

ROOMY = {"f32": 1e9, "memory_gb_s": 1e9, "launch_us": 1e-9}


@pytest.mark.parametrize(
    ("tight", "bound", "bound_us"),
    [
        ({"f32": LAYER.operations / 5e3}, "arithmetic", 5.0),
        ({"memory_gb_s": 4 * (2 * 14 * 14 * 32 + 9 * 32 * 32) / 2e3}, "memory", 2.0),
        ({"launch_us": 8.0}, "launches", 8.0),
    ],
)
def test_every_format_gives_the_winners_share_of_its_lower_bound(store, tuner, tight, bound, bound_us):
    add_round(store, LAYER, {"direct": 10.0, "gemm": 20.0})
    assert "peak rates" not in tuner("report").out
    store.set_peak_rates(GPU, ROOMY | tight)
    (device,) = json.loads(tuner("report", "--format=json").out)["devices"]
    winner, loser = device["results"]
    assert device["ceilings"] == ROOMY | tight
    assert (winner["floor_us"], winner["bound"], loser["bound"]) == (pytest.approx(bound_us), bound, None)
    shares = [row["floor_share"] for row in csv.DictReader(tuner("report", "--format=csv").out.splitlines())]
    assert shares == [f"{bound_us / 10:g}", ""]
    for format_ in ("text", "markdown"):
        shown = tuner("report", "--detail", "--format", format_).out
        assert f"{bound_us * 10:.0f}% {bound}" in shown
        assert "Peak rates: f32" in shown
    assert f'"ofBound":{bound_us / 10:g},"bound":"{bound}"' in tuner("report", "--format=html").out


def test_a_winner_from_another_driver_has_no_lower_bound(store, tuner):
    add_round(store, LAYER, {"direct": 10.0})
    store.set_peak_rates(replace(GPU, driver="2.0"), ROOMY)
    shown = tuner("report", "--detail").out
    assert "Peak rates" in shown
    assert "of bound" not in shown


@pytest.mark.parametrize(
    ("launch_us", "sentence"),
    [
        (8.0, "The typical winner takes 1.25x the least time that the device's peak rates allow"),
        (10.5, "The typical winner is already as fast as the device's peak rates allow"),
        (12.0, "The peak rates are too low: 1 winner beat them"),
    ],
)
def test_the_summary_says_in_words_how_near_the_bound_is(store, tuner, launch_us, sentence):
    add_round(store, LAYER, {"direct": 10.0})
    store.set_peak_rates(GPU, ROOMY | {"launch_us": launch_us})
    for flags in ([], ["--detail"]):
        text = " ".join(tuner("report", *flags).out.split())
        assert sentence in text
        assert ("What limits the speed is launching kernels on 1 layer." in text) == (
            "too low" not in sentence
        )
        assert ("The typical winner" in text) == ("too low" not in sentence)
