"""The launches and buffers of a product whose tiles may each be shared by several work-groups."""

from dataclasses import dataclass

from tuner.kernels.core.plan import Buffer, Launch, Plan, Program
from tuner.kernels.core.space import Bound
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.matmul.product import Product

_ELEMENTS = {"int": "int32", "half": "float16", "float": "float32"}


@dataclass(frozen=True, kw_only=True)
class Parts:
    """A tile's reduction is shared among work-groups as parts.cl describes."""

    tiles: int
    split: int
    join: bool
    items: int
    tile_runs: int
    write_width: int
    counters: int = 1  # of arrivals, for each tile
    launched: tuple[int, int] | None = None  # work-groups and their size, unless each has one part of a tile

    @property
    def runs(self) -> int:
        return ceil_div(self.tile_runs, self.items)

    def defines(self) -> dict[str, int | str]:
        return {
            "ITEMS": self.items,
            "SPLIT": self.split,
            "JOIN": self.join and self.split > 1,
            "RUNS": self.runs,
            "TILE_RUNS": self.tile_runs,
            "WRITE_WIDTH": self.write_width,
        }

    def plan(self, product: Product, code: Program, kernel: str, sums: str, unit: str) -> Plan:
        """`sums` is the C type of the sums, and `unit` does the arithmetic."""
        out, items, tiles = product.out.buffer.name, self.items, self.tiles

        def multiply(*written: str) -> Launch:
            args = (*written, product.lhs.buffer.name, "packed", *product.epilogue.arguments)
            sizes = self.launched or (tiles * self.split, items)
            return Launch(
                "gemm", code, kernel, args, *sizes, product.operations, unit=unit, divisible=not self.launched
            )

        if self.split == 1:
            return Plan(run=(multiply(out),))
        shape = (tiles, self.split, self.runs * items * self.write_width)
        partial = Buffer("partial", "workspace", shape, _ELEMENTS[sums])
        if self.join:
            count = tiles * self.counters
            clear = Launch("clear", code, "clear_arrivals", ("arrived", count), ceil_div(count, items), items)
            arrived = Buffer("arrived", "prepared", (count,), "int32")
            return Plan((partial, arrived), (clear,), (multiply(out, "partial", "arrived"),))
        add = Launch(
            "gemm.sum",
            code,
            "sum_parts",
            (out, "partial", *product.epilogue.arguments),
            tiles * self.runs,
            items,
        )
        return Plan((partial,), run=(multiply("partial"), add))


def can_join(target: Target) -> bool:
    """Says whether a work-group sees what another wrote in one launch, after a fence and an atomic."""
    return target.family in ("nvidia", "cpu")


def split_bound(tiles: int, split: int, target: Target) -> Bound:
    return Bound("work-groups of a split", tiles * split * (split > 1), 32 * max(target.compute_units, 16))
