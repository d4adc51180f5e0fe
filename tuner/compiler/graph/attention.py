"""Recognises attention when its second product is reached, however the file has spelled it.

The steps that were made for the scores and their softmax stay, and are dropped unless something else reads
them.
"""

import math
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial

from tuner.compiler.graph.builder import Graph, new
from tuner.kernels.steps.attention import Attention
from tuner.kernels.steps.formula import Apply, Formula
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index, Storage, View

_MOST_STEPS = 64  # that are followed back from a softmax to the scores, or from its use to the softmax
_MOST_DEPTH = 512  # of a query or a value, which a work-group holds whole

Writers = Mapping[Storage, Step]


def attention(graph: Graph, weights: View, values: View) -> View | None:
    """Returns their product as one step, if `weights` are the softmax of a formula of another product."""
    if not graph.softmaxes:
        return None
    writers = {one.out.storage: one for one in graph.steps}
    if not (traced := _traced(weights, writers, graph.softmaxes)):
        return None
    formula, softmax = traced
    (scores, normal), plain = graph.softmaxes[softmax.storage], Formula.of(softmax)
    nan_is_zero = len(formula.terms) == 4 and _meaning(formula) == (
        "where",
        ("is_nan", softmax),
        0.0,
        softmax,
    )
    if (formula != plain and not nan_is_zero) or not _alike(
        softmax, normal, normal.shape[-1], weights.shape[-1]
    ):
        return None
    if not (traced := _traced(scores, writers, graph.products)):
        return None
    formula, product = traced
    queries, keys, made = graph.products[product.storage]
    if not _alike(product, made, made.shape[-2:], weights.shape[-2:]):
        return None
    if max(queries.shape[-1], values.shape[-1]) > _MOST_DEPTH:
        return None
    products = View.new(formula.shape)
    (queries, by_query), (keys, by_key) = (_unscaled(one, writers) for one in (queries, keys))
    scaled = Formula(formula.shape, (products, by_query * by_key, Apply("mul", (0, 1))))
    formula = formula.substituted(
        formula.shape, {product: scaled if by_query * by_key != 1 else Formula.of(products)}
    )
    formula = _with_shared_masks(graph, formula, writers)
    keys = keys.transpose([*range(keys.ndim - 2), keys.ndim - 1, keys.ndim - 2])
    views = tuple(_in_rows(graph, one) for one in (queries, keys, values))
    shape, element = (*weights.shape[:-1], values.shape[-1]), graph.computed_element(views)
    source = Attention(
        views, formula, products.storage, new(shape).storage, nan_is_zero, element == "float16"
    )
    return graph.produce(source, shape, element)


def _traced(view: View, writers: Writers, ends: Container[Storage]) -> tuple[Formula, View] | None:
    """Writes the view as a formula of one tensor among `ends`, and returns it with its view of that one.

    Only the formulas on the way are taken in. A mask stays a tensor, which all layers can share.
    """
    behind, wanted = list[Step](), {view.storage}
    for storage in reversed(list(writers)):
        if storage in wanted and storage not in ends and (step := _formula_step(storage, writers)):
            behind.append(step)
            wanted.update(step.reads)
    leading: dict[Storage, Step] = {}  # those that are formulas of an end, in their order
    for step in reversed(behind[:_MOST_STEPS]):
        if any(one in ends or one in leading for one in step.reads):
            leading[step.out.storage] = step
    formula: Formula | None = Formula.of(view)
    for storage, step in reversed(leading.items()):
        if formula and storage in formula.reads:
            formula = formula.inlining(step.out, step.formula)
    found = {one for one in formula.views if one.storage in ends} if formula else set()
    whole = [one for one in found if one.whole]
    return (
        (formula, max(whole, key=lambda one: list(writers).index(one.storage))) if formula and whole else None
    )


def _with_shared_masks(graph: Graph, formula: Formula, writers: Writers) -> Formula:
    """An exporter may work out the same mask again in each layer. All then read the first."""
    same = {}
    for view in formula.views:
        if step := _formula_step(view.storage, writers):
            first = graph.once(
                (step.formula, step.out.index, view.storage.element), partial(replace, step.out)
            )
            same[view] = Formula.of(replace(view, storage=first.storage))
    return formula.substituted(formula.shape, same)


def _formula_step(storage: Storage, writers: Writers) -> Step | None:
    step = writers.get(storage)
    return step if step and step.source is ELEMENTWISE and step.out.whole else None


def _meaning(formula: Formula, number: int = -1) -> object:
    """Returns a term as nested tuples, which does not depend on the order of the formula's terms."""
    term = formula.terms[number]
    return (
        (term.operation, *(_meaning(formula, one) for one in term.operands))
        if isinstance(term, Apply)
        else term
    )


def _alike(one: View, other: View, sizes: object, other_sizes: object) -> bool:
    """Says whether both go through a tensor in the same order, and the sizes are the same."""
    return sizes == other_sizes and one.index.digits() == other.index.digits()


def _unscaled(x: View, writers: Writers) -> tuple[View, float]:
    """Exporters scale the queries and keys, which would be launches. The scores take the factor instead."""
    step = _formula_step(x.storage, writers)
    if step and step.formula.operations == ["mul"] and x.plain:
        factors = [term for term in step.formula.terms if isinstance(term, float)]
        scaled = len(step.formula.terms) == 3 and factors and step.formula.views and math.isfinite(factors[0])
        if scaled and (inner := step.formula.views[0].through(step.out.index, x.index)):
            return inner, factors[0]
    return x, 1.0


def _in_rows(graph: Graph, x: View) -> View:
    """A row must be dense. Batches that share their rows, as grouped heads do, are copied only once."""
    if x.plain and x.storage.values is None and (x.index.strides[-1] == 1 or x.shape[-1] == 1):
        return x
    if x.plain:
        sizes = [size if stride else 1 for size, stride in zip(x.shape[:-2], x.index.strides, strict=False)]
        distinct = replace(x, index=Index((*sizes, *x.shape[-2:]), x.index.strides, x.index.offset))
        return graph.copy(distinct, range(x.ndim)).broadcast(x.shape)
    return graph.copy(x, range(x.ndim))
