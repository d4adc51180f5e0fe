"""The parameters of attention. attention.cl and mma.cl say what they mean."""

from collections.abc import Iterator
from typing import NamedTuple

from tuner.kernels.core.method import local_memory_bound, register_bound, work_group_bound
from tuner.kernels.core.space import Bound, Parameter, Params, Space, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div, round_up
from tuner.kernels.matmul.mma.space import most_local_bytes
from tuner.kernels.matmul.product import native_width
from tuner.kernels.matmul.wgmma.schedule import LOCAL_BYTES

PORTABLE, MMA, WGMMA = "portable", "mma", "wgmma"
_MOST_VALUES = 224  # that a GPU's work-item keeps in registers
_PRIVATE_BYTES = 1 << 17  # of a CPU's work-group, which lie on a thread's stack


class AttentionSizes(NamedTuple):
    batches: int
    queries: int
    keys: int
    depth: int
    value_depth: int
    most_width: int  # of a vector of queries
    alignment: int  # in elements, of every row of the three operands
    halves: bool

    def mma_bytes(self, params: Params) -> int:
        stage: int = params["parts"] * params["tile"]
        row_bytes = sum(2 * round_up(depth, 64) for depth in (self.depth, self.value_depth))
        kept: int = params["parts"] * params["warps"] * params["fragments"]
        results_bytes = kept * 64 * (round_up(self.value_depth, 16) + 8)
        aligning: int = 1024 * (params["form"] == WGMMA)
        return max(min(2, ceil_div(self.keys, stage)) * stage * row_bytes, results_bytes) + aligning


def tiling(params: Params) -> Params:
    """Gives the form `wgmma` the parameters of `mma`, whose kernel it shares."""
    return (
        {**params, "warps": 4 * params["warpgroups"], "fragments": 1} if params["form"] == WGMMA else params
    )


def attention_space(sizes: AttentionSizes, target: Target, *, plainest: bool = False) -> Space:
    """Sharing a query needs barriers, which are slow on a CPU."""
    on_cpu = target.kind == "cpu"
    on_units = sizes.halves and sizes.alignment >= 8 and "mma" in target.features and not plainest

    def up_to(most: int) -> tuple[int, ...]:
        return tuple(1 << power for power in range(most.bit_length()))

    portable = {
        "width": up_to(min(sizes.most_width, 16 if on_cpu else 4)),
        "slots": up_to(4 if on_cpu else 64),
        "parts": up_to(1 if on_cpu else 64),
        "block": (1, 2, 4, 8),
        "rounds": up_to(16 if on_cpu else 4),
        "step": up_to(min(sizes.alignment, 8)),
    }
    units = (MMA, WGMMA)[
        : on_units * (1 + ("wgmma" in target.features and max(sizes.depth, sizes.value_depth) <= 256))
    ]
    of_units = [
        Parameter("warps", (1, 2, 4, 7, 8), forms=(MMA,)),
        Parameter("warpgroups", (1, 2, 3, 4), forms=(WGMMA,)),
        Parameter("parts", (1, 2, 3, 4, 5, 7, 8), forms=units),
        Parameter("fragments", (1, 2), forms=(MMA,)),
        Parameter("tile", covering((16, 32, 48, 64, 80, 112, 128), sizes.keys), forms=units),
    ]
    parameters = [
        Parameter("form", (PORTABLE, *units)),
        *(Parameter(name, values, forms=(PORTABLE,)) for name, values in portable.items()),
        *(one for one in of_units if set(one.forms) & set(units)),
    ]

    def bounds(params: Params) -> Iterator[Bound]:
        return (_portable_bounds if params["form"] == PORTABLE else _mma_bounds)(
            tiling(params), sizes, target
        )

    if plainest:
        return Space(parameters, bounds, [dict.fromkeys(portable, 1) | {"form": PORTABLE}])
    guesses = [one for one in _mma_guesses(sizes, target) if one["form"] in units]
    return Space(parameters, bounds, [*guesses, *_guesses(sizes, target)])


