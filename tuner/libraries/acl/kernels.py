"""What the ID of one of ACL's kernels says. ACL's work-group file has a line for each such ID.

The IDs are as ACL 24.11 makes them (src/gpu/cl/kernels, MIT licence). They tell what really ran, even where
ACL passed over what we asked for.
"""

import re
from typing import NamedTuple

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.outcome import Outcome
from tuner.libraries.acl.mlgo import GemmConfig, GemmShape

TARGET, IMAGES = "acl-target-", "acl-images"  # a device's features: ACL's name for it, and its texture reads

# The stages whose work-group sizes are tuned, and how their kernels' IDs start.
STARTS = {
    "im2col": "im2col",
    "gemm": "gemm_mm",
    "col2im": "col2im",
    "input": "winograd_input",
    "output": "winograd_output",
    "direct": "direct_convolution",
    "depthwise": "dwc_native",
}
_GEMM = re.compile(r"gemm_mm_(\w+?)_f(?:16|32)_(?:mixed_precision_)?((?:\d+_)+)\w+_MP\d+")


class Gemm(NamedTuple):
    shape: GemmShape
    config: GemmConfig


def stage_of(kernel: str) -> str:
    """Reshaping the left matrix counts with the product, whose block sizes it takes."""
    named = (stage for stage, start in STARTS.items() if kernel.startswith(start))
    return next(named, "gemm" if kernel.startswith("gemm") else "other")


def kernels_of(outcome: Outcome) -> list[str]:
    return [stage.partition(".")[2] for stage in outcome.stage_times_us]


def function_of(outcome: Outcome) -> str | None:
    """The method that `CLConvolutionLayer` chose, if it is one that we measure."""
    marks = {"winograd": "winograd", "fft": "fft", "gemm": "gemm", "direct": "direct", "dwc": "direct"}
    kernels = kernels_of(outcome)
    return next(
        (name for start, name in marks.items() if any(one.startswith(start) for one in kernels)), None
    )


def gemm_of(outcome: Outcome, layer: Layer) -> Gemm | None:
    """The matrix product that ran, as ACL would ask an MLGO file about it."""
    found = next(filter(None, map(_GEMM.fullmatch, kernels_of(outcome))), None)
    if found is None:
        return None
    words, (rows, n, k, depth, *blocks) = found[1].split("_"), map(int, found[2].split("_")[:-1])
    shape = GemmShape(rows * depth, n, k, layer.batch) if "3do" in words else GemmShape(rows, n, k, depth)
    flags = words[words.index("rhs") + 1] == "t" if "rhs" in words else False, "texture" in words
    if words[:2] == ["reshaped", "lhs"]:
        return Gemm(shape, GemmConfig("reshaped", (*blocks, *map(int, flags))))
    if words[:2] == ["reshaped", "only"] and "mmul" not in words:
        return Gemm(shape, GemmConfig("reshaped-only-rhs", (*blocks, *map(int, flags))))
    return Gemm(shape, GemmConfig("native", ()))
