"""Which configuration to measure next. The only package that imports Optuna."""

from tuner.search.study import SAMPLERS, Search
from tuner.search.warm_start import warm_starts

__all__ = ["SAMPLERS", "Search", "warm_starts"]
