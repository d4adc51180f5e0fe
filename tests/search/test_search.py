"""What every sampler promises."""

import math
import subprocess
import sys

import optuna
import pytest

from benchmarks.landscape import Landscape
from tests.search.spaces import FORMS, STAGES, TILED, TILES, TINY, drive
from tuner.errors import InputError
from tuner.kernels.core.space import Parameter, Space, key
from tuner.search import SAMPLERS, Search

each_sampler = pytest.mark.parametrize("sampler", SAMPLERS)


@each_sampler
@pytest.mark.parametrize("in_flight", [1, 5, 100])
def test_every_valid_configuration_is_proposed_once(sampler, in_flight):
    search = Search(TINY, sampler=sampler)
    asked = drive(search, Landscape.at_random(TINY, 0).run, 100, in_flight)
    assert sorted(map(key, asked)) == sorted(map(key, TINY))
    assert search.ask() is None


@each_sampler
def test_a_space_where_everything_fails_is_still_walked(sampler):
    asked = drive(Search(TINY, sampler=sampler), lambda params: (None,), 100, 2)
    assert sorted(map(key, asked)) == sorted(map(key, TINY))


@each_sampler
def test_claimed_and_stored_configurations_are_not_proposed(sampler):
    claimed, stored, failed, *rest = TINY
    search = Search(TINY, sampler=sampler, warm_starts=lambda: [claimed, stored, failed])
    search.claim(claimed)
    search.claim(claimed)
    search.tell(stored, 5.0)
    search.tell(failed, None)
    assert sorted(map(key, drive(search, lambda params: (9.0,), 100))) == sorted(map(key, rest))


@each_sampler
@pytest.mark.parametrize("parameters", [[], [Parameter("item", (4,))]])
def test_a_space_of_one_configuration(sampler, parameters):
    space = Space(parameters, lambda params: [], [{}])
    assert drive(Search(space, sampler=sampler), lambda params: (1.0,), 5) == list(space)


@pytest.mark.parametrize("sampler", ["guided", "tpe", "random"])
def test_the_seed_decides_the_proposals(sampler):
    run = Landscape.at_random(STAGES, 0).run
    first, again, other = (drive(Search(STAGES, sampler=sampler, seed=s), run, 16, 3) for s in (1, 1, 2))
    assert first == again != other


def test_a_new_process_proposes_the_same_and_loads_no_heavy_library():
    program = (
        "import sys; from tests.search.test_search import _proposals; print(_proposals());"
        "assert not {'scipy', 'sklearn'} & set(sys.modules)"
    )
    child = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (child.stdout.strip(), child.stderr) == (str(_proposals()), "")


def _proposals():
    return drive(Search(TILES, seed=3), Landscape.at_random(TILES, 0).run, 25, 3)


@pytest.mark.parametrize("stale", [TILED | {"item_m": 5}, TILED | {"gone": 1}, {"form": "gone"}, {}])
def test_a_result_from_another_space_is_ignored(stale):
    search = Search(FORMS)
    search.claim(stale)
    search.tell(stale, 1.0)
    assert search.ask() == FORMS.default


@pytest.mark.parametrize("nonsense", [0.0, -1.0, math.nan, math.inf])
def test_an_impossible_time_is_a_failure(nonsense):
    def proposals(time_us, stages_us):
        search = Search(TILES)
        search.tell(TILES.default, time_us, stages_us)
        return drive(search, Landscape.at_random(TILES, 0).run, 10)

    assert proposals(nonsense, {"gemm": nonsense}) == proposals(None, {})


def test_an_unknown_sampler_is_refused():
    with pytest.raises(InputError, match="choose from guided, tpe"):
        Search(TINY, sampler="annealing")


def test_optunas_verbosity_is_left_alone():
    before = optuna.logging.get_verbosity()
    Search(TINY, sampler="tpe").ask()
    assert optuna.logging.get_verbosity() == before < optuna.logging.WARNING
