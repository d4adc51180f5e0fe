"""Reduces a few long rows in two steps, so that the whole device takes part.

The first step reduces short runs of terms, and the second its results. That also keeps a long sum accurate.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from tuner.kernels.core.target import Target
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.reduction import Reduction
from tuner.kernels.steps.reduction.launch import is_too_long
from tuner.kernels.steps.step import Step, Terms
from tuner.kernels.steps.view import View

_LEAST_RUN = {False: 32, True: 256}  # by whether its terms are neighbours, which work-items read as vectors
_RUNS_OF_A_ROW = 1024


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    return [one for step in steps for one in _split(step, target)]


def _split(step: Step, target: Target) -> list[Step]:
    source = step.source
    if not isinstance(source, Reduction) or not is_too_long(step, target):
        return [step]
    terms = source.terms
    if not (cut := min(_cuts(terms), key=lambda one: _misfit(terms, *one), default=None)):
        return [step]
    formula, within = cut
    others = [axis for axis in formula.order if axis not in within]
    first = Terms(
        terms.operation, formula.moved(lambda index: index.transposed(others + within)), len(within)
    )
    shape = first.formula.shape[: len(others)]
    result, stored = (View.new(shape, element=formula.element) for _ in range(2))
    runs = Formula.of(stored.transpose([others.index(axis) for axis in sorted(others)]))
    second = Terms(terms.operation, runs, terms.axes + 1 - len(within))
    early = Step(step.name, stored, Formula.of(result), Reduction(first, result.storage), wide=step.wide)
    return run([early, replace(step, source=replace(source, terms=second))], target)


def _cuts(terms: Terms) -> Iterator[tuple[Formula, list[int]]]:
    """Yields the terms with one axis cut in two, and the axes of a run, which lie together in memory."""
    shape = terms.formula.shape
    for reduced, group in groupby(terms.formula.order, lambda axis: axis >= len(shape) - terms.axes):
        together = list(group) if reduced else []
        for place, axis in enumerate(together):
            for inner in _divisors(shape[axis]):
                within = [axis + 1, *(other + (other > axis) for other in together[place + 1 :])]
                formula = terms.formula.split(
                    (*shape[:axis], shape[axis] // inner, inner, *shape[axis + 1 :])
                )
                if 1 < math.prod(formula.shape[one] for one in within) < terms.taps:
                    yield formula, within


def _divisors(number: int) -> list[int]:
    small = [one for one in range(1, math.isqrt(number) + 1) if number % one == 0]
    return [*small, *(number // one for one in small)]


def _misfit(terms: Terms, formula: Formula, within: Sequence[int]) -> float:
    """Says how far the length of these runs is from the best one. Neighbours should fill whole vectors."""
    length, near = math.prod(formula.shape[axis] for axis in within), formula.order[-1] in within
    best = max(_LEAST_RUN[near], min(terms.taps / _RUNS_OF_A_ROW, math.sqrt(terms.taps)))
    return abs(math.log2(length / best)) + (near and length % 4 > 0)
