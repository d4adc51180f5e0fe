"""Which configuration to measure next. The only package that imports Optuna."""

from collections.abc import Callable, Sequence

from optuna import Study
from optuna.samplers import BaseSampler, BruteForceSampler

from tuner.kernels.core.layer import one_of
from tuner.kernels.core.space import Params, Space
from tuner.search.own_sampler import OwnSamplerSearch
from tuner.search.study import SAMPLERS, Search
from tuner.search.warm_start import warm_starts

__all__ = [
    "SAMPLERS",
    "AnySearch",
    "Sampler",
    "Search",
    "Study",
    "checked_sampler",
    "new_search",
    "warm_starts",
]

Sampler = str | BaseSampler
AnySearch = Search | OwnSamplerSearch


def checked_sampler(sampler: Sampler) -> Sampler:
    if isinstance(sampler, BruteForceSampler):  # it would walk every whole number between two allowed values
        return "exhaustive"
    return sampler if isinstance(sampler, BaseSampler) else one_of("sampler", sampler, SAMPLERS)


def new_search(
    space: Space, sampler: Sampler, seed: int, starts: Callable[[], Sequence[Params]]
) -> AnySearch:
    if isinstance(sampler, str):
        return Search(space, sampler=sampler, seed=seed, warm_starts=starts)
    return OwnSamplerSearch(space, sampler, seed)
