"""The form `shuffled`: float products with the sub-group shuffles and block reads of Intel's devices."""

from collections.abc import Iterator

from tuner.kernels.core.method import work_group_bound
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import compiled_in
from tuner.kernels.core.space import Bound, Parameter, Params, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.matmul.feature import FLOATS, Feature, with_extensions
from tuner.kernels.matmul.product import Product
from tuner.kernels.weights.pack import Axis, PackedAxis, pack

FORMS = ("shuffled",)
_EXTENSIONS = with_extensions("cl_intel_subgroups", "cl_intel_required_subgroup_size")
FEATURES = {"subgroups": Feature(_EXTENSIONS, FLOATS, {"form": "shuffled", "m0": 2})}


def forms(product: Product, target: Target) -> tuple[str, ...]:
    return FORMS if "subgroups" in target.features and "float" in product.lhs.buffer.element else ()


def parameters(product: Product, target: Target) -> Iterator[Parameter]:
    values = {
        "lanes": (16,),  # the one size that all of Intel's GPUs have
        "m0": covering((1, 2, 4, 6, 7, 8, 12, 16), product.rows),
        "n0": covering((1, 2, 4, 8), ceil_div(product.columns, 16)),
        "subgroups": covering((1, 2, 4, 8), product.rows),
    }
    return (Parameter(name, allowed, "gemm", FORMS) for name, allowed in values.items())


def hints(product: Product, target: Target) -> list[Params]:
    return [{"form": "shuffled", "m0": 8, "n0": 2, "subgroups": 2}]


def bounds(product: Product, params: Params, target: Target) -> Iterator[Bound]:
    yield work_group_bound(params["lanes"] * params["subgroups"], target)
    yield Bound("values of a work-item", params["m0"] * (params["n0"] + 1), 64)
    yield Bound("rows of a work-group", params["m0"] * params["subgroups"], 2 * product.rows)


def plan(product: Product, params: Params, target: Target) -> Plan:
    lanes, items = params["lanes"], params["lanes"] * params["subgroups"]
    block_n, pitch = params["n0"] * lanes, ceil_div(product.lhs.size.channel, lanes) * lanes
    defines = product.defines(params) | {"ITEMS": items, "WRITE_WIDTH": 1}
    defines |= compiled_in(params, "lanes", "m0", "n0", "subgroups")
    code = product.program(target, defines, "shuffled")
    rows, columns = PackedAxis(Axis.ROW, product.taps * pitch), PackedAxis(Axis.COLUMN, block_n)
    digits = [*product.panels(block_n), rows, columns]
    count = product.tiles(params["m0"] * params["subgroups"], block_n)
    args = (product.out.buffer.name, product.lhs.buffer.name, "packed", *product.epilogue.arguments)
    launch = Launch("gemm", code, "gemm_shuffled", args, count, items, product.operations)
    return pack(product.weights, digits, product.tap_pitch(pitch), "float32", target) + Plan(run=(launch,))
