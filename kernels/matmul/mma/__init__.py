"""The forms `mma` and `mma_halo`, which use NVIDIA's matrix units through inline PTX."""

import math
from dataclasses import fields

from tuner.kernels.core.method import largest_work_group
from tuner.kernels.core.plan import ITEM_BYTES, Buffer, Launch, Plan
from tuner.kernels.core.source import C_TYPES, arithmetic, program
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.matmul.int8.column_terms import dot_defines, with_column_terms
from tuner.kernels.matmul.mma.shape import Shape, element_bytes, pixel_pieces
from tuner.kernels.matmul.mma.space import FORMS, bounds, forms, hints, parameters
from tuner.kernels.matmul.parts import Parts
from tuner.kernels.matmul.product import Product

__all__ = ["FORMS", "bounds", "forms", "hints", "parameters", "plan"]

_COMPILED_IN = ("warps_m", "warps_n", "warps_k", "frags_m", "frags_n")


def plan(product: Product, params: Params, target: Target) -> Plan:
    shape, out, element = Shape.of(product, params), product.out, product.lhs.buffer.element
    size, quantised, tf32 = element_bytes(product), "int" in element, bool(params.get("tf32"))
    if not shape.staged:
        write_width = out.channel_width(
            math.gcd(2 * params["frags_n"], 8, 16 // ITEM_BYTES[out.buffer.element])
        )
    elif out.planar:
        write_width = out.row_width(math.gcd(4, shape.strip)) if shape.halo else out.pixel_width(4)
    else:
        write_width = out.channel_width(4)
    run_frags = 1 if shape.staged else ceil_div(write_width, 2)
    parts = Parts(
        tiles=shape.tiles(product),
        split=params["parts"],
        join=True,
        items=32 * params["warps_m"] * params["warps_n"] * params["warps_k"],
        tile_runs=shape.block_m * shape.block_n // write_width,
        write_width=write_width,
    )
    defines = product.defines({}) | parts.defines()
    defines |= {name.upper(): params[name] for name in _COMPILED_IN}
    defines |= {field.name.upper(): getattr(shape, field.name) for field in fields(shape)}
    defines |= {
        "ELEMENT_BYTES": size,
        "COPY_BYTES": size * product.lhs.channel_width((16 if shape.fold == 1 else 4) // size),
        "CACHED": params.get("cached", 1),
        "RUN_FRAGS": run_frags,
        "CORRECTED": element == "float32" and not tf32,
        **dot_defines(target, element),
    }
    own = ("ptx", "gather", *["scaling"] * quantised, "mma")
    files = ["operand", "parts", *["int8/dot"] * ("DOT" in defines), *(f"mma/{name}" for name in own)]
    code = program(target, defines, *(f"matmul/{name}.cl" for name in files))
    unit = "mma_int8" if quantised else "mma_f16" if size == 2 else "mma_tf32" if tf32 else "mma_f32"
    packing = _packing(product, params, shape, run_frags, target)
    return packing + parts.plan(product, code, "gemm_mma", str(defines["ACC"]), unit)


def _packing(product: Product, params: Params, shape: Shape, run_frags: int, target: Target) -> Plan:
    weights, element, items = product.weights, product.lhs.buffer.element, min(64, largest_work_group(target))
    steps, blocks_n = params["parts"] * shape.steps, ceil_div(product.columns, shape.block_n)
    count = product.groups * blocks_n * steps * shape.step_pieces * shape.block_n * 16 // ITEM_BYTES[element]
    defines = arithmetic(element) | {
        "ITEMS": items,
        "IN_TYPE": C_TYPES[weights.element],
        "OUT_TYPE": C_TYPES[element],
        "ELEMENT_BYTES": ITEM_BYTES[element],
        "GAP": "WEIGHT_ZERO" if "int" in element else 0,
        "ROUND_TO_TF32": element == "float32" and params.get("tf32", 0),
    }
    real_pieces, chunk_steps = (
        shape.step_taps * shape.chunk_pieces,
        shape.chunk_steps if shape.halo else steps,
    )
    args = (
        *("packed", weights.buffer, "epilogue", count, params["frags_n"], run_frags, params["warps_n"]),
        *(shape.step_pieces, real_pieces, chunk_steps, steps, blocks_n),
        shape.chunk_pieces if shape.halo else pixel_pieces(product),
        *(int(product.window["KERNEL_X"]), shape.fold, weights.taps, product.lhs.size.channel),
        *(weights.channels, weights.columns, *weights.strides),
    )
    code = program(target, defines, "matmul/mma/pack.cl")
    launch = Launch("pack", code, "pack_fragments", args, ceil_div(count, items), items)
    packing = Plan((Buffer("packed", "prepared", (count,), element),), (launch,))
    if "int" in element:
        return with_column_terms(packing, product, blocks_n * shape.block_n, target)
    return packing
