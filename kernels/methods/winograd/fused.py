"""The form `fused`: Winograd in one launch and without workspace. See fused.cl."""

from collections.abc import Iterator, Sequence

from tuner.kernels.core.method import local_memory_bound, register_bound, work_group_bound
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.source import compiled_in
from tuner.kernels.core.space import Bound, Parameter, Params, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, ceil_div, round_up
from tuner.kernels.matmul.product import native_width
from tuner.kernels.methods.winograd.stages import in_one_launch, tiling
from tuner.kernels.weights.pack import Axis, PackedAxis

FORM = "fused"


def is_offered(target: Target) -> bool:
    """A mobile GPU has too few registers for it, and its local memory is often main memory."""
    return not target.mobile


def parameters(task: LayerTensors, target: Target) -> list[Parameter]:
    layer, vector = task.layer, native_width(target)
    widest = min(task.input.channel_width(vector), task.output.channel_width(vector))
    values = {
        "item_m": (2, 4, 6, 8),
        "item_n": covering((vector, 2 * vector, 4 * vector), layer.out_channels),
        "group_m": (1, 2, 4, 8),
        "group_n": covering((1, 2, 4, 8, 16), ceil_div(layer.out_channels, vector)),
        "step_c": covering((size for size in (4, 8, 16, 32, 64) if size >= vector), layer.in_channels),
        "vector": tuple(width for width in (1, 2, 4, 8, 16) if width <= widest),
    }
    return [Parameter(name, allowed, "gemm", (FORM,)) for name, allowed in values.items()]


def bounds(task: LayerTensors, params: Params, target: Target) -> Iterator[Bound]:
    tiles, sums = tiling(task.layer, params["tile"]), params["item_m"] * params["item_n"]
    items, vector = tiles.elements * params["group_m"] * params["group_n"], native_width(target)
    yield work_group_bound(items, target)
    yield local_memory_bound(4 * tiles.elements * _pitches(task, params, target)[1], target)
    yield Bound("sums of a work-item", sums, 32 * vector)
    yield Bound("values of a work-item in a transform", tiles.elements * params["vector"], 72 * vector)
    if target.kind != "cpu":
        yield register_bound(items, sums + max(4 * params["item_m"], tiles.elements * params["vector"]))
    yield Bound("tiles of a block", params["group_m"] * params["item_m"], 2 * tiles.tiles)
    yield Bound(
        "channels of a block", params["group_n"] * params["item_n"], 2 * task.layer.out_channels + vector
    )


def hints(task: LayerTensors, tiles: Sequence[str], target: Target) -> list[Params]:
    """Yields one for each of the two smaller tiles."""
    vector = native_width(target)
    if target.kind == "cpu":
        block = {
            "item_m": 6,
            "item_n": 2 * vector,
            "group_m": 2,
            "group_n": 4,
            "step_c": 32,
            "vector": vector,
        }
        return [{"form": FORM, "tile": tile, **block} for tile in tiles[:2]]
    block = {"item_m": 8, "item_n": 8, "group_m": 1, "vector": 1}
    small, large = {"group_n": 8, "step_c": 32}, {"group_n": 4, "step_c": 16}
    return [
        {"form": FORM, "tile": tile, **block, **(large if tiling(task.layer, tile).elements > 16 else small)}
        for tile in tiles[:2]
    ]


def plan(task: LayerTensors, params: Params, target: Target) -> Plan:
    layer, tile, vector, cpu = task.layer, params["tile"], native_width(target), target.kind == "cpu"
    tiles, (pitch, plane) = tiling(layer, tile), _pitches(task, params, target)
    block_m, block_n = params["group_m"] * params["item_m"], params["group_n"] * params["item_n"]
    blocks_n, channels = ceil_div(layer.out_channels, block_n), round_up(layer.in_channels, params["step_c"])
    # A GPU's neighbouring work-items read neighbouring weights at once. A CPU runs one work-item at a time.
    run = params["group_n"] * vector
    elements, rows = PackedAxis(Axis.GROUP, tiles.elements), PackedAxis(Axis.ROW, channels)
    vectors = PackedAxis(Axis.COLUMN, block_n // run, run)
    order = (elements, rows, vectors) if cpu else (rows, vectors, elements)
    strides = (
        (channels * block_n, block_n, run) if cpu else (run, tiles.elements * block_n, tiles.elements * run)
    )
    digits = (PackedAxis(Axis.COLUMN, blocks_n, block_n), *order, PackedAxis(Axis.COLUMN, run))
    defines = {
        **compiled_in(params, "item_m", "item_n", "group_m", "group_n", "step_c"),
        **dict(zip(("ELEMENT_STRIDE", "CHANNEL_STRIDE", "VECTOR_STRIDE"), strides, strict=True)),
        "ITEMS": tiles.elements * params["group_m"] * params["group_n"],
        "PASS_TILES": block_m,
        "READ_C": 1 if cpu else 4,
        "PITCH": pitch,
        "PLANE": plane,
    }
    groups = ceil_div(tiles.tiles, block_m) * blocks_n
    return in_one_launch(task, params, target, params["vector"], digits, defines, groups)


def _pitches(task: LayerTensors, params: Params, target: Target) -> tuple[int, int]:
    """A vector's gap spreads neighbouring work-items over the banks of local memory."""
    gap = native_width(target)
    pitch = params["step_c"] + gap * task.input.planar
    return pitch, params["group_m"] * params["item_m"] * pitch + gap
