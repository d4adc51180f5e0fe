"""8-bit products in registers, on devices with an instruction for four at once.

The form `dots` takes the first such instruction that the device has. Two more forms each take a vendor's own.
"""

import re
from collections.abc import Iterator

from tuner.kernels.core.method import work_group_bound
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import compiled_in
from tuner.kernels.core.space import Bound, Parameter, Params, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import aligned_width, ceil_div
from tuner.kernels.matmul.feature import BYTES, Feature, with_extensions
from tuner.kernels.matmul.int8.column_terms import dot_defines, with_column_terms
from tuner.kernels.matmul.product import Product
from tuner.kernels.weights.pack import Axis, PackedAxis, pack

# Each with its feature, and its DOT in dot.cl.
VENDORS = {"dots_arm": ("dot_arm_accumulate", 4), "dots_qcom": ("dot_qcom", 5)}
FORMS = ("dots", *VENDORS)
FEATURES = {
    "dot_nvidia": Feature(lambda claims: claims.nvidia >= 61, BYTES, {"form": "dots"}),
    **{
        name: Feature(with_extensions(extension), BYTES, {"form": form})
        for name, extension, form in (
            ("dot_khr", "cl_khr_integer_dot_product", "dots"),
            ("dot_arm", "cl_arm_integer_dot_product_int8", "dots"),
            ("dot_arm_accumulate", "cl_arm_integer_dot_product_accumulate_int8", "dots_arm"),
            ("dot_qcom", "cl_qcom_dot_product8", "dots_qcom"),
        )
    },
}


def forms(product: Product, target: Target) -> tuple[str, ...]:
    element = product.lhs.buffer.element
    own = (form for form, (feature, _) in VENDORS.items() if feature in target.features)
    return (*FORMS[: bool(dot_defines(target, element))], *own) if element.endswith("int8") else ()


def is_emulated(target: Target) -> bool:
    """Mesa offers a dot product on any GPU.

    Of mobile ones, it has the instruction for Valhall from 25.2 on.
    """
    version = tuple(map(int, re.findall("[0-9]+", target.driver)[:2]))
    real = target.family in ("mali-valhall", "mali-5th-gen") and version >= (25, 2)
    return target.is_mesa and target.mobile and not real


def parameters(product: Product, target: Target) -> Iterator[Parameter]:
    values = {
        "m0": covering(range(1, 9), product.rows),
        "n0": covering((1, 2, 3, 4, 8, 16), product.columns),
        "words": covering((1, 2, 4), ceil_div(product.lhs.size.channel, 4)),
        "items_m": covering((1, 2, 4, 8, 16, 32, 64), product.rows),
        "items_n": covering((1, 2, 4, 8, 16, 32), product.columns),
    }
    return (Parameter(name, allowed, "gemm", FORMS) for name, allowed in values.items())


def hints(product: Product, target: Target) -> list[Params]:
    items_n = min(8, ceil_div(product.columns, 4))
    words = 2 if target.mobile else 4
    # Mesa unrolls a short loop whole, and four rows then no longer fit in a Mali's registers.
    m0 = 3 if target.is_mesa and target.mobile else 4
    sizes = {"m0": m0, "n0": 4, "words": words, "items_m": 64 // items_n, "items_n": items_n}
    return [{"form": form, **sizes} for form in reversed(FORMS)]


def bounds(product: Product, params: Params, target: Target) -> Iterator[Bound]:
    m0, n0 = params["m0"], params["n0"]
    yield work_group_bound(params["items_m"] * params["items_n"], target)
    yield Bound("values of a work-item", m0 * (n0 + params["words"]), 128)
    yield Bound("work-items down", params["items_m"], 2 * ceil_div(product.rows, m0) - 1)
    yield Bound("work-items across", params["items_n"], 2 * ceil_div(product.columns, n0) - 1)


def plan(product: Product, params: Params, target: Target) -> Plan:
    n0, items_n, depth = params["n0"], params["items_n"], 4 * params["words"]
    element, items = product.lhs.buffer.element, params["items_m"] * items_n
    across, tap_steps = ceil_div(product.columns, n0 * items_n), ceil_div(product.lhs.size.channel, depth)
    defines = product.defines(params) | dot_defines(target, element)
    if params["form"] in VENDORS:
        defines |= {"DOT": VENDORS[params["form"]][1], "SIGNED": element == "int8"}
    defines |= compiled_in(params, "m0", "n0", "words", "items_m", "items_n")
    defines |= {
        "ITEMS": items,
        "LOAD_WIDTH": product.lhs.channel_width(depth),
        "WRITE_WIDTH": product.out.channel_width(aligned_width(8, n0)),
    }
    code = product.program(target, defines, "int8/dot", "int8/dots")
    digits = [
        *product.panels(n0 * items_n),
        PackedAxis(Axis.ROW, product.taps * tap_steps, depth),
        PackedAxis(Axis.COLUMN, n0),
        PackedAxis(Axis.COLUMN, items_n, n0),
        PackedAxis(Axis.ROW, depth),
    ]
    packing = pack(product.weights, digits, product.tap_pitch(tap_steps * depth), element, target)
    count = product.tiles(params["m0"] * params["items_m"], n0 * items_n)
    args = (product.out.buffer.name, product.lhs.buffer.name, "packed", *product.epilogue.arguments)
    launch = Launch("gemm", code, "gemm_dots", args, count, items, product.operations, unit="dot_int8")
    return with_column_terms(packing, product, across * items_n * n0, target) + Plan(run=(launch,))
