"""The forms that use no local memory, after Arm Compute Library's three GEMM kernels.

`native` reads both matrices row by row, `reshaped_rhs` stores the weights in blocks, and `reshaped` also
copies the left matrix into blocks on every run. `images` is `reshaped_rhs` with the input copied into an
image, since mobile GPUs read those through a cache of their own.
"""

from collections.abc import Iterator

from tuner.kernels.core.method import untuned_launch, work_group_bound
from tuner.kernels.core.plan import Buffer, Launch, Plan
from tuner.kernels.core.source import C_TYPES, EXACT_TERMS, arithmetic, compiled_in, own_vectors, plain_unit
from tuner.kernels.core.space import Bound, Parameter, Params, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import aligned_width, ceil_div
from tuner.kernels.matmul.product import Product, native_width
from tuner.kernels.weights.pack import Axis, PackedAxis, pack, packed_element

FORMS = ("native", "reshaped_rhs", "reshaped", "images")
_BLOCKED = FORMS[1:]
_SIZES = (1, 2, 3, 4, 8, 16)
_TO_IMAGE = "matmul/portable/to_image.cl"
_IMAGE_ROW = 1 << 16  # elements, which gives the widest image that devices have


def forms(product: Product, target: Target) -> tuple[str, ...]:
    lhs, (height, width, _) = product.lhs, _image(product).shape
    fits = width <= min(target.max_image_size[0], _IMAGE_ROW // 4)
    fits &= height <= min(target.max_image_size[1], 2**30 // _IMAGE_ROW)
    suits = lhs.buffer.role == "input" and "float" in lhs.buffer.element and not lhs.planar
    return FORMS if target.mobile and fits and suits and lhs.size.channel % 4 == 0 else FORMS[:-1]


def parameters(product: Product, target: Target) -> Iterator[Parameter]:
    yield Parameter("m0", covering(range(1, 9), product.rows), "gemm", FORMS)
    yield Parameter(
        "n0", covering(_SIZES + (32,) * (native_width(target) > 8), product.columns), "gemm", FORMS
    )
    yield Parameter("k0", covering(_SIZES, product.lhs.size.channel), "gemm", FORMS)
    yield Parameter("items_m", covering((1, 2, 4, 8, 16, 32, 64), product.rows), "gemm", FORMS)
    yield Parameter("items_n", covering((1, 2, 4, 8, 16, 32), product.columns), "gemm", FORMS)
    yield Parameter("h0", covering((1, 2, 4, 8, 16), product.columns), "gemm", _BLOCKED)
    yield Parameter("interleave_rhs", (0, 1), "gemm", _BLOCKED)
    yield Parameter("transpose_rhs", (0, 1), "gemm", _BLOCKED)
    yield Parameter("v0", covering((1, 2, 4, 8, 16), product.rows), "gemm", ("reshaped",))
    yield Parameter("interleave_lhs", (0, 1), "gemm", ("reshaped",))
    if min(target.max_image_size) > 0 and "float" in product.rhs_element:
        yield Parameter("image", (0, 1), "gemm", _BLOCKED)
    if "int" in product.rhs_element:
        yield Parameter("float_terms", (0, 1), "gemm", FORMS)


def hints(product: Product, target: Target) -> list[Params]:
    if target.kind == "cpu":
        # Twelve vectors of sums fill AVX2's sixteen registers, and a work-group reads one block of columns.
        sizes = {
            "m0": 6,
            "n0": 2 * native_width(target),
            "k0": 1,
            "items_m": 16,
            "items_n": 1,
            "h0": 1,
            "v0": 1,
        }
        if product.rhs_element == "float16":
            # Halves are read in pairs. A single one is inserted into a register that may hold a sum, and
            # then waits for that sum, which made some kernels three times as slow.
            sizes |= {"m0": 5, "k0": 2}
    else:
        items_n = min(8, ceil_div(product.columns, 4))
        sizes = {
            # Mali has 64 registers, and 8-bit values that are widened need more of them than floats.
            "m0": 3 if target.mobile and "int" in product.rhs_element else 4,
            "n0": 4,
            "k0": 4,
            "items_m": 64 // items_n,
            "items_n": items_n,
            "h0": items_n,
            "v0": 4,
        }
    flags = {"interleave_rhs": 1, "interleave_lhs": 1, "image": int(target.family == "adreno")}
    flags["float_terms"] = int(target.kind == "cpu" or product.depth <= EXACT_TERMS)
    return [{"form": form, **sizes, **flags} for form in ("reshaped_rhs", "images", "reshaped", "native")]


def bounds(product: Product, params: Params, target: Target) -> Iterator[Bound]:
    m0, n0, k0 = params["m0"], params["n0"], params["k0"]
    blocks_m, blocks_n = ceil_div(product.rows, m0), ceil_div(product.columns, n0)
    yield work_group_bound(params["items_m"] * params["items_n"], target)
    yield Bound("values of a work-item", m0 * n0 + (m0 + n0) * k0, 64 * native_width(target))
    yield Bound("work-items down", params["items_m"], 2 * blocks_m - 1)
    yield Bound("work-items across", params["items_n"], 2 * blocks_n - 1)
    yield Bound("right blocks side by side", params.get("h0", 1), blocks_n)
    yield Bound("left blocks side by side", params.get("v0", 1), blocks_m)
    if params["form"] == "images":
        yield Bound("values short of a texel in a step", -k0 % 4, 0)
    if params.get("image"):
        width, height = target.max_image_size
        yield Bound("values short of a texel in a line", -(k0 if params["transpose_rhs"] else n0) % 4, 0)
        yield Bound("image width", _steps(product, k0) * params["h0"] * n0 * k0 // 4, width)
        yield Bound("image height", product.groups * ceil_div(blocks_n, params["h0"]), height)


def plan(product: Product, params: Params, target: Target) -> Plan:
    m0, n0, k0 = params["m0"], params["n0"], params["k0"]
    blocks_m, blocks_n, steps = ceil_div(product.rows, m0), ceil_div(product.columns, n0), _steps(product, k0)
    h0, v0 = params.get("h0", blocks_n), params.get("v0", 1)
    interleave, transpose = params.get("interleave_rhs", 1), params.get("transpose_rhs", 0)
    image, reshape = params.get("image", 0), params["form"] == "reshaped"
    items = params["items_m"] * params["items_n"]
    vector = native_width(target)
    # A CPU broadcasts a left value from memory for free, but pays to take it out of a vector.
    left = 1 if target.kind == "cpu" else vector
    n_width = aligned_width(vector, n0)
    # A CPU cannot skip a load without a branch, so padding is read from zeros after the weights.
    reads_padding = product.window["PADDED"] and not (image or reshape or product.lhs.planar)
    zero_row = target.kind == "cpu" and reads_padding and "float" in product.rhs_element
    as_input = packed_element(product.lhs.buffer.element)
    defines = product.defines(params) | {
        **own_vectors(target, n_width),
        "ZERO_ROW": zero_row,
        **compiled_in(params, "m0", "n0", "k0", "items_m", "items_n"),
        "ITEMS": items,
        "H0": h0,
        "V0": v0,
        "INTERLEAVE_RHS": interleave,
        "TRANSPOSE_RHS": transpose,
        "RESHAPE_LHS": reshape,
        "RESHAPED_TYPE": C_TYPES[as_input],
        "INTERLEAVE_LHS": params.get("interleave_lhs", 0),
        "TRANSPOSE_LHS": not transpose,  # exactly one side is transposed, so both run along the same index
        "IMAGE": image,
        "LOAD_WIDTH": product.load_width(aligned_width(left, m0), aligned_width(left, k0)),
        "LINE_WIDTH": aligned_width(left, k0 if transpose else m0),
        "RHS_WIDTH": 4 if image else aligned_width(vector, k0 if transpose else n0),
        "N_WIDTH": n_width,
        "WRITE_WIDTH": product.write_width(aligned_width(vector, m0), n_width),
    }
    if params["form"] == "images":
        size = product.lhs.size
        strides = {"N": size.y * _IMAGE_ROW, "H": _IMAGE_ROW, "W": size.group * size.channel}
        defines |= {f"IN_STRIDE_{axis}": stride for axis, stride in strides.items()}
        defines |= {"LHS_IMAGE": True, "IN_START": 0}
    code = product.program(target, defines, "portable/blocks")

    line, within = PackedAxis(Axis.ROW, k0), PackedAxis(Axis.COLUMN, n0)
    if transpose:
        line, within = within, line
    abreast = PackedAxis(Axis.COLUMN, h0, n0)
    step = (line, abreast, within) if interleave else (abreast, line, within)
    digits = [*product.panels(h0 * n0), PackedAxis(Axis.ROW, steps, k0), *step]
    pitch = product.tap_pitch(steps // product.taps * k0)
    sizes = {"image_width": image * steps * h0 * n0 * k0 // 4, "zeros": zero_row * product.lhs.size.channel}
    result = pack(product.weights, digits, pitch, as_input if image else product.rhs_element, target, **sizes)

    lhs = product.lhs.buffer.name
    if reshape:
        shape = (product.groups, ceil_div(blocks_m, v0), steps * v0 * m0 * k0)
        count = ceil_div(product.groups * blocks_m * steps, items)
        copy = Launch(
            "gemm.reshape", code, "reshape_lhs", ("reshaped", lhs, *product.epilogue.arguments), count, items
        )
        result += Plan((Buffer("reshaped", "workspace", shape, as_input),), run=(copy,))
        lhs = "reshaped"
    if params["form"] == "images":
        result, lhs = result + _to_image(product, target), "image"
    count = product.tiles(m0 * params["items_m"], n0 * params["items_n"])
    args = (product.out.buffer.name, lhs, "packed", *product.epilogue.arguments)
    unit = plain_unit(defines)
    multiply = Launch("gemm", code, "gemm_blocks", args, count, items, product.operations, unit=unit)
    return result + Plan(run=(multiply,))


def _image(product: Product) -> Buffer:
    size = product.lhs.size
    shape = (size.batch * size.y, size.x * size.group * size.channel // 4, 4)
    return Buffer("image", "workspace", shape, product.lhs.buffer.element, image=True)


def _to_image(product: Product, target: Target) -> Plan:
    image, lhs = _image(product), product.lhs
    defines = arithmetic(image.element) | lhs.defines("IN") | {"LOAD_WIDTH": lhs.channel_width(4)}
    args, texels = ("image", lhs.buffer.name), image.shape[0] * image.shape[1]
    copy = untuned_launch("gemm.image", "to_image", args, texels, target, defines, _TO_IMAGE)
    return Plan((image,), run=(copy,))


def _steps(product: Product, k0: int) -> int:
    return product.taps * ceil_div(product.lhs.size.channel, k0)
