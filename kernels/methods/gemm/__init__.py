"""GEMM: im2col writes the left matrix out, unless the input already is that matrix."""

from collections.abc import Iterator
from dataclasses import replace

from tuner.kernels import matmul
from tuner.kernels.core.method import Method, work_group_bound
from tuner.kernels.core.plan import ITEM_BYTES, Launch, Plan
from tuner.kernels.core.source import program
from tuner.kernels.core.space import Bound, Parameter, Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, aligned_width, ceil_div, matrices, round_up
from tuner.kernels.matmul.product import Product, native_width
from tuner.kernels.weights.pack import Weights


def _product(task: LayerTensors) -> Product:
    in_place = Product.in_place(task)
    if in_place.is_matrix:
        return in_place
    planar = task.input.planar
    depth = round_up(in_place.depth, 1 if planar else 16 // ITEM_BYTES[task.element])  # rows of whole vectors
    matrix = matrices("columns", task.element, task.layer.groups, in_place.rows, depth, planar=planar)
    # Its rows are counted as the output's pixels.
    size, row = task.output.size, matrix.stride.x
    stride = matrix.stride._replace(batch=size.y * size.x * row, y=size.x * row)
    matrix = replace(matrix, size=size._replace(channel=depth), stride=stride)
    return Product(matrix, Weights.given(task), task.output, epilogue=task.epilogue)


def _space(task: LayerTensors, target: Target) -> Space:
    product = _product(task)
    parameters = matmul.parameters(product, target)
    if product.lhs is not task.input:
        parameters.append(Parameter("im2col_items", (16, 32, 64, 128, 256), "im2col"))
        parameters.append(Parameter("im2col_pieces", (1, 2, 4), "im2col"))

    def bounds(params: Params) -> Iterator[Bound]:
        yield from matmul.bounds(product, params, target)
        yield work_group_bound(params.get("im2col_items", 1), target)

    return Space(
        parameters, bounds, lambda: [{"im2col_items": 128, **hint} for hint in matmul.hints(product, target)]
    )


def _plan(task: LayerTensors, params: Params, target: Target) -> Plan:
    product = _product(task)
    multiply = matmul.plan(product, params, target)
    if product.lhs is task.input:
        return multiply
    matrix, items, pieces = product.lhs, params["im2col_items"], params["im2col_pieces"]
    width = aligned_width(native_width(target), matrix.buffer.shape[-1])
    defines = Product.in_place(task).defines({}) | {
        "ITEMS": items,
        "PIECES": pieces,
        "MATRIX_DEPTH": product.depth,
        "LOAD_WIDTH": task.input.channel_width(width),
        "WRITE_WIDTH": width,
        "FINISH": False,
    }
    code = program(target, defines, "matmul/operand.cl", "methods/gemm/im2col.cl")
    groups = ceil_div(product.groups * product.rows * product.depth // width, items * pieces)
    im2col = Launch("im2col", code, "im2col", ("columns", "input", "epilogue"), groups, items)
    return Plan((matrix.buffer,), run=(im2col,)) + multiply


METHOD = Method("gemm", _space, _plan)
