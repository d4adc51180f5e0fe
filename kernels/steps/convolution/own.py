"""A step whose convolution is a user's method. No formula can be fused into that, so a launch follows."""

from dataclasses import replace

from tuner.kernels.core.plan import Plan
from tuner.kernels.steps.formula import Apply, Formula
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.reduction.launch import reduce_launches, reduce_space
from tuner.kernels.steps.step import Launches, Lowering, Step
from tuner.kernels.steps.view import Index, Storage, View

PLAIN = "plain epilogue"  # the buffer that a layer's own launches read, which has no bias


def then_formula(step: Step, plan: Plan, result: Storage, lowering: Lowering, *, guard_nan: bool) -> Launches:
    """`plan` is the bare layer's. A sum that overflows a half becomes NaN, which a guard then finds."""
    (wanted,), element = step.formula.reading(result), plan.buffer("output").element
    sums, halves = View.new(wanted.shape), element == "float16"
    terms = (sums, 0.0, Apply("mul", (0, 1)), Apply("add", (0, 2))) if halves else (sums,)
    formula = step.formula.substituted(wanted.shape, {wanted: Formula(wanted.shape, terms)})
    rest, target = Step(step.name, step.out, formula, ELEMENTWISE), lowering.target
    lowering = Lowering(target, {**lowering.elements, sums.storage: element})
    after = reduce_launches(
        rest, lowering, reduce_space(rest, target).starts[0], guard_nan=guard_nan or halves
    )
    (name,) = (name for name, storage in after.tensors.items() if storage is sums.storage)
    buffers = {
        "output": replace(plan.buffer("output"), name=name, role="workspace"),
        "epilogue": replace(plan.buffer("epilogue"), name=PLAIN),
    }
    tensors = {other: storage for other, storage in after.tensors.items() if other != name}
    return Launches(plan.with_buffers(buffers) + after.plan, tensors, after.values)


def after_copy(sliced: View, plan: Plan, lowering: Lowering) -> Plan:
    """Puts a copy of the slice ahead of a bare layer's `plan`, whose input must be dense."""
    given = plan.buffer("input")
    dense = replace(given, name="dense input", role="workspace")
    out = View(Storage(sliced.size, dense.name), Index.dense(sliced.shape))  # with a name, it needs no guard
    copy, target = Step("", out, Formula.of(sliced), ELEMENTWISE), lowering.target
    lowering = Lowering(target, {**lowering.elements, out.storage: dense.element})
    (launch,) = reduce_launches(copy, lowering, reduce_space(copy, target).starts[0]).plan.run
    launch = replace(launch, args=(dense.name, "epilogue", "input"))
    whole = replace(given, shape=(sliced.storage.size,))
    return Plan((whole,), run=(launch,)) + plan.with_buffers({"input": dense})
