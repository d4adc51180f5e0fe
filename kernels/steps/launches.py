"""The launches of each kind of step.

Their buffers have names of their own: `output`, `input`, `weights`, `epilogue` for the formulas' constants,
and `tensor0` and so on for the other tensors that the formulas read. A guarded step has two more arguments,
`own flag` and `own constants`, which stand for numbers that depend on its place in the model.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tuner.kernels.core.method import largest_work_group
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Launch, Plan, Program
from tuner.kernels.core.source import C_TYPES, Defines, arithmetic, defined, extended, own_vectors, program
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.matmul.product import native_width
from tuner.kernels.steps.code import Code, widest
from tuner.kernels.steps.model_plan import OWN_CONSTANTS, OWN_FLAG
from tuner.kernels.steps.steps import Conv, Reduction, Step
from tuner.kernels.steps.view import Index, Storage

Elements = Mapping[Storage, str]

_BUSY_ITEMS = 512  # for each compute unit of a GPU
_LEAST_TAPS = 4  # of a work-item; sharing fewer costs more than it saves


class Launches(NamedTuple):
    plan: Plan
    tensors: Mapping[str, Storage]
    values: Mapping[str, Array]

    @classmethod
    def of(cls, plan: Plan, step: Step, code: Code, **values: Array) -> "Launches":
        tensors = {"output": step.out.storage, **dict(zip(tensor_names(code), code.tensors, strict=True))}
        return cls(plan, tensors, {"epilogue": code.constants(), **values})


def tensor_names(code: Code) -> list[str]:
    return [f"tensor{number}" for number in range(len(code.tensors))]


def arguments(code: Code) -> list[str]:
    """Those that follow `epilogue`."""
    return tensor_names(code) + [OWN_FLAG, OWN_CONSTANTS] * code.guarded


def generated(target: Target, defines: Defines, file: str, code: Code) -> Program:
    return extended(program(target, {**arithmetic("float32"), **defines}, file), code.defines(), code.text)


def count_taps(reduction: Reduction) -> int:
    return math.prod(reduction.formula.shape) // reduction.result.size


def vector_width(step: Step, most: int) -> int:
    """For a step without a convolution. A reduction has vectors only where its terms come as such."""
    width = widest(most, [step.out, *step.formula.views])
    if not isinstance(step.source, Reduction):
        return width
    return 1 if _taps_near(step.source) else widest(width, step.source.formula.views, step.source.axes)


def formula_launches(step: Step, elements: Elements, target: Target) -> Launches:
    """For a step without a convolution."""
    reduction = step.source if isinstance(step.source, Reduction) else None
    width, code = vector_width(step, 1 if step.retries else min(native_width(target), 16)), Code(elements)
    vectors, taps, parts = step.out.size // width, 0, 1
    # Mali allows a kernel that needs many registers only small work-groups.
    items = min(largest_work_group(target), 64 if target.mobile else 256)
    items = 1 << items.bit_length() - 1
    if reduction:
        code.function("term", reduction.formula, width, tap_axes=reduction.axes)
        taps = count_taps(reduction)
    if target.kind == "cpu":  # every core gets a few work-groups
        while items > 1 and vectors < 4 * items * target.compute_units:
            items //= 2
    elif not step.retries:
        while parts < items and vectors * parts < _BUSY_ITEMS * target.compute_units:
            if taps < 2 * parts * _LEAST_TAPS + 2:
                break
            parts *= 2
    code.function("finish", step.formula, width, result=reduction.result if reduction else None)
    code.store("store", step.out, width)
    defines = own_vectors(target, width) | {
        "OUT_TYPE": C_TYPES[elements[step.out.storage]],
        "ITEMS": items,
        "WIDTH": width,
        "VECTORS": vectors,
        "TAPS": taps,
        "PARTS": parts,
        "TAPS_NEAR": bool(reduction and _taps_near(reduction)),
        "LARGEST": bool(reduction and reduction.operation == "max"),
    }
    launch = Launch(
        "step",
        generated(target, defines, "steps/reduce.cl", code),
        "model_step",
        ("output", "epilogue", *arguments(code)),
        ceil_div(vectors, items // parts),
        items,
        # A term costs about as much as these many multiplies and adds of a convolution.
        operations=16 * step.out.size * max(taps, 1),
    )
    return Launches.of(Plan(run=(launch,)), step, code)


def convolution_launches(step: Step, conv: Conv, plan: Plan, elements: Elements) -> Launches:
    """`plan` is the layer's own. The kernel that stores its results gets the step's formula."""
    (storing,) = {launch.program for launch in plan.run if defined(launch.program, "FINISH")}
    most = defined(storing, "WRITE_WIDTH")
    width, code = widest(most, [step.out, *step.formula.views]), Code(elements)
    channels, half_sums = conv.layer.out_channels, bool(defined(storing, "HALF_MATH"))
    needs_at = code.convolution_function(
        "finish", step.formula, width, conv.result, channels, half_sums=half_sums
    )
    code.store("store", step.out, width, guard_nan=half_sums or conv.gaps)
    as_result = step.out.index == Index.dense(step.out.shape)
    needs_at |= not as_result or elements[step.out.storage] != plan.buffer("output").element
    origin = [("__global const OUT_TYPE *", "origin")] * needs_at
    defines = {"FUSED": True, "FUSED_WIDTH": width, "FUSED_ORIGIN": needs_at, **code.defines(*origin)}
    dense = Index.dense(step.out.shape)
    like_result = {view.storage for view in step.formula.views if view.plain and view.index == dense}
    for name, tensor in zip(tensor_names(code), code.tensors, strict=True):
        if tensor in like_result:
            defines["FUSED_RESIDUAL"] = name
    fused, more = extended(storing, defines, code.text), (*arguments(code), *["output"] * needs_at)

    def changed(launch: Launch) -> Launch:
        if launch.program != storing:
            return launch
        if "epilogue" not in launch.args:
            return replace(launch, program=fused)
        after = launch.args.index("epilogue") + 1
        return replace(launch, program=fused, args=(*launch.args[:after], *more, *launch.args[after:]))

    plan = Plan(plan.buffers, tuple(map(changed, plan.prepare)), tuple(map(changed, plan.run)))
    found = Launches.of(plan, step, code, weights=conv.weights)
    return found._replace(tensors={"input": conv.input, **found.tensors})


def bare_launches(step: Step, conv: Conv, plan: Plan) -> Launches:
    """The layer's own plan, with a bias of zero, for a step that only stores the sums."""
    values = {"weights": conv.weights, "epilogue": np.zeros(plan.buffer("epilogue").shape, np.float32)}
    return Launches(plan, {"input": conv.input, "output": step.out.storage}, values)


def _taps_near(reduction: Reduction) -> bool:
    """Whether, in the largest tensor that it reads, the next term is nearer than the next result."""
    views = reduction.formula.views
    index = max(views, key=lambda view: view.storage.size).index
    return bool(index.order) and index.order[-1] >= len(index.shape) - reduction.axes
