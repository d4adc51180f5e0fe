"""Small spaces with the structure of the real ones, and a loop that drives a search over them."""

from collections import deque

from tuner.kernels.core.space import Bound, Parameter, Space

SIZES = (1, 2, 4, 8, 16, 32)
TILED = {"form": "tiled", "group_m": 4, "group_n": 4, "item_m": 2, "item_n": 2}


def _bounds(params):
    if params["form"] == "tiled":
        yield Bound("work-group size", params["group_m"] * params["group_n"], 128)
    yield Bound("sums", params["item_m"] * params["item_n"], 64)


FORMS = Space(
    [
        Parameter("form", ("tiled", "plain", "strips")),
        Parameter("group_m", SIZES, forms=("tiled",)),
        Parameter("group_n", SIZES, forms=("tiled",)),
        Parameter("item_m", SIZES),
        Parameter("item_n", SIZES),
        Parameter("step", SIZES, forms=("plain", "strips")),
    ],
    _bounds,
    [TILED, *({"form": form, "item_m": 2, "item_n": 2, "step": 4} for form in ("plain", "strips"))],
)

# One name with other values in each form, a zero, an unordered choice and a parameter with one value.
TINY = Space(
    [
        Parameter("form", ("a", "b")),
        Parameter("item", (1, 2, 4), forms=("a",)),
        Parameter("item", (3, 6), forms=("b",)),
        Parameter("pad", (0, 1)),
        Parameter("order", ("rows", "columns")),
        Parameter("passes", (1,)),
    ],
    lambda params: [Bound("padded item", params["item"] + params["pad"], 6)],
    [{"form": "a"}, {"form": "b"}],
)

_STAGED = [
    Parameter(f"{stage}_{axis}", SIZES, stage) for stage in ("input", "gemm", "output") for axis in "xy"
]
STAGES = Space(_STAGED, lambda params: [], [{p.name: 4 for p in _STAGED}])
TILES = Space(
    [Parameter("tile", ("2x2", "4x4", "6x6")), Parameter("form", ("tiled", "plain"), "gemm"), *_STAGED],
    lambda params: [],
    [
        {"tile": tile, "form": form, **STAGES.default}
        for form in ("tiled", "plain")
        for tile in ("2x2", "4x4", "6x6")
    ],
)


def drive(search, run, trials, in_flight=1):
    """The configurations asked for, in order. `run` gives what `tell` takes after the configuration."""
    asked, flying = [], deque()
    while len(asked) < trials and (params := search.ask()) is not None:
        asked.append(params)
        flying.append(params)
        if len(flying) == in_flight:
            done = flying.popleft()
            search.tell(done, *run(done))
    return asked
