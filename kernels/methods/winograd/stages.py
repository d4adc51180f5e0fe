"""Winograd's stages are the input transform, a batch of matrix products, and the output transform."""

from collections.abc import Sequence
from functools import lru_cache

from tuner.kernels import matmul
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.method import untuned_launch
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import C_TYPES, Defines, arithmetic, own_vectors
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, aligned_width, ceil_div
from tuner.kernels.matmul.product import native_width
from tuner.kernels.methods.tiling import Tiling, storing_program
from tuner.kernels.methods.winograd.transforms import as_statements, transforms
from tuner.kernels.weights.pack import Axis, PackedAxis, Weights, pack

_FILES = ("methods/winograd/tile.cl", "methods/winograd/tiles.cl")


def tile_size(tile: str) -> tuple[int, int]:
    height, width = tile.split("x")
    return int(height), int(width)


@lru_cache(maxsize=256)
def tiling(layer: Layer, tile: str, pass_mb: int = 4096, half_tiles: int = 0) -> Tiling:
    (tile_h, tile_w), (dilation_h, dilation_w) = tile_size(tile), layer.dilation
    return Tiling(
        layer,
        _tiles_along(layer.out_height, tile_h, dilation_h),
        _tiles_along(layer.out_width, tile_w, dilation_w),
        (tile_h + layer.kernel[0] - 1) * (tile_w + layer.kernel[1] - 1),
        pass_mb,
        element="float16" if half_tiles else "float32",
        planar=layer.layout == "nchw",
    )


def transform_defines(layer: Layer, tile: str, matrix: str, prefix: str = "ALONG") -> dict[str, int | str]:
    """Defines a tile's sizes, and the macros that apply `matrix` (input, filter or output) to an axis."""
    defines = arithmetic("float32")
    for axis, outputs, taps in zip("YX", tile_size(tile), layer.kernel, strict=True):
        defines |= {f"TILE_{axis}": outputs, f"KERNEL_{axis}": taps, f"SIZE_{axis}": outputs + taps - 1}
        defines[f"{prefix}_{axis}(to, from, step)"] = as_statements(
            getattr(transforms(outputs, taps), matrix)
        )
    return defines


def filter_transform(task: LayerTensors, tile: str, target: Target) -> Launch:
    layer, file = task.layer, "methods/winograd/filter.cl"
    defines = transform_defines(layer, tile, "filter") | {"IN_TYPE": C_TYPES[task.element]}
    args = ("filters", "weights", layer.in_channels, layer.out_channels)
    pairs = layer.in_channels * layer.out_channels
    return untuned_launch("filter", "winograd_filter", args, pairs, target, defines, file)


def write_defines(task: LayerTensors, tile: str, width: int) -> dict[str, int | str]:
    """One store writes `width` channels of a pixel or, in NCHW, pixels of a tile's row."""
    pixels = task.output.row_width(aligned_width(tile_size(tile)[1])) if task.layer.dilation[1] == 1 else 1
    return {"WRITE_WIDTH": width * pixels, "WRITE_CHANNELS": not task.output.planar}


def plan(task: LayerTensors, params: Params, target: Target) -> Plan:
    layer, tile = task.layer, params["tile"]
    tiles = tiling(layer, tile, params["pass_mb"], params.get("half_tiles", 0))

    def transform(stage: str, channels: int, width: int, own: Defines) -> Launch:
        items = params[f"{stage}_items"]
        defines = transform_defines(layer, tile, stage, stage.upper()) | own_vectors(target, width)
        defines |= {**own, "WIDTH": width, "ITEMS": items}
        groups = ceil_div(tiles.pass_tiles * channels // width, items)
        return tiles.transform(task, f"winograd_{stage}", groups, target, defines, *_FILES)

    width = task.input.channel_width(params["input_vector"])
    forward = transform("input", layer.in_channels, width, tiles.product.lhs.defines("OUT"))
    width = task.output.channel_width(params["output_vector"])
    writing = tiles.product.out.defines("IN") | write_defines(task, tile, width)
    backward = transform("output", layer.out_channels, width, writing)
    filters = filter_transform(task, tile, target)
    return tiles.plan(filters, forward, matmul.plan(tiles.product, params, target), backward)


def in_one_launch(
    task: LayerTensors,
    params: Params,
    target: Target,
    most_width: int,
    digits: Sequence[PackedAxis],
    own: Defines,
    groups: int,
) -> Plan:
    """Runs the kernel that is named after the form, on transformed filters that are packed by `digits`."""
    layer, tile, form, vector = task.layer, params["tile"], params["form"], native_width(target)
    tiles, rows = tiling(layer, tile), next(one.size for one in digits if one.axis is Axis.ROW)
    packing = pack(Weights.dense(tiles.filters), digits, rows, "float32", target)
    width = min(task.input.channel_width(most_width), task.output.channel_width(most_width))
    defines = {
        **task.window_defines(),
        **task.input.defines("IN"),
        **tiles.defines(),
        **transform_defines(layer, tile, "input", "INPUT"),
        **transform_defines(layer, tile, "output", "OUTPUT"),
        **write_defines(task, tile, width),
        **own_vectors(target, vector),
        "PLANAR": tiles.planar,
        "WIDTH": width,
        "VECTOR": vector,
        **own,
    }
    code = storing_program(task, target, defines, _FILES[0], f"methods/winograd/{form}.cl")
    operations = 2 * tiles.elements * tiles.tiles * layer.in_channels * layer.out_channels
    args = ("output", "input", "weights", "packed", *task.epilogue.arguments)
    launch = Launch("gemm", code, f"winograd_{form}", args, groups, own["ITEMS"], operations)
    return Plan((tiles.filters,), (filter_transform(task, tile, target),)) + packing + Plan(run=(launch,))


def _tiles_along(outputs: int, tile: int, dilation: int) -> int:
    """Each `dilation` tiles interleave to cover one stretch; the last stretch may need fewer."""
    whole, rest = divmod(outputs, tile * dilation)
    return whole * dilation + min(rest, dilation)
