"""The program, the packed weights and the launches of a tile on matrix units. See tile.cl."""

import math
from dataclasses import dataclass
from functools import cached_property

from tuner.kernels.core.method import untuned_launch
from tuner.kernels.core.plan import ITEM_BYTES, Buffer, Plan, Program
from tuner.kernels.core.source import C_TYPES, Defines, arithmetic
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.matmul.int8.column_terms import dot_defines, with_column_terms
from tuner.kernels.matmul.mma.shape import TileShape, halo_taps, pixel_pieces
from tuner.kernels.matmul.parts import Parts
from tuner.kernels.matmul.product import Product


@dataclass(frozen=True)
class Tile:
    product: Product
    params: Params
    shape: TileShape
    target: Target

    @cached_property
    def parts(self) -> Parts:
        shape = self.shape
        columns = 4 * self._run_columns if shape.narrow else shape.block_n
        return Parts(
            tiles=shape.tiles(self.product),
            split=self.params["parts"],
            join=True,
            items=shape.items,
            tile_runs=shape.block_m * columns // self._write_width,
            write_width=self._write_width,
        )

    def program(self, more: Defines, *first: str, last: str) -> Program:
        """The files `first` and `last` are the kernel's own, ahead of the shared ones and after them."""
        product, shape, size = self.product, self.shape, self.product.element_bytes
        defines = product.defines({}) | self.parts.defines()
        defines |= {name.upper(): value for name, value in vars(shape).items()}
        defines |= {
            "ELEMENT_BYTES": size,
            "COPY_BYTES": size * product.lhs.channel_width((16 if shape.fold == 1 else 4) // size),
            **({"BIAS": False} if size == 1 else {}),  # it is among the packed scalings
            "CACHED": self.params.get("cached", 1),
            "RUN_COLUMNS": self._run_columns,
            **dot_defines(self.target, self._element),
            **more,
        }
        files = ["mma/ptx", *first, "parts", *["int8/dot"] * ("DOT" in defines), "mma/gather"]
        files += [*["mma/scaling"] * (size == 1), "mma/tile", last, "mma/read_ahead"]
        return product.program(self.target, defines, *files)

    def plan(self, code: Program, kernel: str, parts: Parts) -> Plan:
        unit = {1: "mma_int8", 2: "mma_f16", 4: "mma_tf32"}[self.product.element_bytes]
        unit, sums = "mma_f32" if self.shape.corrected else unit, arithmetic(self._element)["ACC"]
        return self._packing() + parts.plan(self.product, code, kernel, sums, unit)

    @property
    def _element(self) -> str:
        return self.product.lhs.buffer.element

    @property
    def _write_width(self) -> int:
        shape, out = self.shape, self.product.out
        if not shape.staged:
            of_lane = self._run_columns if shape.narrow else 2 * shape.frags_n
            return out.channel_width(math.gcd(of_lane, 8, 16 // ITEM_BYTES[out.buffer.element]))
        if out.planar:
            return out.row_width(math.gcd(4, shape.strip)) if shape.halo else out.pixel_width(4)
        return out.channel_width(4)

    @property
    def _run_columns(self) -> int:
        if self.shape.narrow:
            return ceil_div(self.product.columns, 4)
        return 2 if self.shape.staged else max(2, self._write_width)

    def _packing(self) -> Plan:
        product, shape, target = self.product, self.shape, self.target
        element, weights = self._element, product.weights
        steps, blocks_n = self.params["parts"] * shape.steps, ceil_div(product.columns, shape.block_n)
        count = product.groups * blocks_n * steps * shape.rhs_bytes // ITEM_BYTES[element]
        defines = arithmetic(element) | {
            "IN_TYPE": C_TYPES[weights.element],
            "OUT_TYPE": C_TYPES[element],
            "ELEMENT_BYTES": ITEM_BYTES[element],
            "WARPGROUPS": shape.warpgroups,
            "RESTS": shape.packs_rests,
            "GAP": "WEIGHT_ZERO" if "int" in element else 0,
            "ROUND_TO_TF32": element == "float32" and not shape.corrected,
        }
        kernel_x = product.window["KERNEL_X"]
        args = (
            *("packed", weights.buffer, "epilogue", count, shape.frags_n, self._run_columns, shape.warps_n),
            *(shape.step_pieces, shape.step_taps * shape.chunk_pieces),
            *(shape.chunk_steps if shape.halo else steps, steps, blocks_n),
            shape.chunk_pieces if shape.halo else pixel_pieces(product),
            *(kernel_x, halo_taps(product, shape.narrow)[2] if shape.halo else kernel_x, shape.fold),
            4 * self._run_columns if shape.narrow else blocks_n * shape.block_n,
            *(weights.taps, product.lhs.size.channel, weights.channels, weights.columns, *weights.strides),
        )
        launch = untuned_launch("pack", "pack_fragments", args, count, target, defines, "matmul/mma/pack.cl")
        packing = Plan((Buffer("packed", "prepared", (count,), element),), (launch,))
        if "int" in element:
            pitch = blocks_n * shape.block_n
            return with_column_terms(packing, product, pitch, target, "mma/pack_scalings", ints=2)
        return packing
