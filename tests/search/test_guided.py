"""Where the guided sampler spends its trials."""

from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.landscape import Landscape
from tests.search.spaces import FORMS, STAGES, TILED, TILES, drive
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.space import Parameter, key
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.kernels.methods.spaces import make_space
from tuner.search import Search

IDEAL = {"group_m": 16, "group_n": 8, "item_m": 8, "item_n": 1, "step": 4}
STAGE_IDEAL = {"input_x": 1, "input_y": 16, "gemm_x": 32, "gemm_y": 2, "output_x": 8, "output_y": 1}
SLOW_FORMS = Landscape(FORMS, IDEAL, {"plain": 5, "strips": 5})
each_seed = pytest.mark.parametrize("seed", range(2))


def best(landscape, asked):
    return min(asked, key=lambda params: landscape.run(params)[0])


@each_seed
@pytest.mark.parametrize("in_flight", [1, 6])
def test_finds_the_optimum_and_gives_hopeless_forms_one_trial(seed, in_flight):
    asked = drive(Search(FORMS, seed=seed), SLOW_FORMS.run, 50, in_flight)
    assert best(SLOW_FORMS, asked) == best(SLOW_FORMS, FORMS)
    assert Counter(params["form"] for params in asked) == {"tiled": 48, "plain": 1, "strips": 1}


@each_seed
def test_a_form_that_starts_behind_can_win(seed):
    landscape = Landscape(FORMS, TILED | {"step": 32}, {"plain": 5})

    def run(params):
        speedup = 1.4 ** (1 + {4: -2, 8: -1, 16: 0, 32: 1}.get(params["step"], -3)) if "step" in params else 1
        return (landscape.run(params)[0] * (1.1**-3 / speedup if params["form"] == "strips" else 1),)

    assert run(FORMS.starts[2])[0] == pytest.approx(1.4 * run(TILED)[0])
    asked = drive(Search(FORMS, seed=seed), run, 40)
    assert min(asked, key=run)["form"] == "strips"


def test_warm_starts_come_first_and_are_made_valid():
    too_large = TILED | {"group_m": 64, "group_n": 32, "unknown": 1}
    bets = [TILED | {"item_m": 16}, too_large]
    asked = drive(Search(FORMS, warm_starts=lambda: bets), SLOW_FORMS.run, 2)
    assert asked == [bets[0], FORMS.nearest(too_large)]


def test_a_winner_found_elsewhere_later_is_tried():
    bets = []
    search = Search(FORMS, warm_starts=lambda: bets)
    drive(search, SLOW_FORMS.run, 20)
    bets.append(TILED | {"group_m": 1, "group_n": 1, "item_m": 1, "item_n": 32})
    assert bets[0] in drive(search, SLOW_FORMS.run, 5)


@pytest.mark.parametrize("in_flight", [1, 8])
def test_other_forms_wait_while_warm_starts_agree(in_flight):
    bets = [TILED | {"item_m": size} for size in (1, 4, 8)]
    asked = drive(Search(FORMS, warm_starts=lambda: bets), SLOW_FORMS.run, 20, in_flight)
    assert {params["form"] for params in asked[:12]} == {"tiled"}
    assert {params["form"] for params in asked} == {"tiled", "plain", "strips"}


def test_other_forms_do_not_wait_when_the_agreed_one_fails():
    bets = [TILED | {"item_m": size} for size in (1, 4, 8)]
    asked = drive(
        Search(FORMS, warm_starts=lambda: bets), lambda p: (None if p["form"] == "tiled" else 5.0,), 8
    )
    assert [params["form"] == "tiled" for params in asked] == [True] * 3 + [False] * 5


@each_seed
def test_failures_keep_the_search_away(seed):
    """Times fall towards a cliff, so a search that forgot its failures would keep going over it."""
    landscape = replace(SLOW_FORMS, ideal=IDEAL | {"item_m": 32})
    search = Search(FORMS, seed=seed)
    asked = drive(search, lambda params: (None,) if params["item_m"] > 4 else landscape.run(params), 50)
    assert sum(params["item_m"] > 4 for params in asked) <= 12


def test_a_later_failure_unseats_the_best():
    search = Search(FORMS)
    strips = FORMS.starts[2]
    for params, time_us in zip((*FORMS.starts, strips), (10.0, 50.0, 1.0, None), strict=True):
        search.tell(params, time_us)
    assert {params["form"] for params in drive(search, lambda params: (11.0,), 8)} == {"tiled"}


@each_seed
@pytest.mark.parametrize("in_flight", [1, 4])
def test_stages_are_tuned_side_by_side_and_combined(seed, in_flight):
    """Three stages of 36 points take about as many trials as one would, not 46,656."""
    landscape = Landscape(STAGES, STAGE_IDEAL)
    assert STAGE_IDEAL in drive(Search(STAGES, seed=seed), landscape.run, 30, in_flight)


def test_stages_without_times_of_their_own_are_tuned_on_the_whole():
    landscape = Landscape(STAGES, STAGE_IDEAL)
    asked = drive(Search(STAGES), lambda params: (landscape.run(params)[0], {"other": 1.0}), 60)
    assert landscape.run(best(landscape, asked))[0] < 1.1 * 30 < landscape.run(STAGES.default)[0]


@each_seed
def test_a_parameter_of_no_stage_is_tuned_too(seed):
    space = replace(STAGES, parameters=[Parameter("size", (4, 8, 16, 32)), *STAGES.parameters])
    ideal = STAGE_IDEAL | {"size": 32}
    assert ideal in drive(Search(space, seed=seed), Landscape(space, ideal).run, 40)


@each_seed
def test_the_best_tile_meets_the_best_form(seed):
    landscape = Landscape(TILES, STAGE_IDEAL, {"2x2": 1.5, "6x6": 5, "tiled": 1.5})
    asked = drive(Search(TILES, seed=seed), landscape.run, 50)
    assert best(landscape, asked) == STAGE_IDEAL | {"tile": "4x4", "form": "plain"}
    assert sum(params["tile"] == "6x6" for params in asked) == 1


def test_a_refilled_search_goes_on_near_the_stored_best():
    search = Search(FORMS)
    for params in drive(Search(FORMS, sampler="random"), SLOW_FORMS.run, 60):
        search.tell(params, *SLOW_FORMS.run(params))
    assert best(SLOW_FORMS, FORMS) in drive(search, SLOW_FORMS.run, 15)


@pytest.mark.parametrize("method", METHOD_NAMES)
@pytest.mark.parametrize("kind", ["gpu", "cpu"])
def test_real_spaces_get_valid_distinct_and_better_proposals(method, kind):
    layer = Layer(height=28, width=28, in_channels=64, out_channels=96, kernel=(3, 3))
    space = make_space(layer, method, Target(kind=kind))
    landscape = Landscape.at_random(space, 0)
    asked = drive(Search(space), landscape.run, 40, 4)
    assert [space.violation(params) for params in asked] == [None] * 40
    assert len(set(map(key, asked))) == 40
    assert best(landscape, [*space.starts, *asked]) not in space.starts
