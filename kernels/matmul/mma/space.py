"""The parameters of the matrix-unit forms, their bounds and first guesses."""

from collections.abc import Iterator, Sequence
from typing import Any

from tuner.kernels.core.method import local_memory_bound, register_bound, work_group_bound
from tuner.kernels.core.space import Bound, Parameter, Params, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.matmul.mma.shape import Shape, element_bytes, halo_taps, pixel_pieces
from tuner.kernels.matmul.parts import split_bound
from tuner.kernels.matmul.product import Product

FORMS = ("mma", "mma_halo")
_LARGE_LOCAL_BYTES = 99 << 10  # the least that any GPU with these units gives a work-group

# Warps down and across, and a warp's fragments down and across.
_TILES = (
    (2, 2, 3, 8),
    (2, 2, 4, 4),
    (4, 1, 4, 4),
    (4, 1, 2, 4),
    (2, 2, 2, 4),
    (4, 1, 2, 3),
    (4, 1, 4, 2),
    (4, 1, 2, 2),
    (4, 1, 4, 1),
    (2, 1, 2, 4),
    (1, 1, 2, 4),
    (2, 1, 2, 2),
    (1, 1, 2, 2),
    (1, 1, 1, 2),
)


def forms(product: Product, target: Target) -> tuple[str, ...]:
    return FORMS[: 1 + (product.taps > 1)] if "mma" in target.features else ()


