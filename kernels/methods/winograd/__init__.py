"""Winograd's minimal filtering: fewer multiplies for small kernels, at some cost in accuracy."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from tuner.kernels import matmul
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.method import Method, Requirement, work_group_bound
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Bound, Parameter, Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors
from tuner.kernels.matmul.product import native_width
from tuner.kernels.methods.tiling import REQUIREMENTS, modest_pass_mb
from tuner.kernels.methods.winograd import fused, serial, stages

# Outputs of a tile along an axis, by the kernel's length on it. The first is the default.
_TILE_LENGTHS = {3: (4, 2, 6), 5: (4, 2), 7: (2,)}
_KERNELS = tuple(kernel for size in _TILE_LENGTHS for kernel in ((size, size), (1, size), (size, 1)))
_IN_ONE_LAUNCH = {one.FORM: one for one in (serial, fused)}


def tiles(layer: Layer) -> tuple[str, ...]:
    """Returns the output tiles, as height x width, that exist for the layer's kernel."""
    lengths = _TILE_LENGTHS[max(layer.kernel)] if layer.kernel in _KERNELS else ()
    return tuple("x".join(str(length if taps > 1 else 1) for taps in layer.kernel) for length in lengths)


def _space(task: LayerTensors, target: Target) -> Space:
    layer, vector = task.layer, native_width(target)

    def bounds(params: Params) -> Iterator[Bound]:
        if params["form"] in _IN_ONE_LAUNCH:
            yield from _IN_ONE_LAUNCH[params["form"]].bounds(task, params, target)
            return
        tiling = stages.tiling(layer, params["tile"], params["pass_mb"], params.get("half_tiles", 0))
        yield from matmul.bounds(tiling.product, params, target)
        for stage in ("input", "output"):
            yield work_group_bound(params[f"{stage}_items"], target)
            yield Bound(
                f"values of a work-item in the {stage} transform",
                tiling.elements * params[f"{stage}_vector"],
                72 * vector,
            )
        yield Bound(
            "half arithmetic without half tiles", params.get("half_math", 0), params.get("half_tiles", 0)
        )

    most_tiles = stages.tiling(layer, min(tiles(layer)), half_tiles=layer.dtype == "f16")
    form, *of_product = matmul.parameters(most_tiles.product, target)
    staged = [most_tiles.pass_parameter()]
    for stage, tensor in (("input", task.input), ("output", task.output)):
        widths = tuple(width for width in (1, 2, 4, 8, 16) if width <= tensor.channel_width(vector))
        staged += [
            Parameter(f"{stage}_items", (16, 32, 64, 128, 256), stage),
            Parameter(f"{stage}_vector", widths, stage),
        ]
    if layer.dtype == "f16":
        staged.append(Parameter("half_tiles", (0, 1)))
    if whole := [one for one in _IN_ONE_LAUNCH.values() if one.is_offered(target)]:
        staged = [replace(one, forms=form.values) for one in staged]
        staged += [parameter for one in whole for parameter in one.parameters(task, target)]
        form = replace(form, values=(*form.values, *(one.FORM for one in whole)))

    def hints() -> list[Params]:
        default, *others = _hints(layer, target)
        own = {one: one.hints(task, tiles(layer), target) for one in whole}
        return [default, *own.get(serial, ()), *others, *own.get(fused, ())]

    return Space([Parameter("tile", tiles(layer)), form, *of_product, *staged], bounds, hints)


def _plan(task: LayerTensors, params: Params, target: Target) -> Plan:
    found: Plan = _IN_ONE_LAUNCH.get(params["form"], stages).plan(task, params, target)
    return found


def _hints(layer: Layer, target: Target) -> list[Params]:
    hints: list[Params] = []
    width, pass_mb = native_width(target) if target.kind == "cpu" else 1, modest_pass_mb(target)
    for tile in tiles(layer):
        own = {"tile": tile, "pass_mb": pass_mb, "input_items": 64, "output_items": 64}
        own |= {"input_vector": width, "output_vector": width}
        forms = matmul.hints(stages.tiling(layer, tile, pass_mb).product, target)
        hints += [{**own, **hint} for hint in islice(forms, 1 if hints else None)]
    # The other tiles matter more than the first tile's other forms.
    firsts = list({hint["tile"]: hint for hint in reversed(hints)}.values())[::-1]
    return firsts + [hint for hint in hints if hint not in firsts]


METHOD = Method(
    "winograd",
    _space,
    _plan,
    (
        *REQUIREMENTS,
        Requirement(
            "filter transform",
            "it has tiles for kernels of 3, 5 or 7, square or along one axis",
            ("kernel_h", "kernel_w"),
            _KERNELS,
        ),
    ),
)
