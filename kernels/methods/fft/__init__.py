"""FFT convolution by overlap-save. Its cost hardly grows with the kernel, so it suits large ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from tuner.kernels import matmul
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.method import (
    Method,
    Requirement,
    local_memory_bound,
    untuned_launch,
    work_group_bound,
)
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import C_TYPES, Defines, arithmetic, float_literal
from tuner.kernels.core.space import Bound, Parameter, Params, Space, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, ceil_div
from tuner.kernels.methods.tiling import REQUIREMENTS, Tiling, modest_pass_mb

_SIZES = (4, 8, 16, 32, 64)
_LINE, _FILTER, _TILES = "methods/fft/line.cl", "methods/fft/filter.cl", "methods/fft/tiles.cl"


@lru_cache(maxsize=256)
def _tiling(layer: Layer, size: int, pass_mb: int = 4096) -> Tiling:
    tiles_h = ceil_div(layer.out_height, size - layer.span[0] + 1)
    tiles_w = ceil_div(layer.out_width, size - layer.span[1] + 1)
    return Tiling(layer, tiles_h, tiles_w, size * (size // 2 + 1), pass_mb, values=2)


def _cost(layer: Layer, size: int) -> float:
    """Counts multiplies, and a value moved through device memory as forty."""
    product = _tiling(layer, size, 2**30).product
    moved = 2 * product.rows * (product.depth + product.columns) + product.depth * product.columns
    spills = 2 if size == 64 else 1  # a line of 64 complex values crowds the registers
    return spills * (product.operations / 2 + 40 * product.groups * moved)


def _space(task: LayerTensors, target: Target) -> Space:
    layer = task.layer
    padded = max(layer.out_height + layer.span[0], layer.out_width + layer.span[1]) - 1
    sizes = covering((size for size in _SIZES if size > max(layer.span)), padded)
    least_bytes = _tiling(layer, sizes[0]).filters.size_bytes

    def bounds(params: Params) -> Iterator[Bound]:
        size = params["size"]
        tiling = _tiling(layer, size, params["pass_mb"])
        yield from matmul.bounds(tiling.product, params, target)
        yield Bound(
            "bytes of filter spectra",
            tiling.filters.size_bytes,
            max(least_bytes, target.global_memory_bytes // 64),
        )
        for stage in ("input", "output"):
            channels, lines = params[f"{stage}_channels"], params[f"{stage}_lines"]
            yield work_group_bound(channels * lines, target)
            yield local_memory_bound(8 * (size // 2 + 1) * (size + 1) * channels, target)
            yield Bound(f"lines of the {stage} transform at once", lines, size // 2 + 1)

    most_tiles = _tiling(layer, sizes[0])
    parameters = [
        Parameter("size", sizes),
        most_tiles.pass_parameter(),
        *matmul.parameters(most_tiles.product, target),
    ]
    for stage, channels in (("input", layer.in_channels), ("output", layer.out_channels)):
        parameters.append(Parameter(f"{stage}_channels", covering((1, 2, 3, 4, 8, 16, 32), channels), stage))
        parameters.append(Parameter(f"{stage}_lines", (1, 3, 5, 9, 17, 33), stage))
    return Space(parameters, bounds, lambda: _hints(layer, sizes, target))


def _hints(layer: Layer, sizes: Sequence[int], target: Target) -> list[Params]:
    hints: list[Params] = []
    pass_mb = modest_pass_mb(target)
    # A line of 32 complex values takes all of Mali's registers, and its work-groups are small.
    for size in sorted(sizes, key=lambda size: (target.mobile and size > 16, _cost(layer, size)))[:2]:
        channels = min(32, (64 if target.mobile else 256) // size)
        own = {"size": size, "pass_mb": pass_mb, "input_channels": channels, "output_channels": channels}
        own |= dict.fromkeys(("input_lines", "output_lines"), size // 2 + 1)
        forms = [{**own, **hint} for hint in matmul.hints(_tiling(layer, size, pass_mb).product, target)]
        hints[1:1] = forms[:1] if hints else forms
    return hints


def _plan(task: LayerTensors, params: Params, target: Target) -> Plan:
    layer, size = task.layer, params["size"]
    tiling = _tiling(layer, size, params["pass_mb"])
    cosines = ", ".join(float_literal(round(math.cos(2 * math.pi * step / size), 12)) for step in range(size))
    line = arithmetic("float32") | {"SIZE": size, "LEVELS": size.bit_length() - 1, "COSINES": cosines}

    defines = line | {"IN_TYPE": C_TYPES[task.element]}
    args = ("filters", "weights", layer.in_channels, layer.out_channels, *layer.kernel, *layer.dilation)
    count = tiling.elements * layer.in_channels * layer.out_channels
    filters = untuned_launch("filter", "fft_filter", args, count, target, defines, _LINE, _FILTER)
    filters = replace(filters, operations=4 * count * math.prod(layer.kernel))

    def transform(stage: str, total: int, own: Defines) -> Launch:
        channels = params[f"{stage}_channels"]
        defines = {**line, **own, "ITEMS": channels * params[f"{stage}_lines"], "CHANNELS": channels}
        defines |= {"TILE_Y": size - layer.span[0] + 1, "TILE_X": size - layer.span[1] + 1}
        groups = tiling.pass_tiles * ceil_div(total, channels)
        return tiling.transform(task, f"fft_{stage}", groups, target, defines, _LINE, _TILES)

    forward = transform("input", layer.in_channels, {})
    backward = transform("output", layer.out_channels, {"WRITE_WIDTH": 1, "WRITE_CHANNELS": False})
    return tiling.plan(filters, forward, matmul.plan(tiling.product, params, target), backward)


METHOD = Method(
    "fft",
    _space,
    _plan,
    (
        *REQUIREMENTS,
        Requirement(
            "filter transform",
            "a single tap has nothing to transform",
            ("kernel_h", "kernel_w"),
            refused=((1, 1),),
        ),
        Requirement(
            "filter transform",
            f"the kernel must span less than the largest transform, {_SIZES[-1]}",
            ("span_h", "span_w"),
            at_most=_SIZES[-1] - 1,
        ),
    ),
)
