"""A short convolution whose launch will be joined needs few registers, and is best in one wave of tickets."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.space import Bound, Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, ceil_div
from tuner.kernels.matmul import wgmma
from tuner.kernels.matmul.mma.shape import TileShape
from tuner.kernels.matmul.product import Product
from tuner.kernels.matmul.wgmma.schedule import WarpgroupSchedule
from tuner.kernels.steps.joining import MOST_OPERATIONS, can_join, room_for

# Of a warp, which then needs about a hundred registers.
_MOST_FRAGMENTS = {"mma": 16, "wgmma": 12}
_DESCENTS, _DESCENT_STEPS = 4, 3
_DESCENDING = ("warpgroups", "warps_m", "warps_k", "frags_m", "frags_n", "rounds", "stages", "cached")
_TIMED_FORMS = ("mma", "mma_halo", "wgmma", "wgmma_halo")


def joinable(space: Space, layer: Layer, target: Target) -> Space:
    """Keeps the configurations that can be joined. A lone product in f16 has its guesses ordered anew."""
    if not can_join(target) or layer.operations > MOST_OPERATIONS:
        return space
    product = Product.in_place(LayerTensors.of(layer))

    def bounds(params: Params) -> Iterator[Bound]:
        yield from space.bounds(params)
        yield Bound("warpgroups", params.get("warpgroups", 0), 3)
        if most := _MOST_FRAGMENTS.get(params.get("form", "").partition("_")[0]):
            yield Bound("fragments of a warp", params["frags_m"] * params.get("frags_n", 1), most)

    def guesses() -> Iterator[Params]:
        if layer.dtype == "f16" and all(one.stage == "gemm" for one in space.parameters):
            first = takewhile(lambda hint: hint.get("form") in _TIMED_FORMS, space.hints)
            valid = filter(None, (bounded.nearest(space.completed(hint)) for hint in first))
            cost = partial(_expected_us, product, target)
            ranked = sorted(valid, key=cost)
            yield from sorted((_descended(bounded, one, cost) for one in ranked[:_DESCENTS]), key=cost)
            yield from ranked
        yield from space.hints

    bounded = replace(space, bounds=bounds, guesses=guesses)
    return bounded


def _descended(space: Space, params: Params, cost: Callable[[Params], float]) -> Params:
    """Changes one parameter at a time. It takes few steps, since the estimate was fitted near the guesses."""
    for _ in range(_DESCENT_STEPS):
        near = (one for one in space.neighbours(params, _DESCENDING) if space.fits(one))
        if (best := min((params, *near), key=cost)) is params:
            break
        params = best
    return params


def _expected_us(product: Product, target: Target, params: Params) -> float:
    """The weights fit the joined times of 1,066 configurations of 37 layers on an H100, to about 8%."""
    if params["form"] in wgmma.FORMS:
        schedule = WarpgroupSchedule(product, params, target)
        shape, groups, passes = schedule.shape, schedule.workers * schedule.panels, schedule.passes
    else:
        shape, passes = TileShape.of(product, params), 1
        groups = shape.tiles(product) * params["parts"]
    each = ceil_div(groups, target.compute_units)  # for one compute unit, as all that follows
    waves = ceil_div(
        each, max(1, room_for(shape.items + shape.warpgroups * shape.loaders, shape.local_bytes))
    )
    crowding = max(1, ceil_div(each, waves) * shape.items / 128)  # the warps that take turns to issue
    left_mb, right_mb = (
        each * passes * shape.chunks * shape.lhs_bytes / 1e6,
        each * shape.steps * shape.rhs_bytes / 1e6,
    )
    rounds, split = shape.steps * shape.step_pieces / 2 / shape.warps_k, params["parts"] > 1
    fragments = crowding * shape.frags_m * shape.frags_n
    own_fragments, cached = shape.frags_m * shape.frags_n, params.get("cached", 0) * (not shape.halo)
    if shape.warpgroups:
        round_us = 0.0123 + 0.0015 * fragments + 0.0018 * own_fragments
        tile_us = 0.057 * shape.steps + rounds * round_us + 0.05 * fragments
        loading_us = left_mb * (4.5 + 6.1 * shape.halo + 1.6 * cached) + 4.1 * right_mb
        return float(waves * (1.16 + passes * tile_us) + loading_us + split * (1.84 + 0.048 * fragments))
    round_us = 0.0039 * crowding * (2 * shape.frags_m + shape.frags_n)
    tile_us = shape.steps * (0.035 + 0.162 / shape.ahead) + rounds * round_us + 0.043 * fragments
    loading_us = left_mb * (6.7 + 13.9 * shape.halo + 0.4 * cached) + 1.8 * right_mb
    return float(waves * (1.05 + tile_us) + loading_us + 1.5 * split)
