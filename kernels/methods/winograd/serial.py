"""The form `serial`: Winograd in one launch for a CPU, with each block of tiles kept in a core's cache."""

from collections.abc import Iterator, Sequence
from itertools import product

from tuner.kernels.core.method import local_memory_bound
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.source import compiled_in
from tuner.kernels.core.space import Bound, Parameter, Params, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, ceil_div, round_up
from tuner.kernels.matmul.product import native_width
from tuner.kernels.methods.winograd.stages import in_one_launch, tiling
from tuner.kernels.weights.pack import Axis, PackedAxis

FORM = "serial"
_LINE = 16  # floats of a cache line


def is_offered(target: Target) -> bool:
    """Mesa computes on a CPU as it does on a GPU, with work-items as the lanes of its vectors."""
    return target.kind == "cpu" and not target.is_mesa


def parameters(task: LayerTensors, target: Target) -> list[Parameter]:
    vector, channels = native_width(target), task.layer.out_channels
    values = {
        "sums_m": (2, 3, 4, 5, 6, 7, 8, 12),
        "sums_n": covering((vector, 2 * vector, 3 * vector, 4 * vector), channels),
        "blocks_m": (1, 2, 3, 4, 6, 8),
        "parts": covering((1, 2, 4, 8), ceil_div(channels, 2 * vector)),
    }
    return [Parameter(name, allowed, "gemm", (FORM,)) for name, allowed in values.items()]


def bounds(task: LayerTensors, params: Params, target: Target) -> Iterator[Bound]:
    tiles = tiling(task.layer, params["tile"])
    yield local_memory_bound(4 * tiles.elements * sum(_planes(task, params)), target)
    yield Bound("sums of a work-item", params["sums_m"] * params["sums_n"], 28 * native_width(target))
    yield Bound("blocks of tiles", params["blocks_m"], ceil_div(tiles.tiles, params["sums_m"]))
    yield Bound("parts of the channels", params["parts"], ceil_div(task.layer.out_channels, params["sums_n"]))


def hints(task: LayerTensors, tiles: Sequence[str], target: Target) -> list[Params]:
    """Yields one for the first tile, with the blocks that leave the busiest core the least to do."""
    layer, tiled = task.layer, tiling(task.layer, tiles[0])

    def work(params: Params) -> int:
        """A transform takes about as long as 12 multiplies, and reading the weights as long as 3 tiles."""
        block, parts, sums_n = params["sums_m"] * params["blocks_m"], params["parts"], params["sums_n"]
        rounds = ceil_div(ceil_div(tiled.tiles, block) * parts, target.compute_units)
        inputs, outputs = layer.in_channels, ceil_div(layer.out_channels, parts * sums_n) * sums_n
        return int(rounds * ((block + 3) * inputs * outputs + 12 * block * (inputs + outputs)))

    fixed = {"form": FORM, "tile": tiles[0], "sums_n": 2 * native_width(target)}
    options: list[Params] = [
        {**fixed, "sums_m": sums_m, "blocks_m": blocks_m, "parts": parts}
        for parts, blocks_m, sums_m in product((1, 2, 4, 8), (1, 2, 3), (6, 5, 4))
    ]
    fitting = (one for one in options if all(amount <= most for _, amount, most in bounds(task, one, target)))
    return [min(fitting, key=work, default=options[0])]


def plan(task: LayerTensors, params: Params, target: Target) -> Plan:
    layer, tiles, vector = task.layer, tiling(task.layer, params["tile"]), native_width(target)
    block_m, block_n = params["sums_m"] * params["blocks_m"], params["sums_n"]
    digits = (
        PackedAxis(Axis.COLUMN, ceil_div(layer.out_channels, block_n), block_n),
        PackedAxis(Axis.GROUP, tiles.elements),
        PackedAxis(Axis.ROW, layer.in_channels),
        PackedAxis(Axis.COLUMN, block_n),
    )
    defines = {
        **dict(zip(("PLANE", "PRODUCTS_PLANE"), _planes(task, params), strict=True)),
        **compiled_in(params, "parts"),
        "ITEM_M": params["sums_m"],
        "ITEM_N": block_n,
        "ITEMS": 1,
        "PASS_TILES": block_m,
    }
    groups = ceil_div(tiles.tiles, block_m) * params["parts"]
    return in_one_launch(task, params, target, vector, digits, defines, groups)


def _planes(task: LayerTensors, params: Params) -> list[int]:
    """An odd number of cache lines spreads a tile's elements over the cache's sets."""
    tiles, channels = params["sums_m"] * params["blocks_m"], (task.layer.in_channels, params["sums_n"])
    return [round_up(tiles * one, 2 * _LINE) + _LINE for one in channels]
