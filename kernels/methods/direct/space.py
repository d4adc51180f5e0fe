"""The direct method's parameters, their bounds and first guesses."""

from collections.abc import Iterator
from typing import Any

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.method import local_memory_bound, register_bound, work_group_bound
from tuner.kernels.core.source import EXACT_TERMS
from tuner.kernels.core.space import Bound, Parameter, Params, Space, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, aligned_width, ceil_div, round_up
from tuner.kernels.matmul.product import native_width
from tuner.kernels.methods.direct.blocking import Blocking, is_depthwise, is_wide, unrolled_columns

_MOST_INPUTS = 144  # values that a work-item holds at once


def space(task: LayerTensors, target: Target) -> Space:
    hints = _hints(task, target)
    # The larger blocks spill out of Intel's registers, and in 8 bits out of AMD's too.
    if target.family == "intel" or (target.family == "amd" and task.layer.quantised):
        hints.insert(0, _shrunk(task, next(hint for hint in hints if hint["form"] == "plain")))
    return Space(_parameters(task, target), lambda params: _bounds(task, params, target), hints)


def _parameters(task: LayerTensors, target: Target) -> list[Parameter]:
    layer = task.layer
    outputs = layer.out_channels if is_depthwise(task) else layer.group_out_channels
    divisors = {size for size in range(1, 25) if outputs % size == 0}
    # With groups, a work-item's channels must not straddle two of them.
    item_k = (
        divisors if layer.groups > 1 else divisors | {2, 4, 8, 16, ceil_div(outputs, ceil_div(outputs, 8))}
    )
    group_k = {1, 2, 3, 4, 8, 12, 16, 32, 64}
    if is_depthwise(task):  # a work-group that spans all channels reads whole rows of memory
        spans = (outputs // (4 * share) for share in (1, 2, 4) if outputs % (4 * share) == 0)
        group_k |= {span for span in spans if span <= 128}
    inputs = layer.group_in_channels
    step_c = {1, 2, 4, 8, 16} | {size for size in range(1, 33) if inputs % size == 0}
    whole_rows = not is_wide(layer) and layer.dilation[0] <= 2
    taps_y = [size for size in range(1, 12) if layer.kernel[0] % size == 0 and (whole_rows or size == 1)]
    parameters = [
        Parameter("form", ("plain", "halo")),
        Parameter("group_y", covering((1, 2, 4, 8, 16, 32), layer.out_height)),
        Parameter("group_x", covering((1, 2, 4, 7, 8, 16, 32, 64), layer.out_width)),
        Parameter("group_k", covering(group_k, layer.out_channels)),
        Parameter("item_y", covering((1, 2, 4, 7, 8), layer.out_height)),
        Parameter("item_x", covering((1, 2, 3, 4, 6, 7, 8, 12, 16), layer.out_width)),
        Parameter("item_k", covering(item_k, outputs)),
        Parameter("step_c", covering(step_c, inputs)),
        Parameter("taps_y", tuple(taps_y)),
        Parameter("vector", covering((1, 2, 4, 8, 16), native_width(target))[-2:]),
        Parameter("interior", (0, 1), forms=("plain",)),
    ]
    if is_wide(layer):
        taps_x = tuple(size for size in range(1, 64) if layer.kernel[1] % size == 0)
        parameters.append(Parameter("taps_x", taps_x))
    if not task.output.planar and layer.out_channels % 4:
        parameters.append(Parameter("stage", (0, 1), forms=("halo",)))
    if target.half_math and layer.dtype == "f16":
        parameters.append(Parameter("half_math", (0, 1)))
    if layer.quantised and layer.reduction <= EXACT_TERMS:
        parameters.append(Parameter("float_terms", (0, 1)))
    return parameters


def _bounds(task: LayerTensors, params: Params, target: Target) -> Iterator[Bound]:
    layer, blocking = task.layer, Blocking(task, params)
    halo, cpu = params["form"] == "halo", target.kind == "cpu"
    sums = params["item_y"] * params["item_x"] * params["item_k"]
    inner_c = 1 if halo else params["step_c"]
    columns = unrolled_columns(layer, params)
    patch = _patch(task, params)
    multiplies = params["taps_y"] * columns * inner_c * sums
    yield work_group_bound(blocking.items, target)
    yield Bound("sums of a work-item", sums, 128)
    yield Bound("input values of a work-item", patch, _MOST_INPUTS)
    yield register_bound(blocking.items, sums + patch)
    # Compilers for CPUs take seconds over long unrolled code.
    yield Bound("unrolled multiplies", multiplies // (blocking.k_width if cpu else 1), 512 if cpu else 2600)
    yield Bound("rows of a block", blocking.block_y, 2 * layer.out_height)
    yield Bound("columns of a block", blocking.block_x, 2 * layer.out_width)
    yield Bound("channels of a block", blocking.block_k, 2 * layer.out_channels)
    if halo:
        yield local_memory_bound(4 * blocking.local_size, target)
        if layer.groups > 1:
            overhang = blocking.block_k if layer.group_out_channels % blocking.block_k else 0
            yield Bound("channels of a block that does not divide a group", overhang, 0)


def _patch(task: LayerTensors, params: Params) -> int:
    """Returns the input values that a work-item holds at once."""
    layer, halo = task.layer, params["form"] == "halo"
    reach = (unrolled_columns(layer, params) - 1) * layer.dilation[1] + 1
    pixels = (params["item_x"] - 1) * (layer.stride[1] if halo else min(layer.stride[1], reach)) + reach
    channels = 1 if halo else params["item_k"] if is_depthwise(task) else params["step_c"]
    values: int = params["item_y"] * pixels * channels
    return values


def _shrunk(task: LayerTensors, hint: Params) -> Params:
    """Shrinks it until its sums and patch fit Mali's 64 registers, in a work-group of 64 at most."""
    small = {**hint, "item_y": 1, "item_k": min(hint["item_k"], 4), "group_k": min(hint["group_k"], 16)}
    small["step_c"] = min(small["step_c"], task.layer.group_in_channels)
    small["group_x"] = min(small["group_x"], max(1, 64 // (small["group_k"] * small["group_y"])))
    room = 32 if task.layer.quantised else 40
    for name, least in (("item_x", 2), ("step_c", 1), ("item_x", 1)):
        while small[name] > least and small["item_x"] * small["item_k"] + _patch(task, small) > room:
            small[name] //= 2
    return small


def _nvidia_depthwise_hints(layer: Layer, plain: Params, target: Target) -> Iterator[Params]:
    """A small layer waits for one work-item, so that gets as few outputs as fill the device once.

    A larger one gets the block that was best across such layers. They were measured only in f16, on Hopper.
    """
    if target.family != "nvidia" or layer.dtype != "f16":
        return

    def block(item_k: int, item_x: int) -> dict[str, Any]:
        slots = ceil_div(layer.out_channels, item_k)
        group_k = min((32, 16, 8), key=lambda size: round_up(slots, size) - size / 2)
        return {**plain, "item_k": item_k, "item_x": item_x, "group_k": group_k}

    large = layer.kernel[0] > 5  # its rows would not all fit in the registers of a wider block
    for item_k, item_x in ((2, 2), (2, 4)) if large else ((2, 1), (4, 1), (4, 2)):
        hint = block(item_k, item_x)
        rows = layer.batch * round_up(layer.out_height, 4) * ceil_div(layer.out_width, item_x)
        if rows * round_up(ceil_div(layer.out_channels, item_k), hint["group_k"]) <= target.busy_items:
            yield hint
    hint = block(2 if large or layer.stride[1] > 1 else 4, 4)
    yield hint | {"item_y": 1 + large, "group_x": 32 // hint["group_k"]}


def _hints(task: LayerTensors, target: Target) -> list[Params]:
    layer, vector = task.layer, native_width(target)
    outputs, inputs = layer.group_out_channels, layer.group_in_channels
    cpu, planar = target.kind == "cpu", task.input.planar
    crowded = (
        layer.batch * layer.out_height * layer.out_width * layer.out_channels >= 16384 * target.compute_units
    )
    item_k = ceil_div(outputs, ceil_div(outputs, 2 * vector if crowded or cpu else vector))
    if is_depthwise(task):  # the nearest divisor of the channels might be odd, and so fill no vector
        item_k = aligned_width(vector, layer.out_channels) if layer.out_channels % 2 == 0 else vector
    slots = ceil_div(layer.out_channels, item_k)
    group_k = 1 if cpu else min(slots, 2 if planar else 32 if layer.groups > 1 else 8)
    common = {"item_k": item_k, "item_x": 4, "item_y": 1, "taps_y": 1, "vector": vector}
    common |= {"taps_x": 1} if is_wide(layer) else {}
    common["float_terms"] = int(not target.fast_local_memory)  # desktop GPUs multiply integers quickly
    plain = {
        "form": "plain",
        **common,
        "group_k": group_k,
        "group_x": 32 if planar else max(1, 32 // group_k),
    }
    plain |= {"group_y": 2, "step_c": 1 if cpu or planar else 4, "interior": int(cpu)}
    if inputs == 1 and not cpu:
        plain |= {"item_y": 4 if planar else 2, "item_x": 1 if planar else 2, "taps_y": layer.kernel[0]}
    if cpu and item_k <= vector:  # six sums in flight keep both multiply units busy
        plain["item_x"] = 6
    if is_depthwise(task):  # work-items follow memory across the channels
        plain |= {
            "group_k": min(slots, 36),
            "group_x": 1,
            "group_y": 4,
            "taps_y": layer.kernel[0],
        }
        plain["item_y"] = 2 if crowded and not cpu else 1
        fitting = (x for x in (4, 3, 2) if _patch(task, plain | {"item_x": x}) <= _MOST_INPUTS)
        plain["item_x"] = next(fitting, 1)
    group_k = min(ceil_div(outputs, item_k), 8 if crowded else 4)
    halo = {"form": "halo", **common, "group_k": group_k, "group_x": 8, "group_y": max(2, 16 // group_k)}
    halo |= {
        "step_c": ceil_div(inputs, ceil_div(inputs, 8)),
        "item_y": 2 if crowded else 1,
        "stage": int(outputs > 4),
    }
    whole = {**halo, "item_y": 1, "taps_y": layer.kernel[0], "stage": 0}
    strip = whole | {"item_x": 8 if outputs <= 4 else 4, "item_k": min(outputs, 8)}
    small = whole | {"item_x": 2, "item_k": 4, "group_k": 2, "group_y": 8}
    tiled = [halo, strip, small] if crowded else [small, strip, halo]
    # A halo pays where rows of the kernel overlap, and a group has channels enough to fill a block.
    use_halo = target.fast_local_memory and layer.kernel[0] > layer.stride[0]
    use_halo &= layer.groups == 1 or outputs % 32 == 0
    if target.mobile:
        return [_shrunk(task, plain), plain, tiled[0]]
    if is_wide(layer) and inputs == 1 and not cpu:  # a long run of outputs shares the row under the kernel
        long = {
            "taps_x": layer.kernel[1],
            "taps_y": 1,
            "item_k": 1 if planar else 2,
            "item_y": 1,
            "item_x": 8,
        }
        across = (
            {"group_k": 1, "group_x": ceil_div(min(layer.out_width, 64), 8), "group_y": 32}
            if planar
            else {"group_k": 32, "group_x": 1, "group_y": 4}
        )
        return [{**(halo if planar else plain), **long, **across}, plain, tiled[0]]
    if is_depthwise(task) and not cpu:  # tall blocks of one channel read fewer pixels for their registers
        tall = plain | {"item_k": 1, "item_y": 4, "item_x": 2, "group_k": 32, "group_x": 2}
        tall_first = target.fast_local_memory and layer.dtype == "f32"
        measured = list(_nvidia_depthwise_hints(layer, plain, target))
        return [tall, plain, tiled[0]] if tall_first else [*measured, plain, tall, tiled[0]]
    return [*tiled, plain] if use_halo else [plain, tiled[0]]
