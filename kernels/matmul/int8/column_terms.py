"""What the forms that multiply 8-bit values as they are stored have in common."""

from dataclasses import replace

from tuner.kernels.core.method import largest_work_group
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import C_TYPES, arithmetic, program
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.matmul.product import Product

DOTS = ("dot_nvidia", "dot_khr", "dot_arm")  # the features, in the order of DOT in dot.cl


def dot_defines(target: Target, element: str) -> dict[str, int | str]:
    """For dot.cl; none unless `element` has 8 bits and the device an instruction for them."""
    found = [number for number, feature in enumerate(DOTS, 1) if feature in target.features]
    return {"DOT": found[0], "SIGNED": element == "int8"} if found and element.endswith("int8") else {}


def with_column_terms(packing: Plan, product: Product, pitch: int, target: Target) -> Plan:
    """`packing` with an int for each of a group's `pitch` columns at the end of its buffer."""
    (packed,), weights, items = packing.buffers, product.weights, min(64, largest_work_group(target))
    defines = arithmetic(weights.element) | {"ITEMS": items, "IN_TYPE": C_TYPES[weights.element]}
    code, count = program(target, defines, "matmul/int8/column_terms.cl"), product.groups * pitch
    sizes = (packed.size_bytes // 4, product.groups, pitch, weights.columns, weights.taps * weights.channels)
    args = ("packed", weights.buffer, "epilogue", *sizes)
    launch = Launch("pack", code, "column_terms", args, ceil_div(count, items), items)
    return Plan((replace(packed, shape=(packed.size_bytes + 4 * count,)),), (*packing.prepare, launch))
