"""What the forms that multiply 8-bit values as they are stored have in common."""

from dataclasses import replace

from tuner.kernels.core.method import untuned_launch
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.source import C_TYPES, arithmetic
from tuner.kernels.core.target import Target
from tuner.kernels.matmul.product import Product

DOTS = ("dot_nvidia", "dot_khr", "dot_arm")  # the features, in the order of DOT in dot.cl


def dot_defines(target: Target, element: str) -> dict[str, int | str]:
    """Returns those of dot.cl, if `element` has 8 bits and the device an instruction for them."""
    found = [number for number, feature in enumerate(DOTS, 1) if feature in target.features]
    return {"DOT": found[0], "SIGNED": element == "int8"} if found and element.endswith("int8") else {}


def with_column_terms(
    packing: Plan,
    product: Product,
    pitch: int,
    target: Target,
    file: str = "int8/column_terms",
    ints: int = 1,
    *,
    shifted: bool = False,
) -> Plan:
    """`packing` with `ints` for each of a group's `pitch` columns at its buffer's end, made by `file`."""
    (packed,), weights, count = packing.buffers, product.weights, product.groups * pitch
    defines = arithmetic(weights.element) | {"IN_TYPE": C_TYPES[weights.element], "SHIFTED": shifted}
    first, depth = packed.size_bytes // 4, weights.taps * weights.channels
    args = ("packed", weights.buffer, "epilogue", first, product.groups, pitch, weights.columns, depth)
    launch = untuned_launch("pack", file.partition("/")[2], args, count, target, defines, f"matmul/{file}.cl")
    return Plan((replace(packed, shape=(packed.size_bytes + 4 * ints * count,)),), (*packing.prepare, launch))
