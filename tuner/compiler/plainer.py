"""What takes the place of a step that a driver gets wrong."""

from dataclasses import replace

from tuner.compiler.graph.convolutions import as_reduction
from tuner.kernels.steps.steps import Apply, Conv, Formula, Step
from tuner.kernels.steps.view import View

DIRECT_RETRY = 2  # at which a bare convolution gives up the table's choice for the direct method


def plainer(step: Step) -> list[Step]:
    """The same work in the next plainer form. It is empty if there is none.

    A pair comes apart first, and then a formula leaves the kernel that it was fused into. A bare convolution
    is tried in float32 with the table's choice, with the direct method, and as a plain sum. Any other step
    gives up its vectors, and at last runs one operation at a time.
    """
    source = step.source
    if step.before:
        return [step.before, replace(step, before=None)]
    if source and not step.retries:
        (result,) = step.formula.reading(source.result)
        sums = View.new(result.shape)
        formula = step.formula.substituted(result.shape, {result: Formula.of(sums)})
        if isinstance(source, Conv) and source.gaps:  # a bare convolution has no guard
            source = as_reduction(source)
        bare = Step(step.name, sums, Formula.of(result), source, wide=True, retries=1)
        return [bare, Step(step.name, step.out, formula, wide=step.wide)]
    if isinstance(source, Conv):
        if step.retries < DIRECT_RETRY:
            return [replace(step, retries=DIRECT_RETRY)]
        return [replace(step, source=as_reduction(source))]
    return _one_at_a_time(step) if step.retries else [replace(step, retries=1)]


def _one_at_a_time(step: Step) -> list[Step]:
    shape, terms, steps = step.formula.shape, list(step.formula.terms), []
    for number, term in enumerate(terms):
        if isinstance(term, Apply):
            operands = [terms[operand] for operand in term.operands]
            formula = Formula(shape, (*operands, Apply(term.operation, tuple(range(len(operands))))))
            terms[number] = out = View.new(shape) if number < len(terms) - 1 else step.out
            steps.append(replace(step, out=out, formula=formula))
    return steps if len(steps) > 1 else []
