"""Which configuration to measure next. The only package that imports Optuna."""

from tuner.search.borrowing import borrow
from tuner.search.study import SAMPLERS, Search

__all__ = ["SAMPLERS", "Search", "borrow"]
