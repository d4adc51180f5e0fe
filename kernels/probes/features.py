"""What a device may offer beyond OpenCL 1.2. Its driver claims a feature; a small convolution proves it."""

from collections.abc import Collection
from dataclasses import replace

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.matmul.int8.column_terms import DOTS
from tuner.kernels.matmul.int8.dots import VENDORS
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space

_EXTENSIONS = {
    "dot_khr": {"cl_khr_integer_dot_product"},
    "dot_arm": {"cl_arm_integer_dot_product_int8"},
    "dot_arm_accumulate": {"cl_arm_integer_dot_product_accumulate_int8"},
    "dot_qcom": {"cl_qcom_dot_product8"},
    "subgroups": {"cl_intel_subgroups", "cl_intel_required_subgroup_size"},
}
_NVIDIA_SINCE = {"dot_nvidia": 6, "mma": 8, "large_local": 8}  # compute capability

_LAYER = Layer(9, 9, 32, 24, (3, 3), padding=(1, 1, 1, 1))
_DEEP = {
    "warps_m": 2,
    "warps_n": 1,
    "warps_k": 2,
    "frags_m": 2,
    "frags_n": 3,
    "rounds": 4,
    "stages": 4,
    "parts": 1,
}
_PROBES: dict[str, tuple[Layer, Params]] = {
    **dict.fromkeys(DOTS, (replace(_LAYER, dtype="qasymm8"), {"form": "dots"})),
    **{one: (replace(_LAYER, dtype="qasymm8"), {"form": form}) for form, (one, _) in VENDORS.items()},
    "subgroups": (_LAYER, {"form": "shuffled", "m0": 2}),
    "mma": (replace(_LAYER, dtype="f16"), {"form": "mma", **_DEEP, "rounds": 1}),
    "large_local": (_LAYER, {"form": "mma", **_DEEP}),  # 88 KB, although the driver reports 48
    # Its weights fill all the local memory that these forms may use, and pass through it more than once.
    "wgmma": (
        replace(_LAYER, in_channels=128, out_channels=128, dtype="f16"),
        {"form": "wgmma", "warpgroups": 2, "frags_m": 1, "frags_n": 16, "rounds": 1, "parts": 1},
    ),
}


def claimed(extensions: Collection[str], nvidia_major: int = 0) -> tuple[str, ...]:
    """`nvidia_major` is the compute capability's first number, on a device that has one."""
    return (
        *(feature for feature, since in _NVIDIA_SINCE.items() if nvidia_major >= since),
        *["wgmma"] * (nvidia_major == 9),  # later GPUs have other instructions in its place
        *(feature for feature, needed in _EXTENSIONS.items() if needed <= set(extensions)),
    )


def probe(feature: str, target: Target) -> tuple[Layer, Plan] | None:
    """Returns a layer and a plan that uses the feature, or None if the target has no room for it."""
    layer, wanted = _PROBES[feature]
    target = replace(target, features=tuple(f for f in target.features if f == feature or f not in DOTS))
    params = make_space(layer, "implicit-gemm", target).nearest(wanted)
    if params is None or params["form"] != wanted["form"]:
        return None
    return layer, make_plan(layer, "implicit-gemm", params, target)
