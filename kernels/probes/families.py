"""A small convolution for each family of portable kernels, to find those that a driver gets wrong."""

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.target import Target
from tuner.kernels.matmul.portable import blocks, tiled
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space

LAYER = Layer(7, 9, 12, 10, (3, 3), padding=(1, 1, 1, 1), bias=True)

# Each with the method that tries it. The forms come first, so that the methods are tried with one that works.
FAMILIES = {
    "halo": "direct",
    **dict.fromkeys((*tiled.FORMS, *blocks.FORMS), "implicit-gemm"),
    **dict.fromkeys(("fused", "serial"), "winograd"),
    **{method: method for method in ("implicit-gemm", "gemm", "winograd", "fft")},
}


def families(target: Target) -> list[str]:
    """Lists those to try before a sweep. The drivers that our own tests run on are spared that."""
    return list(FAMILIES) if target.untried else []


def probe(family: str, target: Target) -> tuple[Layer, Plan] | None:
    """Returns None if the target has no such form. Raises NotApplicable if the method has none left."""
    method = FAMILIES[family]
    space = make_space(LAYER, method, target)
    params = space.default if family == method else space.nearest({"form": family})
    if params is None or family not in (method, params["form"]):
        return None
    return LAYER, make_plan(LAYER, method, params, target)