def _portable_bounds(params: Params, sizes: AttentionSizes, target: Target) -> Iterator[Bound]:
    width, slots, parts, block = (params[name] for name in ("width", "slots", "parts", "block"))
    shared = width * (sizes.depth + parts * params["rounds"] * block + parts)
    outputs = width * round_up(sizes.value_depth, parts * block) // parts
    yield work_group_bound(slots * parts, target)
    yield Bound("elements that are read at once", params["step"], block)
    if parts == 1:
        yield Bound("bytes of private memory", 4 * slots * (shared + outputs), _PRIVATE_BYTES)
    else:
        yield local_memory_bound(4 * slots * shared, target)
        yield Bound("values of a work-item", outputs + width * block, _MOST_VALUES)
        yield register_bound(slots * parts, outputs + 2 * width * block)


def _mma_bounds(params: Params, sizes: AttentionSizes, target: Target) -> Iterator[Bound]:
    values = params["fragments"] * (sizes.depth // 4 + sizes.value_depth // 2 + params["tile"] // 2)
    items = 32 * params["warps"] * params["parts"]
    yield work_group_bound(items, target)
    yield register_bound(items, values + 16)
    yield Bound("pieces of a row", round_up(max(sizes.depth, sizes.value_depth), 16) // 8, items)
    yield Bound("keys before the last part", (params["parts"] - 1) * params["tile"], sizes.keys - 1)
    most_bytes = LOCAL_BYTES if params["form"] == WGMMA else most_local_bytes(target)
    yield Bound("bytes of local memory", sizes.mma_bytes(params), most_bytes)
    yield Bound("values of a work-item", values, _MOST_VALUES - 16)


def _guesses(sizes: AttentionSizes, target: Target) -> Iterator[Params]:
    if target.kind == "cpu":  # eight sums keep both of a core's units busy
        lanes, step = native_width(target), 4 if sizes.halves else 1
        yield {"form": PORTABLE, "width": 2 * lanes, "block": 4, "rounds": 16, "step": step, "slots": 1}
        yield {"form": PORTABLE, "width": lanes, "block": 8, "rounds": 8, "step": step, "slots": 1}
        return
    if target.is_large_gpu and sizes.batches * sizes.queries * 32 <= target.busy_items:
        # So few queries fill the device only if each has a whole warp.
        block = 4 if sizes.alignment >= 4 else 2
        yield {"form": PORTABLE, "width": 1, "slots": 4, "parts": 32, "block": block, "step": 4, "rounds": 1}
    parts, items = min(ceil_div(sizes.value_depth, 4), 32), 64 if target.mobile else 128
    busy = sizes.batches * sizes.queries * parts >= 4 * target.busy_items
    for width in (4, 2) if busy and not target.mobile else (2, 4):
        yield {
            "form": PORTABLE,
            "width": width,
            "slots": items // parts,
            "parts": parts,
            "block": 4,
            "step": 4,
            "rounds": 1,
        }


def _mma_guesses(sizes: AttentionSizes, target: Target) -> Iterator[Params]:
    """Of the larger tiles, the first guess is the one that pads the keys least.

    Few queries leave most of the device idle, unless several warps share the keys of each.
    """
    if (crowd := ceil_div(sizes.batches * ceil_div(sizes.queries, 16), target.compute_units)) <= 4:
        parts = min(ceil_div(sizes.keys, 32), 4)
        yield {
            "form": MMA,
            "warps": crowd,
            "parts": parts,
            "fragments": 1,
            "tile": min(round_up(ceil_div(sizes.keys, parts), 16), 64),
        }
    tile = min((64, 48, 80, 32), key=lambda one: round_up(sizes.keys, one) + 16 * ceil_div(sizes.keys, one))
    busy = sizes.batches * ceil_div(sizes.queries, 128) >= 4 * target.compute_units and sizes.queries >= 512
    if sizes.keys >= 1024 and sizes.batches * ceil_div(sizes.queries, 128) < 0.75 * target.compute_units:
        yield {"form": WGMMA, "warpgroups": 1, "parts": 2, "tile": tile}
    for warpgroups in (2, 1) if round_up(sizes.queries, 128) < 1.2 * round_up(sizes.queries, 64) else (1,):
        yield {"form": WGMMA, "warpgroups": warpgroups, "parts": 1, "tile": tile}
    for fragments in (2, 1) if busy else (1, 2):
        yield {"form": MMA, "warps": 4, "parts": 1, "fragments": fragments, "tile": tile}
