"""Winograd as separate kernels: input transform, a batch of matrix products, output transform."""

from functools import lru_cache

from tuner.kernels import matmul
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.method import untuned_launch
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import C_TYPES, arithmetic, own_vectors, program
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, aligned_width, ceil_div
from tuner.kernels.methods.tiling import OUTLIERS, Tiling
from tuner.kernels.methods.winograd.transforms import as_statements, transforms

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


def written_pixels(task: LayerTensors, tile: str) -> int:
    """Counts the pixels of a tile's row that one store writes, which is one except in NCHW."""
    return task.output.row_width(aligned_width(tile_size(tile)[1])) if task.layer.dilation[1] == 1 else 1


def plan(task: LayerTensors, params: Params, target: Target) -> Plan:
    layer = task.layer
    tiles = tiling(layer, params["tile"], params["pass_mb"], params.get("half_tiles", 0))
    product = tiles.product
    common = task.window_defines() | tiles.defines() | {"PLANAR": tiles.planar}

    width, items = task.input.channel_width(params["input_vector"]), params["input_items"]
    defines = common | transform_defines(layer, params["tile"], "input", "INPUT") | task.input.defines("IN")
    defines |= product.lhs.defines("OUT") | {"FORWARD": True, "WIDTH": width, "ITEMS": items}
    defines |= own_vectors(target, width)
    groups = ceil_div(tiles.pass_tiles * layer.in_channels // width, items)
    code = program(target, defines, *_FILES)
    forward = Launch("input", code, "winograd_input", ("tiles", "input"), groups, items)

    width, items = task.output.channel_width(params["output_vector"]), params["output_items"]
    defines = (
        common | transform_defines(layer, params["tile"], "output", "OUTPUT") | product.out.defines("IN")
    )
    defines |= task.input.defines("IMAGE") | task.output.defines("OUT") | task.epilogue.defines
    defines |= {
        "WIDTH": width,
        "ITEMS": items,
        "WRITE_WIDTH": width * written_pixels(task, params["tile"]),
        "WRITE_CHANNELS": not tiles.planar,
    }
    defines |= own_vectors(target, width)
    groups = ceil_div(tiles.pass_tiles * layer.out_channels // width, items)
    code = task.epilogue.program(target, defines, OUTLIERS, *_FILES)
    args = ("products", "input", "weights", *task.epilogue.arguments)
    backward = Launch("output", code, "winograd_output", ("output", *args), groups, items)

    filters = filter_transform(task, params["tile"], target)
    return tiles.plan(filters, forward, matmul.plan(product, params, target), backward)


def _tiles_along(outputs: int, tile: int, dilation: int) -> int:
    """Each `dilation` tiles interleave to cover one stretch; the last stretch may need fewer."""
    whole, rest = divmod(outputs, tile * dilation)
    return whole * dilation + min(rest, dilation)
