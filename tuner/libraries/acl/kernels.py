"""What the ID of one of ACL's kernels says. ACL's work-group file has a line for each such ID.

The IDs are as ACL 24.11 makes them (src/gpu/cl/kernels, MIT licence). They tell what really ran, even where
ACL passed over what we asked for.
"""

import re
from typing import NamedTuple

from tuner.errors import InputError
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.outcome import Outcome
from tuner.libraries.acl.mlgo import BLOCKS, NATIVE, GemmConfig, GemmShape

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
_GEMM = re.compile(r"gemm_mm_(\w+?)_f(?:16|32)_(?:mixed_precision_)?((?:(?:\d+|true|false)_)+)\w+_MP\d+")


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
    """Returns the method that `CLConvolutionLayer` chose, if it is one that we measure."""
    marks = {"winograd": "winograd", "fft": "fft", "gemm": "gemm", "direct": "direct", "dwc": "direct"}
    kernels = kernels_of(outcome)
    return next(
        (name for start, name in marks.items() if any(one.startswith(start) for one in kernels)), None
    )


def gemm_of(outcome: Outcome, layer: Layer) -> Gemm | None:
    """Returns the matrix product that ran, as ACL would ask an MLGO file about it."""
    found = next(filter(None, map(_GEMM.fullmatch, kernels_of(outcome))), None)
    if found is None:
        return None
    words, numbers = found[1].split("_"), found[2].replace("true", "1").replace("false", "0").split("_")
    rows, n, k, depth, *blocks = map(int, numbers[:-1])
    shape = GemmShape(rows * depth, n, k, layer.batch) if "3do" in words else GemmShape(rows, n, k, depth)
    if "native" in words or "mmul" in words:
        return Gemm(shape, GemmConfig(NATIVE, (*blocks[:3], 1, 0, 0, 0)))
    kind = "reshaped" if "lhs" in words else "reshaped-only-rhs"
    blocks += [int(words[words.index("rhs") + 1] == "t"), int("texture" in words)]
    if len(blocks) != len(BLOCKS[kind]):
        raise InputError(f"this version of ACL names its kernels in a way that we cannot read: {found[0]}")
    return Gemm(shape, GemmConfig(kind, tuple(blocks)))
