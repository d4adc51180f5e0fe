"""A search under Optuna's own samplers."""

import math
import warnings

import pytest
from optuna import samplers

from tuner import InputError
from tuner.kernels.core.space import Bound, Parameter, Space, key
from tuner.search import Search

SPACE = Space(
    [
        Parameter("form", ("a", "b")),
        Parameter("size", (1, 2, 4, 8, 16)),
        Parameter("depth", (0, 1, 2), forms=("a",)),
        Parameter("depth", (2, 3), forms=("b",)),
    ],
    lambda p: [Bound("product", p["size"] * p["depth"], 24)],
    [{"form": "a", "size": 2, "depth": 1}],
)


def proposals(sampler):
    """With three in flight, as in a sweep."""
    search, found = Search(SPACE, sampler=sampler), [SPACE.default]
    search.claim(SPACE.default)
    with warnings.catch_warnings(action="ignore"):
        while params := search.ask():
            found.append(params)
            if len(found) > 3:
                search.tell(found[-4], None if found[-4]["size"] == 4 else 1.0 + found[-4]["size"])
    assert len(set(map(key, found))) == len(found)
    assert not any(map(SPACE.violation, found))
    return found[1:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["Random", "TPE", "QMC", "NSGAII", "BruteForce"])
def test_any_sampler_proposes_each_valid_configuration_once(name):
    assert len(proposals(getattr(samplers, f"{name}Sampler")(seed=1))) == len(list(SPACE)) - 1


@pytest.mark.filterwarnings("ignore")
def test_a_grid_and_fixed_parameters_are_in_real_values():
    grid = samplers.GridSampler({"form": ["a"], "size": [4, 8], "depth": [0, 2]}, seed=0)
    assert sorted((one["size"], one["depth"]) for one in proposals(grid)) == [(4, 0), (4, 2), (8, 0), (8, 2)]
    fixed = samplers.PartialFixedSampler({"size": 8}, samplers.RandomSampler(0))
    assert [one["size"] for one in proposals(fixed)] == [8] * 5
    with pytest.raises(InputError, match="form, size, depth"):
        proposals(samplers.GridSampler({"size": [1]}))


def test_the_sampler_hears_of_every_result_and_of_a_failure_as_an_endless_run():
    heard = []

    class Listener(samplers.RandomSampler):
        def before_trial(self, study, trial):
            heard[:] = [one.value for one in study.trials[: trial.number]]

    search = Search(SPACE, sampler=Listener(0))
    search.claim(SPACE.default)
    search.tell(SPACE.default, 2.0)
    search.tell(SPACE.default | {"size": 4}, None)
    search.ask()
    assert heard[:2] == [2.0, math.inf]
