"""A formula's operation as OpenCL C, in a cheaper form than its own where its neighbours allow one."""

from collections.abc import Sequence

from tuner.kernels.steps.formula import Apply, Formula
from tuner.kernels.steps.operations import OPERATIONS

# These two round as `quantise` does in operations.py. The first keeps the result as a float.
_QUANTISED_FLOAT = "clamp({0} + 12582912.0f, 12582784.0f - {1}, 12583039.0f - {1}) + ({1} - 12582912.0f)"
_QUANTISED_NUMBER = "saturated_{T}({0} + 12582912.0f + ({1} - 12582912.0f))"  # a NaN would give another byte
_SCALING = {"to_float", "add", "sub", "mul", "max", "min", "quantise"}


def applied(formula: Formula, term: Apply, width: int, **types: str) -> str:
    """`types` are those that an operation's text may name. The functions for NVIDIA are in nvidia.cl."""

    def written(text: str, operands: Sequence[int]) -> str:
        return text.format(*(f"term{operand}" for operand in operands), **types)

    operands = [formula.terms[number] for number in term.operands]
    made_by = {one.operation: one for one in operands if isinstance(one, Apply)}
    if term.operation == "to_float" and "quantise" in made_by:
        return written(_QUANTISED_FLOAT, made_by["quantise"].operands)
    value = written(OPERATIONS[term.operation].text(formula.types[term.operands[-1]]), term.operands)
    if term.operation == "quantise" and width in (4, 8) and _gives_no_nan(formula):
        quicker = written(_QUANTISED_NUMBER, term.operands)
    elif term.operation == "add" and "erf" in made_by and 1.0 in operands:  # as in GELU
        lanes = (f"erf_plus_one({{0}}{f'.s{lane:x}' * (width > 1)})" for lane in range(width))
        quicker = written(f"({{T}})({', '.join(lanes)})", made_by["erf"].operands)
    else:
        return value
    return f"\n#if NVIDIA && ACQUIRING\n{quicker}\n#else\n{value}\n#endif\n"


def _gives_no_nan(formula: Formula) -> bool:
    whole = all(view.type != "float" or view.storage.values is not None for view in formula.views)
    return whole and _SCALING.issuperset(formula.operations)