def parameters(product: Product, target: Target) -> Iterator[Parameter]:
    pieces, (_, down, across) = pixel_pieces(product), halo_taps(product)
    frags_m, frags_n, depth = ceil_div(product.rows, 16), ceil_div(product.columns, 8), pieces * product.taps
    values = {
        "warps_m": covering((1, 2, 4, 8), frags_m),
        "warps_n": covering((1, 2, 4), frags_n),
        "warps_k": covering((1, 2, 4, 8), depth // 2),
        "frags_m": covering((1, 2, 3, 4, 6, 8), frags_m),
        "frags_n": covering((1, 2, 3, 4, 6, 8) if frags_n % 3 == 0 else (1, 2, 4, 8), frags_n),
        "parts": covering((1, 2, 3, 4, 6, 8), depth // 16),
        "stages": (2, 3, 4, 6),
        "staged": (0, 1),
    }
    if product.lhs.channel_width(16 // element_bytes(product)) * element_bytes(product) == 16:
        values["cached"] = (0, 1)
    if element_bytes(product) == 4:
        values["tf32"] = (0, 1)
    yield from (Parameter(name, allowed, "gemm", FORMS) for name, allowed in values.items())
    yield Parameter("rounds", covering((1, 2, 4, 8), ceil_div(depth, 2)), "gemm", FORMS[:1])
    if product.taps > 1:
        halo = {
            "chunk": covering((1, 2, 4, 8, 16, 32, min(pieces, 32)), pieces),
            "step_taps": tuple(sorted({1, across, down * across})),
            "strip": _strips(product),
        }
        yield from (Parameter(name, allowed, "gemm", FORMS[1:]) for name, allowed in halo.items())


def bounds(product: Product, params: Params, target: Target) -> Iterator[Bound]:
    shape, items = Shape.of(product, params), 32 * params["warps_m"] * params["warps_n"] * params["warps_k"]
    frags_m, frags_n = params["frags_m"], params["frags_n"]
    yield work_group_bound(items, target)
    yield Bound("bytes of local memory", shape.local_bytes, _local_bytes(target))
    yield Bound("fragments of a warp", frags_m * frags_n, 32)
    yield register_bound(items, 4 * frags_m * frags_n + 6 * frags_m + 3 * frags_n + 8)
    yield Bound("unrolled products", frags_m * frags_n * shape.step_pieces // (2 * params["warps_k"]), 400)
    yield Bound("rows of a tile", shape.block_m, 2 * product.rows + 14)
    yield Bound("columns of a tile", shape.block_n, 2 * product.columns + 6)
    yield Bound("pieces of a step", shape.step_pieces, 2 * shape.step_taps * shape.chunk_pieces)
    yield Bound("pieces of a chunk", shape.chunk_pieces, 2 * shape.depth_pieces(product))
    before_last = (params["parts"] - 1) * shape.chunks * shape.chunk_pieces
    yield Bound("depth before the last part", before_last, shape.depth_pieces(product) - 1)
    yield split_bound(shape.tiles(product), params["parts"], target)
    # These leave one configuration for each plan.
    yield Bound("stages", params["stages"], max(2, shape.steps + (shape.steps == 5)))
    yield Bound("staging that the warps need anyway", params["staged"] * params["warps_k"], 1)
    if not shape.halo:
        yield Bound(
            "pieces that a work-item loads in a step", shape.block_m * shape.chunk_pieces // items, 16
        )


def hints(product: Product, target: Target) -> list[Params]:
    """The tiles that a rough count of cycles favours, with the reduction shared until the device is full."""
    ranked = []
    tiles = [
        tile for tile in _TILES if 8 * tile[1] * tile[3] < 2 * product.columns or tile[3] == 1 or tile[0] == 1
    ]
    for form in forms(product, target):
        costed = sorted((_hint(product, form, tile, target) for tile in tiles), key=lambda entry: entry[0])
        ranked += costed[:4]
    return [hint for _, hint in sorted(ranked, key=lambda entry: entry[0])]


def _hint(product: Product, form: str, tile: Sequence[int], target: Target) -> tuple[float, Params]:
    hint: dict[str, Any] = dict(zip(("warps_m", "warps_n", "frags_m", "frags_n"), tile, strict=True))
    units, pieces, (_, down, across) = target.compute_units, pixel_pieces(product), halo_taps(product)
    warps_m, warps_n, frags_m, frags_n = tile
    warps, frags = warps_m * warps_n, frags_m * frags_n
    block_m, block_n = 16 * warps_m * frags_m, 8 * warps_n * frags_n
    count = product.groups * ceil_div(product.rows, block_m) * ceil_div(product.columns, block_n)
    depth, slices, parts = pieces * product.taps, 1, 1
    while warps * slices < (8 if count <= units else 4) and depth >= 16 * slices and frags <= 16:
        slices *= 2
    while 2 * count * parts <= units and depth >= 128 * parts and parts < 8:
        parts *= 2
    hint |= {"form": form, "warps_k": slices, "parts": parts, "stages": 3, "staged": 0, "tf32": 0}
    hint["cached"] = int(form == "mma" and slices > 1)
    hint["rounds"] = 1 if depth <= 2 else 2 if frags > 16 or slices > 2 or depth <= 4 else 4
    if form == "mma_halo":
        chunk = min(pieces, max(2 * slices, 4 if block_m + block_n > 128 else 8))
        step_taps = next(n for n in (down * across, across, 1) if n == 1 or n * chunk * block_n <= 1536)
        strip = min(_strips(product), key=lambda strip: _strip_cost(product, strip, block_m))
        hint |= {"chunk": chunk, "step_taps": step_taps, "strip": strip, "stages": 2 if step_taps > 1 else 3}
    return _cycles(product, hint, target), hint


def _cycles(product: Product, params: Params, target: Target) -> float:
    """The cycles of the busiest compute unit, with weights fitted to times on an H100."""
    shape, frags_m, frags_n = Shape.of(product, params), params["frags_m"], params["frags_n"]
    warps, parts = params["warps_m"] * params["warps_n"] * params["warps_k"], params["parts"]
    rounds = shape.steps * shape.step_pieces / 2 * params["warps_m"] * params["warps_n"]
    copied = shape.chunks * shape.lhs_bytes + shape.steps * shape.step_pieces * 16 * shape.block_n
    busy = rounds * frags_m * frags_n * (2.5 if element_bytes(product) == 4 else 0.5)
    busy += 0.6 * rounds * (4 * frags_m + 2 * frags_n) + copied / 110
    busy += 0.15 * shape.block_m * shape.block_n * (params["warps_k"] + parts - 1)
    groups = ceil_div(shape.tiles(product) * parts, target.compute_units)
    registers = 4 * frags_m * frags_n + 8 * frags_m + 4 * frags_n + 32
    resident = max(1, min(groups, 2 * _LARGE_LOCAL_BYTES // shape.local_bytes, 2048 // (warps * registers)))
    waits = ceil_div(groups, resident) * (400 + 280 * shape.steps / shape.ahead) + 1800 * (parts > 1)
    cycles = groups * busy * (1 + 2 / (resident * warps)) + waits
    return float(cycles * max(1.0, shape.local_bytes / _local_bytes(target)))


def _strips(product: Product) -> tuple[int, ...]:
    width = product.out.size.x
    shares = {share for share in (ceil_div(width, count) for count in (1, 2, 4)) if 8 < share <= 72}
    return tuple(sorted({min(width, strip) for strip in (8, 16, 32)} | shares))


def _strip_cost(product: Product, strip: int, block_m: int) -> float:
    """Narrow and flat halos load more, and a last strip that hangs over computes more."""
    width, (_, down, across) = product.out.size.x, halo_taps(product)
    halo = (1 + (across - 1) / strip) * (1 + (down - (block_m % strip == 0)) * strip / block_m)
    return ceil_div(width, strip) * strip * (1 + halo / 8)


def _local_bytes(target: Target) -> int:
    return _LARGE_LOCAL_BYTES if "large_local" in target.features else local_memory_bound(0, target).limit
