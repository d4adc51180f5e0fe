"""The form `matrix`: products of halves or bytes by any of the matrix instructions in instructions.py."""

from collections.abc import Iterator

from tuner.kernels.core.method import work_group_bound
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import compiled_in
from tuner.kernels.core.space import Bound, Parameter, Params, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.matmul.feature import BYTES, HALVES, Feature
from tuner.kernels.matmul.int8.column_terms import with_column_terms
from tuner.kernels.matmul.matrix.instructions import INSTRUCTIONS, Instruction, instructions
from tuner.kernels.matmul.product import Product
from tuner.kernels.weights.pack import Axis, PackedAxis, pack

FORMS = ("matrix",)
_PROBED = {"form": "matrix", "frags_m": 2, "frags_n": 1, "subgroups_m": 1, "subgroups_n": 2, "rounds": 1}
FEATURES = {
    name: Feature(one.is_claimed, HALVES if one.value_bytes == 2 else BYTES, _PROBED)
    for name, one in INSTRUCTIONS.items()
}
_LOAD_TYPES = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}
# A sub-group's tiles along the pixels and along the filters, largest first.
_TILES = ((2, 8), (4, 4), (2, 4), (1, 8), (4, 2), (2, 2), (1, 4), (4, 1), (1, 2), (2, 1), (1, 1))


def forms(product: Product, target: Target) -> tuple[str, ...]:
    return FORMS if product.element_bytes in instructions(target) else ()


def parameters(product: Product, target: Target) -> Iterator[Parameter]:
    one = instructions(target)[product.element_bytes]
    frags_m, frags_n = ceil_div(product.rows, one.columns), ceil_div(product.columns, one.rows)
    values = {
        "frags_m": covering((1, 2, 3, 4, 6, 8), frags_m),
        "frags_n": covering((1, 2, 3, 4, 6, 8), frags_n),
        "subgroups_m": covering((1, 2, 4, 8), frags_m),
        "subgroups_n": covering((1, 2, 4, 8), frags_n),
        "rounds": covering((1, 2, 4), ceil_div(product.depth, one.depth)),
    }
    return (Parameter(name, allowed, "gemm", FORMS) for name, allowed in values.items())


def hints(product: Product, target: Target) -> list[Params]:
    """Ranks the tiles by what the busiest compute unit loads and multiplies."""
    one, ranked = instructions(target)[product.element_bytes], []
    side_by_side = target.compute_units * (2 if one.block_read else 4)  # Intel's compute units are small
    for frags_m, frags_n in _TILES:
        count = product.tiles(frags_m * one.columns, frags_n * one.rows)
        work = frags_m * frags_n + 2 * frags_m + frags_n * one.rows / one.columns
        across = min(2, ceil_div(product.columns, frags_n * one.rows))
        hint = {"form": "matrix", "frags_m": frags_m, "frags_n": frags_n, "subgroups_n": across}
        hint |= {"subgroups_m": 4 // across, "rounds": max(1, 4 // one.words)}  # for loads of 16 bytes
        if _registers(product, hint, one) <= one.registers:
            ranked.append((max(count, side_by_side) * work, hint))
    return [hint for _, hint in sorted(ranked, key=lambda entry: entry[0])[:3]] or [{"form": "matrix"}]


def bounds(product: Product, params: Params, target: Target) -> Iterator[Bound]:
    if not (one := instructions(target).get(product.element_bytes)):  # as with Winograd's tiles of floats
        yield Bound("bytes of a value", product.element_bytes, 2)
        return
    yield work_group_bound(one.lanes * params["subgroups_m"] * params["subgroups_n"], target)
    yield Bound("registers of a work-item", _registers(product, params, one), one.registers)
    down = ceil_div(product.rows, params["frags_m"] * one.columns)
    across = ceil_div(product.columns, params["frags_n"] * one.rows)
    yield Bound("sub-groups down", params["subgroups_m"], 2 * down - 1)
    yield Bound("sub-groups across", params["subgroups_n"], 2 * across - 1)


def plan(product: Product, params: Params, target: Target) -> Plan:
    one, element = instructions(target)[product.element_bytes], product.lhs.buffer.element
    down, across = params["subgroups_m"], params["subgroups_n"]
    items, width = one.lanes * down * across, _load_width(product, params, one)
    defines = product.defines(params) | one.defines() | compiled_in(params, "frags_m", "frags_n", "rounds")
    defines |= {"ITEMS": items, "GROUPS_M": down, "GROUPS_N": across, "SHIFTED": element == "uint8"}
    defines |= {"LOAD_WIDTH": width, "LOAD_TYPE": _LOAD_TYPES[width * one.value_bytes]}
    defines |= {"WRITE_WIDTH": product.out.channel_width(one.sums)}
    code = product.program(target, defines, "matrix/instruction", "matrix/matrix")
    digits = [*product.panels(one.rows), *_tile_layout(product, params["rounds"], one)]
    packing = pack(product.weights, digits, product.weights.channels, element, target)
    if one.value_bytes == 1:
        pitch = digits[1].size * one.rows
        packing = with_column_terms(packing, product, pitch, target, shifted=element == "uint8")
    count = product.tiles(down * params["frags_m"] * one.columns, across * params["frags_n"] * one.rows)
    args = (product.out.buffer.name, product.lhs.buffer.name, "packed", *product.epilogue.arguments)
    launch = Launch("gemm", code, "gemm_matrix", args, count, items, product.operations, unit=one.unit)
    return packing + Plan(run=(launch,))


def _tile_layout(product: Product, rounds: int, one: Instruction) -> list[PackedAxis]:
    """Orders the filters of one tile as the lanes read them, and so that a lane's sums are neighbours."""
    steps = ceil_div(product.depth, rounds * one.depth)
    filters = [PackedAxis(Axis.COLUMN, one.rows)]
    if one.interleaved:
        filters = [PackedAxis(Axis.COLUMN, one.sums), PackedAxis(Axis.COLUMN, one.rows // one.sums, one.sums)]
    if one.block_read:
        return [PackedAxis(Axis.ROW, steps * rounds, one.depth), *filters, PackedAxis(Axis.ROW, one.depth)]
    share = rounds * one.depth // one.shares
    return [PackedAxis(Axis.ROW, steps * one.shares, share), *filters, PackedAxis(Axis.ROW, share)]


def _load_width(product: Product, params: Params, one: Instruction) -> int:
    return product.lhs.channel_width(min(16, 4 * one.words * params["rounds"]) // one.value_bytes)


def _registers(product: Product, params: Params, one: Instruction) -> int:
    """Estimates a lane's words. By the compilers' reports, few configurations within it spill."""
    frags_m, frags_n, words = params["frags_m"], params["frags_n"], one.words * params["rounds"]
    loads = 4 * words // one.value_bytes // _load_width(product, params, one)
    sums = frags_m * (frags_n + (one.value_bytes == 1)) * one.sums
    return int(sums + frags_m * (words + 3 + loads) + 2 * one.words + 16)
