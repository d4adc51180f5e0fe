"""The parameters of the `wgmma` forms, and their bounds."""

from collections.abc import Iterator

from tuner.kernels.core.space import Bound, Parameter, Params, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.matmul.mma.space import shared_bounds, shared_parameters, suited
from tuner.kernels.matmul.product import Product
from tuner.kernels.matmul.wgmma.schedule import LOCAL_BYTES, REGISTERS, WarpgroupSchedule

FORMS = ("wgmma", "wgmma_halo", "wgmma_narrow")


def forms(product: Product, target: Target) -> tuple[str, ...]:
    return suited(product, FORMS) if "wgmma" in target.features else ()


def parameters(product: Product, target: Target) -> Iterator[Parameter]:
    blocks_m = ceil_div(product.rows, 64)
    values = {
        "warpgroups": covering((1, 2, 3, 4), blocks_m),
        "buffers": (1, 2, 3, 4, 6, 8),
        "batch": (1, 2, 4, 8),
        "stagger": (0, 1),
    }
    yield from (Parameter(name, allowed, "gemm", FORMS) for name, allowed in values.items())
    yield Parameter("frags_m", covering((1, 2, 3, 4), blocks_m), "gemm", FORMS[:2])
    yield Parameter("frags_n", widths(product), "gemm", FORMS[:2])
    yield from shared_parameters(product, FORMS)


def widths(product: Product) -> tuple[int, ...]:
    """They count fragments. Products of 8 bits allow no odd number above three.

    One that pads the columns a little may still be the best, since its tiles may fill the device better.
    """
    frags = ceil_div(product.columns, 8)
    fitting = (width for width in (3, 6, 10, 12, 14, 18, 20, 22, 24, 28) if 20 * (-frags % width) <= frags)
    return covering((1, 2, 4, 8, 16, 32, *fitting), frags)


def bounds(product: Product, params: Params, target: Target) -> Iterator[Bound]:
    return schedule_bounds(product, params, WarpgroupSchedule(product, params, target), target)


def schedule_bounds(
    product: Product, params: Params, schedule: WarpgroupSchedule, target: Target
) -> Iterator[Bound]:
    shape, rounds = schedule.shape, schedule.shape.step_pieces // 2
    registers = REGISTERS[params["warpgroups"]]
    yield Bound("bytes of local memory", shape.local_bytes, LOCAL_BYTES)
    yield Bound("registers of a work-item", schedule.registers, registers.planned)
    yield Bound("registers of one product", 4 * shape.frags_n + 26, registers.at_start)
    yield Bound("unrolled products", shape.frags_m * rounds, 80)
    if shape.corrected:
        yield Bound("rounds that the matrix units add up", rounds, 18)
    yield from shared_bounds(product, params, shape, target)
    # These leave one configuration for each plan.
    yield Bound("buffers", params["buffers"], shape.lhs_buffers + (shape.lhs_buffers in (5, 7)))
    yield Bound("staggering", params["stagger"], min(params["warpgroups"], schedule.passes) - 1)
    yield Bound("rounds of a batch", params["batch"], 2 * rounds - 1)
