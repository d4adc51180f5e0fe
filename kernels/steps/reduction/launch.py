"""The launch of reduce.cl, which runs every step that is no convolution."""

import math
from typing import NamedTuple

from tuner.kernels.core.method import largest_work_group
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import C_TYPES, own_vectors
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.core.watchdog import in_short_launches
from tuner.kernels.matmul.product import native_width
from tuner.kernels.steps.code import Code, widest
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.step import Launches, Lowering, Step

_BUSY_ITEMS = 512  # for each compute unit of a GPU
_LEAST_TAPS = 4  # of a work-item; sharing fewer costs more than it saves


class Terms(NamedTuple):
    """A reduction adds up `formula` over its last `axes`, or takes the largest."""

    operation: str  # add or max
    formula: Formula
    axes: int

    @property
    def taps(self) -> int:
        return math.prod(self.formula.shape[len(self.formula.shape) - self.axes :])

    @property
    def near(self) -> bool:
        """Says whether, in the largest tensor that it reads, the next term is nearer than the next result."""
        index = max(self.formula.views, key=lambda view: view.storage.size).index
        return bool(index.order) and index.order[-1] >= len(index.shape) - self.axes


def vector_width(step: Step, terms: Terms | None, most: int) -> int:
    """A reduction has vectors only where its terms come as such."""
    width = widest(most, [step.out, *step.formula.views])
    if not terms:
        return width
    return 1 if terms.near else widest(width, terms.formula.views, terms.axes)


def launches(step: Step, terms: Terms | None, lowering: Lowering) -> Launches:
    target, elements = lowering.target, lowering.elements
    width, code = (
        vector_width(step, terms, 1 if step.retries else min(native_width(target), 16)),
        Code(elements),
    )
    vectors, taps, parts = step.out.size // width, terms.taps if terms else 0, 1
    # Mali allows a kernel that needs many registers only small work-groups.
    items = min(largest_work_group(target), 64 if target.mobile else 256)
    items = 1 << items.bit_length() - 1
    if terms:
        code.function("term", terms.formula, width, tap_axes=terms.axes)
    if target.kind == "cpu":  # every core gets a few work-groups
        while items > 1 and vectors < 4 * items * target.compute_units:
            items //= 2
    elif not step.retries:
        while parts < items and vectors * parts < _BUSY_ITEMS * target.compute_units:
            if taps < 2 * parts * _LEAST_TAPS + 2:
                break
            parts *= 2
    code.function("finish", step.formula, width, result=step.source.result)
    code.store("store", step.out, width)
    defines = own_vectors(target, width) | {
        "OUT_TYPE": C_TYPES[elements[step.out.storage]],
        "ITEMS": items,
        "WIDTH": width,
        "VECTORS": vectors,
        "TAPS": taps,
        "PARTS": parts,
        "TAPS_NEAR": bool(terms and terms.near),
        "LARGEST": bool(terms and terms.operation == "max"),
    }
    launch = Launch(
        "step",
        code.program(target, defines, "steps/reduction/reduce.cl"),
        "model_step",
        ("output", *code.arguments),
        ceil_div(vectors, items // parts),
        items,
        # A term costs about as much as these many multiplies and adds of a convolution.
        operations=16 * step.out.size * max(taps, 1),
    )
    return Launches.of(in_short_launches(Plan(run=(launch,)), target), step, code)
