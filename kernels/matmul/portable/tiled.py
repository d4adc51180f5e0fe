"""The form `tiled`: blocks of both matrices pass through local memory. It suits desktop GPUs."""

from collections.abc import Iterator

from tuner.kernels.core.method import local_memory_bound, register_bound, work_group_bound
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.source import compiled_in, own_vectors, plain_unit
from tuner.kernels.core.space import Bound, Parameter, Params, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import aligned_width, ceil_div, round_up
from tuner.kernels.matmul.parts import Parts, can_join, split_bound
from tuner.kernels.matmul.product import Product, native_width
from tuner.kernels.weights.pack import Axis, PackedAxis, pack

FORMS = ("tiled",)


def forms(product: Product, target: Target) -> tuple[str, ...]:
    return FORMS


def parameters(product: Product, target: Target) -> Iterator[Parameter]:
    values = {
        "group_m": covering((1, 2, 4, 8, 16, 32, 64), product.rows),
        "group_n": covering((1, 2, 4, 8, 16, 32), product.columns),
        "item_m": covering((1, 2, 4, 6, 7, 8, 12, 16), product.rows),
        "item_n": covering((1, 2, 4, 8, 16), product.columns),
        "step_k": covering((4, 8, 16, 32), product.depth),
        "slices": covering((1, 2, 4, 8, 16), product.depth // 8),
        "split": covering((1, 2, 3, 4, 6, 8, 9, 12, 16, 18, 24, 32), product.depth // 32),
        "buffers": (1, 2),
        "vector": covering((1, 2, 4, 8, 16), native_width(target))[-2:],
    }
    if not product.lhs.planar:
        values["k_major"] = (0, 1)
    if can_join(target):
        values["sum_kernel"] = (0, 1)
    return (Parameter(name, allowed, "gemm", FORMS) for name, allowed in values.items())


def hints(product: Product, target: Target) -> list[Params]:
    """Yields tile shapes from large to small, each with the reduction shared to fill the device."""
    ranked = []
    for group_m, group_n, item_m, item_n in (
        (16, 16, 8, 8),
        (16, 8, 8, 8),
        (16, 8, 4, 8),
        (8, 16, 8, 4),
        (8, 8, 6, 4),
        (4, 4, 6, 8),
        (16, 8, 4, 4),
        (8, 8, 4, 4),
        (8, 4, 4, 4),
        (32, 2, 4, 4),
        (64, 1, 2, 4),
    ):
        if target.family == "intel" and item_m * item_n > 24:  # its compiler spills some of the larger ones
            continue
        tiles = product.tiles(group_m * item_m, group_n * item_n)
        items, slices, split = group_m * group_n, 1, 1
        while (
            tiles * items * slices * split < 256 * target.compute_units
            and product.depth >= 64 * slices * split
        ):
            if items * slices < 256 and item_m * item_n * items * slices <= 4096 and slices < 8:
                slices *= 2
            else:
                split *= 2
        # Cycles of the busiest unit: a work-item spends about eight on each value that it reads.
        rounds = ceil_div(tiles * split, target.compute_units)
        per_step = items * (item_m * item_n + 3 * (item_m + item_n)) + 12 * (
            group_m * item_m + group_n * item_n
        )
        cost = rounds * per_step * (product.depth / split + 32) + 150_000 * (split > 1)
        hint = {"form": "tiled", "group_m": group_m, "group_n": group_n, "item_m": item_m, "item_n": item_n}
        hint |= {
            "step_k": 8 if item_n == 8 or slices > 1 or target.family == "intel" else 16,
            "slices": slices,
            "split": split,
            "buffers": 2,
        }
        ranked.append(
            (cost, hint | {"vector": native_width(target), "k_major": int(item_n == 8), "sum_kernel": 0})
        )
    return [hint for _, hint in sorted(ranked, key=lambda entry: entry[0])[:4]]


def bounds(product: Product, params: Params, target: Target) -> Iterator[Bound]:
    tiling = _Tiling(product, params)
    sums = params["item_m"] * params["item_n"]
    staged = ceil_div((tiling.block_m + tiling.block_n) * tiling.block_k, tiling.items)
    yield work_group_bound(tiling.items, target)
    yield local_memory_bound(4 * tiling.local_size, target)
    yield Bound("sums of a work-item", sums, 64 if target.family == "intel" else 128)
    yield Bound("values that a work-item loads in a step", staged, 64)
    yield register_bound(tiling.items, sums + staged)
    yield Bound("unrolled multiplies", sums * params["step_k"], 2048)
    yield Bound("rows of a tile", tiling.block_m, 2 * product.rows + 6)
    yield Bound("columns of a tile", tiling.block_n, 2 * product.columns + 6)
    yield Bound("depth of a step", tiling.block_k, 2 * product.depth + 2)
    yield Bound(
        "depth before the last part", (params["split"] - 1) * tiling.steps * tiling.block_k, product.depth - 1
    )
    yield Bound("kernels to add up parts", params.get("sum_kernel", 0), params["split"] - 1)
    yield split_bound(tiling.tiles, params["split"], target)


def plan(product: Product, params: Params, target: Target) -> Plan:
    tiling = _Tiling(product, params)
    vector, split = params["vector"], params["split"]
    m_width = aligned_width(vector, params["item_m"]) if tiling.k_major else 1
    n_width = aligned_width(vector, params["item_n"])
    k_width = 1 if tiling.k_major else aligned_width(vector, params["step_k"])
    most_m, most_k = aligned_width(vector, tiling.block_m), aligned_width(vector, tiling.block_k)
    write_width = product.write_width(m_width, n_width)
    parts = Parts(
        tiles=tiling.tiles,
        split=split,
        join=not params.get("sum_kernel", 1),
        items=tiling.items,
        tile_runs=tiling.block_m * tiling.block_n // write_width,
        write_width=write_width,
    )
    defines = product.defines(params) | {
        **parts.defines(),
        **own_vectors(target, n_width),
        **compiled_in(params, "group_m", "group_n", "item_m", "item_n", "step_k", "slices"),
        **compiled_in(vars(tiling), "steps", "buffers", "k_major"),
        **compiled_in(vars(tiling), "lhs_pitch", "lhs_size", "tiles_size", "local_size"),
        "LOCAL_ALIGNMENT": 4 * vector,
        "LOAD_WIDTH": product.load_width(most_m, most_k),
        "RHS_WIDTH": aligned_width(vector, tiling.block_k * tiling.block_n),
        "LHS_WIDTH": m_width * k_width,
        "M_WIDTH": m_width,
        "N_WIDTH": n_width,
        "K_WIDTH": k_width,
    }
    code = product.program(target, defines, "parts", "portable/tiled")
    rows = PackedAxis(Axis.ROW, split * tiling.steps * tiling.block_k)
    digits = [*product.panels(tiling.block_n), rows, PackedAxis(Axis.COLUMN, tiling.block_n)]
    packing = pack(product.weights, digits, product.weights.channels, product.rhs_element, target)
    sums = str(defines["ACC"])
    return packing + parts.plan(product, code, "gemm_tiled", sums, plain_unit(defines))


class _Tiling:
    """Sizes that follow from the parameters. Those of local memory are in elements."""

    def __init__(self, product: Product, params: Params) -> None:
        slices, vector = params["slices"], params["vector"]
        self.block_m = block_m = params["group_m"] * params["item_m"]
        self.block_n = block_n = params["group_n"] * params["item_n"]
        self.block_k = block_k = params["step_k"] * slices
        self.items = params["group_m"] * params["group_n"] * slices
        self.tiles = product.tiles(block_m, block_n)
        self.steps = ceil_div(product.depth, block_k * params["split"])
        self.k_major = bool(params.get("k_major", 1))
        # One vector of padding spreads the rows over the banks of local memory.
        line, lines = (block_m, block_k) if self.k_major else (block_k, block_m)
        self.lhs_pitch = round_up(line, vector) + (0 if product.lhs.planar else vector)
        self.lhs_size = self.lhs_pitch * lines
        self.tiles_size = self.lhs_size + round_up(block_k * block_n, vector)
        self.buffers = min(params["buffers"], self.steps)
        self.local_size = max(self.buffers * self.tiles_size, slices * block_m * block_n if slices > 1 else 0)
