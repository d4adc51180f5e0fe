"""First guesses for the `wgmma` forms, ranked by a rough count of cycles on an H100."""

import math
from collections.abc import Iterator
from typing import Any

from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.matmul.mma.shape import halo_taps, is_corrected, narrow_frags, pixel_pieces
from tuner.kernels.matmul.mma.space import chunks, narrow_steps, strip_cost, strips
from tuner.kernels.matmul.product import Product
from tuner.kernels.matmul.wgmma.schedule import LOCAL_BYTES, WarpgroupSchedule
from tuner.kernels.matmul.wgmma.space import forms, schedule_bounds, widths

_STEP_BYTES = 50 << 10  # of the right matrix; a larger step delays the start, and leaves the ring too short


def is_likely_best(product: Product, target: Target) -> bool:
    """In a small product, `mma` has the advantage that it can use smaller tiles."""
    return product.operations * product.element_bytes**2 > 24_000_000 * target.compute_units


def hints(product: Product, target: Target) -> Iterator[Params]:
    """For float32, the second is the best with tf32, whose sums need fewer registers."""
    ranked = _ranked(product, 0, target)
    yield from ranked[:1]
    if product.element_bytes == 4:
        yield from _ranked(product, 1, target)[:1]
    yield from ranked[1:]


def _ranked(product: Product, tf32: int, target: Target) -> list[Params]:
    best = []
    for form in forms(product, target):
        costed = (_costed(product, tile, target) for tile in _tiles(product, form, tf32, target))
        best += sorted(costed, key=lambda entry: entry[0])[:3]
    return [hint for _, hint in sorted(best, key=lambda entry: entry[0])]


def _tiles(product: Product, form: str, tf32: int, target: Target) -> Iterator[dict[str, Any]]:
    common = {"form": form, "tf32": tf32, "cached": 0, "parts": 1}
    if form == "wgmma_narrow":
        for warpgroups, frags_m in ((2, 2), (3, 2), (2, 3), (3, 3), (2, 4), (2, 1)):
            yield common | {"warpgroups": warpgroups, "frags_m": frags_m}
        return
    depth = pixel_pieces(product) * product.taps
    for frags_n in [width for width in widths(product) if width >= min(product.columns // 32, 4)]:
        for warpgroups in range(1, min(4, ceil_div(product.rows, 64)) + 1):
            hint = common | {"warpgroups": warpgroups, "frags_m": 1, "frags_n": frags_n}
            columns = product.groups * ceil_div(product.columns, 8 * frags_n)
            tiles = columns * ceil_div(product.rows, 64 * warpgroups)
            if form == "wgmma_halo":
                tiles, hint["strip"] = _strip(product, 64 * warpgroups, columns, target)
            yield hint
            room = min(target.compute_units // tiles, depth // 32)
            if parts := max((parts for parts in (2, 4, 8) if parts <= room), default=0):
                yield hint | {"parts": parts}


def _strip(product: Product, block_m: int, column_blocks: int, target: Target) -> tuple[int, int]:
    """Returns the count of tiles, and the strip that gives a compute unit few of them and little to load."""
    size = product.out.size

    def tiles(strip: int) -> int:
        return column_blocks * ceil_div(size.x, strip) * ceil_div(size.batch * size.y * strip, block_m)

    def cost(strip: int) -> float:
        loading = strip_cost(product, strip, block_m) / size.x
        return ceil_div(tiles(strip), target.compute_units) * math.sqrt(loading)

    strip = min(strips(product), key=cost)
    return tiles(strip), strip


def _steps(product: Product, hint: Params) -> Params:
    """Steps as long as they may be, since each costs a wait."""
    corrected, narrow = is_corrected(product, hint), hint["form"] == "wgmma_narrow"
    frags_n = narrow_frags(product) if narrow else hint["frags_n"]
    most_pieces = min(
        _STEP_BYTES // (128 * frags_n * (1 + corrected)), 36 if corrected else 160 // hint["frags_m"]
    )
    found = {"batch": max(1, 4 // (hint["frags_m"] * (1 + corrected))), "stagger": 0, "buffers": 3}
    if hint["form"] == "wgmma":
        depth = ceil_div(pixel_pieces(product) * product.taps, 2)
        return found | {"rounds": 4 if depth > 2 else depth, "buffers": 4}
    _, down, across = halo_taps(product)
    pieces = pixel_pieces(product)
    sizes = [size for size in chunks(product) if size <= (4 if narrow else 8) and pieces % size == 0]
    taps = narrow_steps(product) if narrow else (1, across, down * across)
    # Of equally long steps, a small chunk starts soonest, but one under four pieces loads slowly.
    steps = [
        (count * size * min(size, 4), -size, count)
        for count in taps
        for size in sizes
        if count * size <= most_pieces
    ]
    _, less, step_taps = max(steps, default=(0, -1, 1))
    return found | {"chunk": -less, "step_taps": step_taps}


def _costed(product: Product, tile: Params, target: Target) -> tuple[float, Params]:
    hint = {**tile, **_steps(product, tile)}
    schedule = WarpgroupSchedule(product, hint, target)
    shape = schedule.shape
    # The left matrix gives up a buffer if the right one then fits whole, or has too few.
    fits_whole = (hint["buffers"] - 1) * shape.lhs_bytes + shape.steps * (shape.rhs_bytes + 32) < LOCAL_BYTES
    cramped = shape.rhs_buffers < shape.steps and (fits_whole or shape.rhs_buffers < 3)
    if cramped or shape.local_bytes > LOCAL_BYTES:
        hint["buffers"] -= 1
        schedule = WarpgroupSchedule(product, hint, target)
    hint["buffers"] = schedule.shape.lhs_buffers
    hint["batch"] = min(hint["batch"], 1 << (shape.step_pieces // 2).bit_length() - 1)
    hint["stagger"] = int(schedule.passes > 3 and hint["warpgroups"] > 2)
    fits = all(amount <= limit for _, amount, limit in schedule_bounds(product, hint, schedule, target))
    return _cycles(product, schedule, hint["parts"], target) * (1 if fits else 10), hint


def _cycles(product: Product, schedule: WarpgroupSchedule, parts: int, target: Target) -> float:
    shape, passes = schedule.shape, schedule.passes
    warpgroups, width = shape.warps_m // 4, shape.frags_n * (1 + shape.corrected)
    # A narrow product is bound by reading local memory, and a lone warpgroup by its own waits.
    product_cycles = max(warpgroups * max(4.2 * width, 20 + 3 * width), 28 + 4 * width)
    storing = shape.frags_m * shape.frags_n * warpgroups * (60 if product.element_bytes == 1 else 20)
    summing = shape.steps * (shape.step_pieces / 2 * shape.frags_m * product_cycles + 150 / warpgroups)
    copied = passes * shape.chunks * shape.lhs_bytes
    copied += shape.steps * shape.rhs_bytes * (1 if shape.rhs_buffers == shape.steps else passes)
    busy, loading = passes * (summing + storing + 400), copied / 50
    joining = (parts > 1) * (2000 + 7 * storing)
    waves = ceil_div(schedule.workers * schedule.panels, target.compute_units)
    return float(waves * (max(busy, loading) + 0.2 * min(busy, loading) + joining + 2000))
