"""The launch of reduce.cl."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuner.kernels.core.method import largest_work_group, local_memory_bound
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import own_vectors
from tuner.kernels.core.space import Bound, Parameter, Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.core.watchdog import in_short_launches
from tuner.kernels.matmul.product import native_width
from tuner.kernels.steps.code import Code, c_type, literal
from tuner.kernels.steps.operations import OPERATIONS, REDUCTIONS, as_value
from tuner.kernels.steps.positions import WIDEST, Positions, widest
from tuner.kernels.steps.step import Launches, Lowering, Step, Terms, last_axes

_LEAST_STEPS = 4  # of a work-item; sharing fewer costs more than it saves
_CACHED_STEPS = 8  # that a work-item can keep in registers from one pass over its row to the next
_MOST_STEPS = 1 << 14  # of any work-item, after which its rounding errors add up


class _Work(NamedTuple):
    """Holds the sizes that reduce.cl names. `out_axes` counts the output's last axes that are taps."""

    reductions: Sequence[Terms]
    rows: int
    taps: int
    out_axes: int
    along_taps: bool

    @classmethod
    def of(cls, step: Step) -> "_Work":
        if not (reductions := step.source.reductions):
            return cls((), step.out.size, 0, 0, along_taps=False)
        rows = step.source.results[0].size
        out_axes = last_axes(step.out.shape, step.out.size // rows)
        return cls(reductions, rows, reductions[0].taps, out_axes, reductions[0].near)

    def width(self, step: Step, most: int) -> int:
        for terms in self.reductions:
            most = widest(most, terms.formula.views, terms.axes, along_taps=self.along_taps)
        if self.along_taps and not self.out_axes:
            return most
        return widest(most, [step.out, *step.formula.views], self.out_axes, along_taps=self.along_taps)

    def gathers(self, step: Step) -> bool:
        """Says whether each lane of a vector looks its own place up."""
        reads = [(terms.formula, terms.axes) for terms in self.reductions] + [(step.formula, self.out_axes)]
        return any(
            Positions(1, axes, self.along_taps).lane_stride(lookup.entry)
            for formula, axes in reads
            for view in formula.views
            for lookup in view.lookups
        )

    def counts(self, width: int) -> tuple[int, int]:
        """Returns the vectors of rows, and the steps that each takes through its terms."""
        return (self.rows, self.taps // width) if self.along_taps else (self.rows // width, self.taps)


def vector_width(step: Step, terms: Terms | None, most: int) -> int:
    """Returns the widest vector of neighbouring results."""
    width = widest(most, [step.out, *step.formula.views])
    if not terms:
        return width
    return 1 if terms.near else widest(width, terms.formula.views, terms.axes)


def reduce_space(step: Step, target: Target) -> Space:
    """reduce.cl says what the parameters mean. Sharing terms needs barriers, which are slow on a CPU."""
    work, most_items, on_cpu = _Work.of(step), largest_work_group(target), target.kind == "cpu"
    most_width = work.width(step, WIDEST if on_cpu else 8)
    most_parts = 1 if on_cpu else max(min(work.taps, most_items), 1)
    parameters = [
        Parameter(name, tuple(1 << power for power in range(most.bit_length())))
        for name, most in (("width", most_width), ("items", most_items), ("parts", most_parts))
    ]
    value_bytes = sum(8 if "64" in terms.formula.type else 4 for terms in work.reductions)

    def bounds(params: Params) -> Iterator[Bound]:
        yield Bound("work-items that share a sum", params["parts"], params["items"])
        yield local_memory_bound(
            value_bytes * params["items"] * params["width"] * (params["parts"] > 1), target
        )

    return Space(parameters, bounds, [_default(step, work, target)])


def _default(step: Step, work: _Work, target: Target) -> Params:
    """On a large GPU, rows take longer vectors if they would otherwise more than fill it.

    Any GPU gathers into short ones, so that neighbouring work-items read from the same cache lines.
    """
    most = 2 if target.kind == "gpu" and work.gathers(step) else min(native_width(target), WIDEST)
    params = _default_for(work.width(step, 1 if step.retries else most), step, work, target)
    crowded = work.counts(params["width"])[0] * params["parts"] > target.busy_items
    if work.out_axes and crowded and target.is_large_gpu and not step.retries:
        return _default_for(work.width(step, 8), step, work, target)
    return params


def _default_items(target: Target) -> int:
    """Mali allows a kernel that needs many registers only small work-groups."""
    return 1 << min(largest_work_group(target), 64 if target.mobile else 256).bit_length() - 1


def _default_for(width: int, step: Step, work: _Work, target: Target) -> Params:
    (vectors, steps), parts = work.counts(width), 1
    items = _default_items(target)
    if target.kind == "cpu":  # every core gets a few work-groups
        while items > 1 and vectors < 4 * items * target.compute_units:
            items //= 2
    elif not step.retries:
        least_steps = 1 if work.out_axes else _LEAST_STEPS
        while parts < items and steps >= 2 * parts * least_steps + 2:
            idle = vectors * parts * (1 + bool(work.out_axes)) < target.busy_items
            # Neighbouring work-items should read neighbouring terms, and a row should be read only once.
            scattered = work.along_taps and (parts < 8 or (work.out_axes and steps > _CACHED_STEPS * parts))
            if not idle and not scattered:
                break
            parts *= 2
        if target.is_large_gpu and (work.along_taps or parts == 1):  # smaller groups spread more evenly
            items = min(items, max(parts, 128))
    return {"width": width, "items": items, "parts": parts}


def is_too_long(step: Step, target: Target) -> bool:
    """Says whether a reduction's rows are so long, or so few, that two launches suit it better.

    On a GPU, rows are few if a whole work-group shares each. A work-item may then take as many steps as a
    launch would cost, which for large GPUs was measured on an H200.
    """
    params = _default(step, work := _Work.of(step), target)
    vectors, steps = work.counts(params["width"])
    if target.kind == "cpu":
        few, most = vectors < 4 * target.compute_units, 4096
    else:
        few = params["parts"] == _default_items(target)
        most = 256 if target.mobile else 24 if work.along_taps else 8
    return bool(steps > params["parts"] * (most if few else _MOST_STEPS))


def _repeats(step: Step, work: _Work, width: int, target: Target) -> int:
    """A large GPU reaches its memory's speed only if each work-item has several reads on their way."""
    if work.reductions or step.retries or not target.is_large_gpu:
        return 1
    return min(ceil_div(work.rows // width, target.busy_items), 8, max(1, 16 // width))


def reduce_launches(step: Step, lowering: Lowering, params: Params, *, guard_nan: bool = False) -> Launches:
    target, code, work = lowering.target, Code(lowering.elements, step.formulas), _Work.of(step)
    width, items, parts, results = params["width"], params["items"], params["parts"], step.source.results
    kind = work.reductions[0].formula.type if work.reductions else "float"
    for number, terms in enumerate(work.reductions):
        code.function(f"term{number}", terms.formula, Positions(width, terms.axes, work.along_taps), *results)
    code.text += _choosing_functions(work.reductions, kind, width)
    lone = work.along_taps and not work.out_axes
    positions = Positions(1) if lone else Positions(width, work.out_axes, work.along_taps)
    code.function("finish", step.formula, positions, *results)
    code.store("store", step.out, positions, guard_nan=guard_nan)
    swaps = (
        "".join(f"{lane ^ 1 << bit:x}" for lane in range(width)) for bit in range(width.bit_length() - 1)
    )
    defines = own_vectors(target, width) | {
        "OUT_TYPE": code.stored_type(step.out.storage),
        "VALUES": c_type(kind, width),
        "FLOATS": kind == "float",
        "ITEMS": items,
        "WIDTH": width,
        "ROWS": work.rows,
        "REDUCTIONS": len(work.reductions),
        "TAPS": work.taps,
        "PARTS": parts,
        "REPEATS": (repeats := _repeats(step, work, width, target)),
        "FINISHED": c_type(step.formula.type, width),
        "ALONG_TAPS": work.along_taps,
        "OVER_ROW": bool(work.out_axes),
        "SWAPS(DO)": " ".join(f"DO(s{lanes})" for lanes in swaps),
        "EACH(of)": ", ".join(f"of[{number}]" for number in range(len(results))),
    }
    launch = Launch(
        "step",
        code.program(target, defines, "steps/reduction/reduce.cl"),
        "model_step",
        ("output", *code.arguments),
        ceil_div(work.counts(width)[0], items // parts * repeats),
        items,
        # A term costs about as much as these many multiplies and adds of a convolution.
        operations=16 * step.source.operations(step),
    )
    return Launches.of(in_short_launches(Plan(run=(launch,)), target), step, code)


def _choosing_functions(reductions: Sequence[Terms], kind: str, width: int) -> str:
    """Each takes the number of a reduction, which is a constant once the loop over them is unrolled."""
    vector, numbers = c_type(kind, width), range(len(reductions))
    results = "".join(f"result{number}, " for number in numbers)
    declared = "".join(f"{vector} result{number}, " for number in numbers)
    functions = {
        f"term(uint number, {declared}uint at, uint tap, TENSORS)": [
            f"term{number}({results}at, tap, tensors)" for number in numbers
        ],
        "start(uint number)": [
            literal(as_value(REDUCTIONS[one.operation], kind), kind, width) for one in reductions
        ],
        f"combine(uint number, {vector} a, {vector} b)": [
            OPERATIONS[one.operation].text(kind).format("a", "b", T=vector) for one in reductions
        ],
    }
    text = ""
    for head, (*others, last) in functions.items() if reductions else ():
        cases = "".join(f"if (number == {number}) return {value};\n" for number, value in enumerate(others))
        text += f"INLINE {vector} {head}\n{{\n{cases}return {last};\n}}\n"
    return text
