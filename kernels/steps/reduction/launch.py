"""The launch of reduce.cl, which runs every step that is no convolution."""

from collections.abc import Iterator

from tuner.kernels.core.method import largest_work_group, local_memory_bound
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import C_TYPES, own_vectors
from tuner.kernels.core.space import Bound, Parameter, Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.core.watchdog import in_short_launches
from tuner.kernels.matmul.product import native_width
from tuner.kernels.steps.code import WIDEST, Code, widest
from tuner.kernels.steps.step import Launches, Lowering, Step, Terms

_BUSY_ITEMS = 512  # for each compute unit of a GPU
_LEAST_TAPS = 4  # of a work-item; sharing fewer costs more than it saves


def vector_width(step: Step, terms: Terms | None, most: int) -> int:
    """A reduction has vectors only where its terms come as such."""
    width = widest(most, [step.out, *step.formula.views])
    if not terms:
        return width
    return 1 if terms.near else widest(width, terms.formula.views, terms.axes)


def reduce_space(step: Step, terms: Terms | None, target: Target) -> Space:
    """reduce.cl says what the parameters mean. Sharing terms needs barriers, which are slow on a CPU."""
    most_items, most_width = largest_work_group(target), vector_width(step, terms, WIDEST)
    most_parts = min(terms.taps, most_items) if terms and target.kind != "cpu" else 1
    parameters = [
        Parameter(name, tuple(1 << power for power in range(most.bit_length())))
        for name, most in (("width", most_width), ("items", most_items), ("parts", most_parts))
    ]

    def bounds(params: Params) -> Iterator[Bound]:
        yield Bound("work-items that share a sum", params["parts"], params["items"])
        yield local_memory_bound(4 * params["items"] * params["width"] * (params["parts"] > 1), target)

    return Space(parameters, bounds, [_default(step, terms, target)])


def _default(step: Step, terms: Terms | None, target: Target) -> Params:
    width = vector_width(step, terms, 1 if step.retries else min(native_width(target), WIDEST))
    vectors, taps, parts = step.out.size // width, terms.taps if terms else 0, 1
    # Mali allows a kernel that needs many registers only small work-groups.
    items = min(largest_work_group(target), 64 if target.mobile else 256)
    items = 1 << items.bit_length() - 1
    if target.kind == "cpu":  # every core gets a few work-groups
        while items > 1 and vectors < 4 * items * target.compute_units:
            items //= 2
    elif not step.retries:
        while parts < items and vectors * parts < _BUSY_ITEMS * target.compute_units:
            if taps < 2 * parts * _LEAST_TAPS + 2:
                break
            parts *= 2
    return {"width": width, "items": items, "parts": parts}


def reduce_launches(
    step: Step, terms: Terms | None, lowering: Lowering, params: Params, *, guard_nan: bool = False
) -> Launches:
    (target, elements), code = lowering, Code(lowering.elements, step.formulas)
    width, items, parts = params["width"], params["items"], params["parts"]
    vectors, taps = step.out.size // width, terms.taps if terms else 0
    if terms:
        code.function("term", terms.formula, width, tap_axes=terms.axes)
    code.function("finish", step.formula, width, result=step.source.result)
    code.store("store", step.out, width, guard_nan=guard_nan)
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
