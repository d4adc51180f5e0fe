"""Direct convolution: no workspace, one launch. It suits few channels, large kernels and groups."""

from tuner.kernels.core.method import Method
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import C_TYPES, arithmetic, compiled_in, own_vectors, plain_unit
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, aligned_width, ceil_div, round_up
from tuner.kernels.methods.direct.blocking import Blocking, fits_at_once, unrolled_columns
from tuner.kernels.methods.direct.space import space
from tuner.kernels.weights.pack import Axis, PackedAxis, Weights, pack, packed_element

_COMPILED_IN = ("group_y", "group_x", "group_k", "item_y", "item_x", "item_k", "step_c", "taps_y")


def _plan(task: LayerTensors, params: Params, target: Target) -> Plan:
    layer, out, blocking = task.layer, task.output, Blocking(task, params)
    vector, item_k, k_width = params["vector"], params["item_k"], blocking.k_width
    halo, stage = params["form"] == "halo", params.get("stage", 0)
    # Taking whole vectors in turn lets neighbouring work-items write neighbouring channels.
    dealt = layer.groups == 1 and item_k % k_width == 0
    item_stride, vector_stride = (k_width, params["group_k"] * k_width) if dealt else (item_k, k_width)
    if out.planar:
        write_width = out.row_width(aligned_width(vector, params["item_x"]))
    else:
        write_width = 1 if stage else aligned_width(k_width, item_k, *out.stride[:3])
    load_width = task.input.channel_width(aligned_width(vector, params["step_c"]))
    tile_loads = ceil_div(blocking.tile_h * blocking.tile_w * params["step_c"] // load_width, blocking.items)
    element = packed_element(task.element, centred=task.centred)
    defines = {
        **arithmetic(task.element, bool(params.get("half_math"))),
        **own_vectors(target, k_width),
        **task.input.defines("IN"),
        **out.defines("OUT"),
        **task.window_defines(),
        **task.epilogue.defines,
        **compiled_in(params, *_COMPILED_IN),
        **compiled_in(vars(blocking), "items", "depthwise", "k_width", "row_width", "local_size"),
        **compiled_in(vars(blocking), "tile_h", "tile_w", "tile_pitch", "tile_plane", "tile_size"),
        "RHS_TYPE": C_TYPES[element],
        "IN_PLANAR": task.input.planar,
        "FLOAT_TERMS": params.get("float_terms", 0),
        "HALO": halo,
        "FITS_AT_ONCE": fits_at_once(task, params),
        "STAGE": stage,
        "INTERIOR": params.get("interior", 0),
        "TAPS_X": unrolled_columns(layer, params),
        "ITEM_STRIDE": item_stride,
        "VECTOR_STRIDE": vector_stride,
        "LOAD_WIDTH": load_width,
        "COPY_WIDTH": aligned_width(vector, blocking.chunk_weights),
        "WRITE_WIDTH": write_width,
        "WRITE_CHANNELS": not out.planar,
        "BURST": 1
        if target.kind == "cpu" or not halo
        else ceil_div(tile_loads, ceil_div(tile_loads, 4 if load_width > 2 else 8)),
        "LOCAL_ALIGNMENT": 4 * vector,
    }
    weights = Weights.given(task, grouped=False)
    blocks_k, channels = (
        ceil_div(layer.out_channels, blocking.block_k),
        round_up(weights.channels, params["step_c"]),
    )
    digits = [
        PackedAxis(Axis.COLUMN, blocks_k, blocking.block_k),
        PackedAxis(Axis.ROW, channels),
        PackedAxis(Axis.ROW, weights.taps, channels),
        PackedAxis(Axis.COLUMN, blocking.vectors, vector_stride),
        PackedAxis(Axis.COLUMN, params["group_k"], item_stride),
        PackedAxis(Axis.COLUMN, k_width),
    ]
    blocks = ceil_div(layer.out_height, blocking.block_y) * ceil_div(layer.out_width, blocking.block_x)
    code = task.epilogue.program(target, defines, "methods/direct/direct.cl")
    args = ("output", "input", "packed", *task.epilogue.arguments)
    count, unit = layer.batch * blocks * blocks_k, plain_unit(defines)
    launch = Launch("direct", code, "direct", args, count, blocking.items, layer.operations, unit=unit)
    return pack(weights, digits, channels, element, target) + Plan(run=(launch,))


METHOD = Method("direct", space, _plan)
