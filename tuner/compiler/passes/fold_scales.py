"""Folds the scales between dequantising and quantising into one factor for each term, and one offset.

That is how ONNX Runtime's integer kernels round too, so both agree on which values lie halfway.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np

from tuner.compiler.graph.builder import held
from tuner.compiler.graph.integers import values_of
from tuner.kernels.core.operands import Array
from tuner.kernels.core.target import Target
from tuner.kernels.steps.formula import Apply, Formula, Term
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import LARGE_CONSTANT, View

_Sum = dict[int | None, Array]  # the factor of each term by its number, and under None the offset


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    wanted = {"to_float", "quantise"}
    return [replace(one, formula=_folded(one.formula)) if wanted <= one.operations else one for one in steps]


def _folded(formula: Formula) -> Formula:
    terms: list[Term] = []

    def added(term: Term) -> int:
        terms.append(term)
        return len(terms) - 1

    def written(number: int | None, factor: Array) -> int:
        constant = added(held(factor).broadcast(formula.shape))
        return constant if number is None else added(Apply("mul", (copied(number), constant)))

    @cache
    def copied(number: int) -> int:
        if not isinstance(term := formula.terms[number], Apply):
            return added(term)
        if term.operation != "quantise" or term.operands[0] in (total := _as_sum(formula, term.operands[0])):
            return added(Apply(term.operation, tuple(map(copied, term.operands))))
        parts = sorted(total.items(), key=lambda part: part[0] is not None)
        value = reduce(lambda a, b: added(Apply("add", (a, b))), (written(*part) for part in parts))
        return added(Apply("quantise", (value, copied(term.operands[1]))))

    copied(len(formula.terms) - 1)
    return Formula(formula.shape, tuple(terms))


def _as_sum(formula: Formula, number: int) -> _Sum:
    term, itself = formula.terms[number], {number: np.ones((), np.float32)}
    if isinstance(term, float):
        return {None: np.array(term, np.float32)}
    if isinstance(term, View) and term.plain and term.storage.values is not None:
        return {None: values_of(term)} if term.storage.size <= LARGE_CONSTANT else _Sum(itself.items())
    if isinstance(term, Apply) and term.operation in ("add", "sub", "mul", "div"):
        first, second = (_as_sum(formula, operand) for operand in term.operands)
        combine = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}[term.operation]
        if term.operation in ("add", "sub"):
            return {key: combine(first.get(key, 0), second.get(key, 0)) for key in {**first, **second}}
        if term.operation == "mul" and list(first) == [None]:
            first, second = second, first
        if list(second) == [None]:
            return {key: combine(factor, second[None]) for key, factor in first.items()}
    return _Sum(itself.items())
