"""The parameters of the matrix-unit forms, their bounds and first guesses."""

from collections.abc import Iterator, Sequence
from typing import Any

from tuner.kernels.core.method import local_memory_bound, register_bound, work_group_bound
from tuner.kernels.core.space import Bound, Parameter, Params, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.matmul.mma.shape import TileShape, halo_taps, narrow_frags, pixel_pieces, window_overhang
from tuner.kernels.matmul.parts import split_bound
from tuner.kernels.matmul.product import Product

FORMS = ("mma", "mma_halo", "mma_narrow")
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
    return suited(product, FORMS) if "mma" in target.features else ()


def suited(product: Product, family: tuple[str, ...]) -> tuple[str, ...]:
    """Keeps those of a family's three forms that the product has a use for."""
    narrow = 0 < window_overhang(product) < 48 and product.window["STEP_X"] == 1
    narrow &= product.columns <= 32 and narrow_frags(product) <= 24 and pixel_pieces(product) > 1
    return family[: 1 + (product.taps > 1) + narrow]


def parameters(product: Product, target: Target) -> Iterator[Parameter]:
    frags_m, frags_n = ceil_div(product.rows, 16), ceil_div(product.columns, 8)
    yield Parameter("warps_m", covering((1, 2, 4, 8), frags_m), "gemm", FORMS)
    yield Parameter("stages", (2, 3, 4, 6), "gemm", FORMS)
    values = {
        "warps_n": covering((1, 2, 4), frags_n),
        "warps_k": covering((1, 2, 4, 8), pixel_pieces(product) * product.taps // 2),
        "frags_m": covering((1, 2, 3, 4, 6, 8), frags_m),
        "frags_n": covering((1, 2, 3, 4, 6, 8) if frags_n % 3 == 0 else (1, 2, 4, 8), frags_n),
        "staged": (0, 1),
    }
    yield from (Parameter(name, allowed, "gemm", FORMS[:2]) for name, allowed in values.items())
    yield from shared_parameters(product, FORMS)


def shared_parameters(product: Product, family: tuple[str, ...]) -> Iterator[Parameter]:
    """Yields the parameters of tile.cl and gather.cl, for a family's three forms."""
    pieces, (_, down, across) = pixel_pieces(product), halo_taps(product)
    plain, halo, narrow = ((form,) for form in family)
    depth = pieces * product.taps
    yield Parameter("parts", covering((1, 2, 3, 4, 6, 8), depth // 16), "gemm", family)
    if product.lhs.channel_width(16 // product.element_bytes) * product.element_bytes == 16:
        yield Parameter("cached", (0, 1), "gemm", family)
    if product.element_bytes == 4:
        yield Parameter("tf32", (0, 1), "gemm", family)
    yield Parameter("rounds", covering((1, 2, 4, 8), ceil_div(depth, 2)), "gemm", plain)
    yield Parameter("chunk", chunks(product), "gemm", halo + narrow)
    yield Parameter("step_taps", tuple(sorted({1, across, down * across})), "gemm", halo)
    yield Parameter("strip", strips(product), "gemm", halo)
    yield Parameter("step_taps", narrow_steps(product), "gemm", narrow)
    yield Parameter("frags_m", (1, 2, 3, 4, 6), "gemm", narrow)


def bounds(product: Product, params: Params, target: Target) -> Iterator[Bound]:
    shape = TileShape.of(product, params)
    frags_m, frags_n = shape.frags_m, shape.frags_n
    yield work_group_bound(shape.items, target)
    yield Bound("bytes of local memory", shape.local_bytes, most_local_bytes(target))
    yield Bound("fragments of a warp", frags_m * frags_n, 32)
    yield register_bound(shape.items, 4 * frags_m * frags_n + 6 * frags_m + 3 * frags_n + 8)
    yield Bound("unrolled products", frags_m * frags_n * shape.step_pieces // (2 * shape.warps_k), 400)
    yield from shared_bounds(product, params, shape, target)
    # These leave one configuration for each plan.
    yield Bound("stages", params["stages"], max(2, shape.steps + (shape.steps == 5)))
    yield Bound("staging that the warps need anyway", params.get("staged", 0) * shape.warps_k, 1)


def shared_bounds(product: Product, params: Params, shape: TileShape, target: Target) -> Iterator[Bound]:
    if shape.narrow:
        yield Bound("columns of a window", window_overhang(product) + 1, shape.strip)
    else:
        yield Bound("rows of a tile", shape.block_m, 2 * product.rows + (62 if shape.warpgroups else 14))
        yield Bound("columns of a tile", shape.block_n, 2 * product.columns + 6)
    yield Bound("pieces of a step", shape.step_pieces, 2 * shape.step_taps * shape.chunk_pieces)
    yield Bound("pieces of a chunk", shape.chunk_pieces, 2 * shape.depth_pieces(product))
    before_last = (params["parts"] - 1) * shape.chunks * shape.chunk_pieces
    yield Bound("depth before the last part", before_last, shape.depth_pieces(product) - 1)
    yield split_bound(shape.tiles(product), params["parts"], target)
    if not shape.halo:
        loads = shape.block_m * shape.chunk_pieces // shape.loaders
        yield Bound(
            "pieces that a work-item loads in a step",
            loads,
            32 if shape.warpgroups and product.is_matrix else 16,
        )


def hints(product: Product, target: Target) -> list[Params]:
    """Yields the tiles that a count of cycles favours, with the reduction shared to fill the device."""
    ranked = []
    tiles = [
        tile for tile in _TILES if 8 * tile[1] * tile[3] < 2 * product.columns or tile[3] == 1 or tile[0] == 1
    ]
    offered = forms(product, target)
    if "mma_narrow" in offered:
        ranked += [_narrow_hint(product, frags_m, target) for frags_m in (2, 4)]
    for form in offered[:2]:
        costed = sorted((_hint(product, form, tile, target) for tile in tiles), key=lambda entry: entry[0])
        ranked += costed[:4]
    return [hint for _, hint in sorted(ranked, key=lambda entry: entry[0])]


def _hint(product: Product, form: str, tile: Sequence[int], target: Target) -> tuple[float, Params]:
    hint: dict[str, Any] = dict(zip(("warps_m", "warps_n", "frags_m", "frags_n"), tile, strict=True))
    units, pieces, (_, down, across) = target.compute_units, pixel_pieces(product), halo_taps(product)
    warps_m, warps_n, frags_m, frags_n = tile
    warps, frags = warps_m * warps_n, frags_m * frags_n
    block_m, block_n = 16 * warps_m * frags_m, 8 * warps_n * frags_n
    count = product.tiles(block_m, block_n)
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
        strip = min(strips(product), key=lambda strip: strip_cost(product, strip, block_m))
        hint |= {"chunk": chunk, "step_taps": step_taps, "strip": strip, "stages": 2 if step_taps > 1 else 3}
    return _cycles(product, hint, target), hint


def _narrow_hint(product: Product, frags_m: int, target: Target) -> tuple[float, Params]:
    hint = {"form": "mma_narrow", "warps_m": 8, "frags_m": frags_m, "parts": 1, "stages": 2, "tf32": 0}
    hint |= {"cached": 0, "chunk": 2, "step_taps": narrow_steps(product)[-1]}
    return _cycles(product, hint, target), hint


def _cycles(product: Product, params: Params, target: Target) -> float:
    """Returns the cycles of the busiest compute unit, with weights fitted to times on an H100."""
    shape, parts = TileShape.of(product, params), params["parts"]
    warps, frags_m, frags_n = shape.items // 32, shape.frags_m, shape.frags_n
    rounds = shape.steps * shape.step_pieces / 2 * shape.warps_m * shape.warps_n
    copied = shape.chunks * shape.lhs_bytes + shape.steps * shape.rhs_bytes
    busy = rounds * frags_m * frags_n * (2.5 if product.element_bytes == 4 else 0.5)
    busy += 0.6 * rounds * (4 * frags_m + 2 * frags_n) + copied / 110
    busy += 0.15 * shape.block_m * shape.block_n * (shape.warps_k + parts - 1)
    groups = ceil_div(shape.tiles(product) * parts, target.compute_units)
    registers = 4 * frags_m * frags_n + 8 * frags_m + 4 * frags_n + 32
    resident = max(1, min(groups, 2 * _LARGE_LOCAL_BYTES // shape.local_bytes, 2048 // (warps * registers)))
    waits = ceil_div(groups, resident) * (400 + 280 * shape.steps / shape.ahead) + 1800 * (parts > 1)
    cycles = groups * busy * (1 + 2 / (resident * warps)) + waits
    return float(cycles * max(1.0, shape.local_bytes / most_local_bytes(target)))


def narrow_steps(product: Product) -> tuple[int, ...]:
    return tuple(taps for taps in range(1, 12) if product.window["KERNEL_Y"] % taps == 0)


def chunks(product: Product) -> tuple[int, ...]:
    pieces = pixel_pieces(product)
    return covering((1, 2, 4, 8, 16, 32, min(pieces, 32)), pieces)


def strips(product: Product) -> tuple[int, ...]:
    width = product.out.size.x
    shares = {share for share in (ceil_div(width, count) for count in (1, 2, 4)) if 8 < share <= 72}
    return tuple(sorted({min(width, strip) for strip in (8, 16, 32)} | shares))


def strip_cost(product: Product, strip: int, block_m: int) -> float:
    """Narrow and flat halos load more, and a last strip that hangs over computes more."""
    width, (_, down, across) = product.out.size.x, halo_taps(product)
    halo = (1 + (across - 1) / strip) * (1 + (down - (block_m % strip == 0)) * strip / block_m)
    return ceil_div(width, strip) * strip * (1 + halo / 8)


def most_local_bytes(target: Target) -> int:
    return _LARGE_LOCAL_BYTES if "large_local" in target.features else local_memory_bound(0, target).limit
