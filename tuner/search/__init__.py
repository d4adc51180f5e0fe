"""Chooses the configuration to measure next. This is the only package that imports Optuna."""

from optuna import Study

from tuner.search.search import SAMPLERS, Sampler, Search, checked_sampler
from tuner.search.warm_start import warm_starts

__all__ = ["SAMPLERS", "Sampler", "Search", "Study", "checked_sampler", "warm_starts"]
