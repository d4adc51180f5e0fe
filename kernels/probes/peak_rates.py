"""The most that a device can do, and from that the least time that a plan can take.

Peak rates are a mapping: `launch_us`, `memory_gb_s`, and 1e9 operations a second for each `Launch.unit`.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.method import largest_work_group
from tuner.kernels.core.plan import Buffer, Launch, Plan
from tuner.kernels.core.source import arithmetic, own_vectors, program
from tuner.kernels.core.target import Target
from tuner.kernels.matmul.int8.column_terms import dot_defines
from tuner.kernels.matmul.matrix.instructions import instructions
from tuner.kernels.matmul.product import native_width
from tuner.kernels.matmul.wgmma.instructions import BINARY_EDITS, instruction_defines

PeakRates = Mapping[str, float]

BEATEN = 1.1  # a lower bound this far above a measured time shows that a peak rate is too low

_CHAINS, _DEPTH, _PIECES = 12, 4, 4
# For each matrix unit: the type of its operands, its instructions, and the depth of their product.
_MATRIX = {
    "mma_f16": ("float32", ("mma_half",), 16),
    "mma_tf32": ("float32", ("mma_float",), 8),
    "mma_f32": ("float32", ("mma_bfloat", "mma_float"), 8),
    "mma_int8": ("int8", ("mma_char",), 32),
}


class LowerBound(NamedTuple):
    time_us: float
    bound: str  # arithmetic, memory or launches


def lower_bound(peak_rates: PeakRates, layer: Layer, plan: Plan) -> LowerBound:
    """It follows from the plan's operations and traffic. Data that stays in a cache can beat it."""
    writes = Counter(launch.args[0] for launch in plan.run if not launch.first_group)
    read = min(1, layer.kernel[0] / layer.stride[0]) * min(1, layer.kernel[1] / layer.stride[1])
    passes = {"input": read, "output": 1, "prepared": 1}
    moved = sum(
        b.size_bytes * (2 * writes[b.name] if b.role == "workspace" else passes.get(b.role, 0))
        for b in plan.buffers
    )
    computing_ns = sum(one.operations / peak_rates.get(one.unit, peak_rates["f32"]) for one in plan.run)
    return max(
        LowerBound(computing_ns / 1e3, "arithmetic"),
        LowerBound(moved / peak_rates["memory_gb_s"] / 1e3, "memory"),
        LowerBound(len(plan.run) * peak_rates["launch_us"], "launches"),
    )


def describe(peak_rates: PeakRates) -> str:
    rates = ", ".join(
        f"{unit} {rate:,.0f}" for unit, rate in peak_rates.items() if unit not in ("launch_us", "memory_gb_s")
    )
    memory, launch = peak_rates["memory_gb_s"], peak_rates["launch_us"]
    return f"{rates} GFLOP/s; memory {memory:,.0f} GB/s; a launch {launch:.1f} us"


def highest_rate(target: Target, dtype: str) -> float:
    """Operations a second that no device of this family and size reaches, at any clock rate made."""
    hertz = 6e9 if target.kind == "cpu" else 3.2e9
    on_units = "mma" in target.features or instructions(target)
    lanes = target.float_lanes * (1 if dtype == "f32" else 4) * (8 if on_units else 1)
    return 2 * lanes * target.compute_units * hertz


def units(target: Target) -> list[str]:
    """Lists what the plans for this device may compute with."""
    optional = ["f16"] * target.half_math + ["dot_int8"] * bool(dot_defines(target, "int8"))
    optional += [one.unit for one in instructions(target).values()]
    return ["f32", "int32", *optional, *(_MATRIX if "mma" in target.features else ())]


def arithmetic_plan(unit: str, rounds: int, target: Target) -> Plan:
    if unit in _MATRIX and "wgmma" in target.features:
        return _warpgroup_plan(unit, rounds, target)
    cpu = target.kind == "cpu"
    width, items = native_width(target), 1 if cpu else min(128, largest_work_group(target))
    files, step, operations = ["probes/peak_rates.cl"], "sums = sums * factor + term", 2 * width
    if unit in _MATRIX:
        element, names, depth = _MATRIX[unit]
        calls = (f"{name}((ACC *)&sums, (uint4)(word), (uint2)(word))" for name in names)
        defines, step, operations = arithmetic(element), ", ".join(calls), 2 * 16 * 8 * depth // 32
        files.insert(0, "matmul/mma/ptx.cl")
    elif one := next((one for one in instructions(target).values() if one.unit == unit), None):
        defines = arithmetic("float16" if one.value_bytes == 2 else "int8") | one.defines()
        step = "sums = MULTIPLY((Filters)((FILTER_PART)word), (Pixels)(word), sums)"
        width, operations, items = one.sums, 2 * one.sums * one.depth, max(items, one.lanes)
        files.insert(0, "matmul/matrix/instruction.cl")
    elif unit == "dot_int8":
        defines = arithmetic("int8") | dot_defines(target, "int8")
        step, width, operations = "sums = dot_bytes(word, sums, sums)", 1, 8
        files.insert(0, "matmul/int8/dot.cl")
    elif unit == "int32":  # a compiler would merge linear steps
        defines, step = arithmetic("int32"), "sums = sums * sums + term"
    else:
        defines = arithmetic("float32", half_math=unit == "f16")
    defines |= {"ITEMS": items, "WIDTH": width, "CHAINS": _CHAINS, "DEPTH": _DEPTH, "STEP(sums)": step}
    defines |= own_vectors(target, width)
    groups = 16 * target.compute_units
    total = groups * items * rounds * _CHAINS * _DEPTH * operations
    launch = Launch(
        unit, program(target, defines, *files), "multiply_add", ("sums", rounds), groups, items, total
    )
    return Plan((Buffer("sums", "workspace", (groups * items, width), "float32"),), run=(launch,))


def _warpgroup_plan(unit: str, rounds: int, target: Target) -> Plan:
    (element, names, depth), items, groups = _MATRIX[unit], 256, 4 * target.compute_units
    calls = (f"wg{name}(sums, left, (__local uchar *)words, 0, true)" for name in names)
    defines = arithmetic(element) | instruction_defines(frags_n=32)
    defines |= {"ITEMS": items, "DEPTH": 16, "STEP(sums)": ", ".join(calls)}
    files = ("matmul/mma/ptx.cl", "matmul/wgmma/hopper.cl", "probes/peak_warpgroups.cl")
    code = replace(program(target, defines, *files), binary_edits=BINARY_EDITS)
    total = groups * items // 128 * rounds * 16 * 2 * 64 * 256 * depth
    launch = Launch(unit, code, "multiply_add", ("sums", rounds), groups, items, total)
    return Plan((Buffer("sums", "workspace", (groups * items,), "float32"),), run=(launch,))


def copy_plan(size_bytes: int, target: Target) -> Plan:
    """It copies about that size, and has at least one work-group."""
    items = min(128, largest_work_group(target))
    groups = max(1, size_bytes // (16 * _PIECES * items))
    code = program(
        target,
        arithmetic("float32") | {"ITEMS": items, "PIECES": _PIECES, "COPYING": True},
        "probes/peak_rates.cl",
    )
    buffers = tuple(
        Buffer(name, "workspace", (groups, _PIECES, items, 4), "float32") for name in ("to", "from")
    )
    return Plan(buffers, run=(Launch("copy", code, "copy_memory", ("to", "from"), groups, items),))
