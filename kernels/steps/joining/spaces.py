"""A short convolution whose launch will be joined needs few registers, and is best in one wave of tickets."""

from collections.abc import Iterator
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
_TIMED_FORMS = ("mma", "mma_halo", "wgmma", "wgmma_halo")


def joinable(space: Space, layer: Layer, target: Target) -> Space:
    """Keeps the configurations that can be joined. In f16, it also orders the first guesses anew."""
    if not can_join(target) or layer.operations > MOST_OPERATIONS:
        return space
    product = Product.in_place(LayerTensors.of(layer))

    def bounds(params: Params) -> Iterator[Bound]:
        yield from space.bounds(params)
        if most := _MOST_FRAGMENTS.get(params.get("form", "").partition("_")[0]):
            yield Bound("fragments of a warp", params["frags_m"] * params.get("frags_n", 1), most)

    def guesses() -> Iterator[Params]:
        if layer.dtype == "f16" and all(one.stage != "im2col" for one in space.parameters):
            first = takewhile(lambda hint: hint.get("form") in _TIMED_FORMS, space.hints)
            valid = filter(None, map(bounded.nearest, first))
            yield from sorted(valid, key=partial(_expected_us, product, target))
        yield from space.hints

    bounded = replace(space, bounds=bounds, guesses=guesses)
    return bounded


def _expected_us(product: Product, target: Target, params: Params) -> float:
    """The weights fit the joined times of 565 configurations of 26 layers on an H100, to about 8%."""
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
    if shape.warpgroups:
        tile_us = 0.08 * shape.steps + rounds * (0.016 + 0.002 * fragments) + 0.058 * fragments
        loading_us = left_mb * (3.1 + 7.9 * shape.halo) + 2.8 * right_mb
        return float(waves * (1.17 + passes * tile_us) + loading_us + split * (1.35 + 0.076 * fragments))
    round_us = 0.001 * fragments + 0.0028 * crowding * (2 * shape.frags_m + shape.frags_n)
    tile_us = shape.steps * (0.046 + 0.187 / shape.ahead) + rounds * round_us + 0.038 * fragments
    return float(waves * (1 + tile_us) + left_mb * (6.6 + 16.2 * shape.halo) + 1.8 * right_mb + 1.38 * split)
