"""Arm Compute Library (ACL) chooses an OpenCL convolution method by these rules, our baseline.

The facts are from ACL's source (MIT licence): commit 8266ae50 of June 2021, its parent, and v24.11. A pick
is judged by what ACL's own kernels accept, not ours.
"""

import re

from tuner.errors import InputError
from tuner.kernels.core.layer import Layer, one_of
from tuner.kernels.core.target import mali_family, mali_model

RULES = ("acl-2021-before", "acl-2021", "acl-24.11")

# (input size, kernel size, channels per filter, filters, stride, padding): the method in NCHW and in NHWC
_KNOWN_LAYERS = {
    (27, 5, 48, 128, 1, (2, 2, 2, 2)): ("direct", None),
    (224, 3, 3, 64, 1, (1, 1, 1, 1)): ("direct", None),
    (224, 3, 3, 32, 2, (0, 1, 0, 1)): ("gemm", "gemm"),
    (160, 3, 3, 24, 2, (0, 1, 0, 1)): ("gemm", "gemm"),
}


def reference_method(
    layer: Layer, rule: str = "acl-2021", target: str = "G77", fast_math: bool = False
) -> str:
    """Returns what ACL would pick: "direct", "gemm", "winograd", "fft" or "indirect".

    `target` is one of ACL's names ("G77", "BIFROST", "MIDGARD") or a device's. As in ACL, a device that is
    not a Mali counts as Midgard.
    """
    rule, gpu = one_of("rule", rule, RULES), acl_target(target)
    if known := _known_layer(layer):
        return known
    if layer.dilation != (1, 1):
        return "gemm"
    tall = layer.height > 720 and layer.out_height > 720
    if tall and layer.kernel[0] == 9 and layer.padding[0] < 3 and _direct_ok(layer, rule):
        return "direct"
    if layer.layout == "nchw":
        if layer.kernel[0] > 5 and layer.in_channels > layer.out_channels and _fft_ok(layer, fast_math):
            return "fft"
        return _winograd_or_gemm(layer, fast_math)
    if rule == "acl-2021-before":
        return _nhwc_before_2021(layer, gpu, fast_math)
    if layer.quantised:
        return "gemm"
    return _nhwc_2021(layer, fast_math) if rule == "acl-2021" else _nhwc_24_11(layer, gpu, fast_math)


def acl_pick(layer: Layer, rule: str, target: str, fast_math: bool) -> str:
    """Picks as `reference_method` does, but for a depthwise layer ACL takes its direct kernel unasked."""
    return (
        "direct"
        if 1 < layer.groups == layer.in_channels
        else reference_method(layer, rule, target, fast_math)
    )


def acl_target(name: str) -> str:
    """Returns a whole Mali model number, or the name of an architecture."""
    if not isinstance(name, str):
        raise InputError(f"a target is a name such as 'G77' or 'Mali-G76 r0p0', not {name!r}")
    word = re.sub(r"^MALI[- ]?", "", name.strip().upper())
    if word in ("MIDGARD", "BIFROST", "VALHALL"):
        return word
    if model := mali_model(name):
        return model
    return word if mali_family(word) != "mali" else "MIDGARD"  # "T4" and "G80" alone name no Mali


def _known_layer(layer: Layer) -> str | None:
    if layer.height != layer.width or len(set(layer.kernel)) > 1 or len(set(layer.stride)) > 1:
        return None
    channels = layer.group_in_channels, layer.out_channels
    key = layer.height, layer.kernel[0], *channels, layer.stride[0], layer.padding
    return _KNOWN_LAYERS.get(key, (None, None))[layer.layout == "nhwc"]


def _winograd_or_gemm(layer: Layer, fast_math: bool) -> str:
    return "winograd" if layer.in_channels >= 16 and _winograd_ok(layer, fast_math) else "gemm"


def _nhwc_before_2021(layer: Layer, gpu: str, fast_math: bool) -> str:
    if layer.in_channels >= layer.out_channels:
        if gpu == "G71":
            if layer.kernel[0] > 7 and _fft_ok(layer, fast_math):
                return "fft"
        elif not layer.quantised and layer.kernel[0] >= 5 and _direct_ok(layer, "acl-2021-before"):
            return "direct"
    return _winograd_or_gemm(layer, fast_math)


def _nhwc_2021(layer: Layer, fast_math: bool) -> str:
    if _winograd_ok(layer, fast_math):
        return "winograd"
    return "direct" if min(layer.kernel) >= 5 and _direct_ok(layer, "acl-2021") else "gemm"


def _nhwc_24_11(layer: Layer, gpu: str, fast_math: bool) -> str:
    channels, filters = layer.in_channels, layer.out_channels
    pixels, taps = layer.out_height * layer.out_width, layer.kernel[0] * layer.kernel[1]
    old = gpu in ("G71", "G72", "MIDGARD") or mali_family(gpu) == "mali-midgard"
    large = min(layer.kernel) >= (7 if gpu in ("G71", "G72", "MIDGARD", "BIFROST") else 5)
    heavy = filters * pixels >= 131072

    if _winograd_ok(layer, fast_math) and channels >= 8 and (filters > 8 or old):
        return "winograd"
    if not _direct_ok(layer, "acl-24.11"):
        return "gemm"
    if old:
        return "direct" if large and channels >= 16 and channels > filters else "gemm"
    if gpu == "G76":
        return "direct" if channels >= 16 and ((large and heavy) or filters <= 8) else "gemm"
    strided_stem = heavy and channels < 16 and layer.stride != (1, 1) and filters < 64
    if strided_stem or ((large or pixels == 1) and heavy and channels >= 16) or filters <= 8:
        return "indirect" if gpu in ("G77", "G78") and taps % 2 and 1 < taps <= 81 else "direct"
    return "gemm"


# The selector does not look at groups, but every method other than GEMM finds that the weights' channels
# are not the input's, and refuses.


def _direct_ok(layer: Layer, rule: str) -> bool:
    if layer.groups > 1:
        return False
    if rule == "acl-24.11" and layer.layout == "nhwc":
        return True
    size, width = layer.kernel
    if layer.layout == "nchw" and size not in ((1, 3, 5, 9) if layer.quantised else (1, 3, 5)):
        return False
    return size == width and layer.stride[1] <= {1: 3, 3: 2, 5: 2, 9: 2}.get(size, layer.stride[1])


def _winograd_ok(layer: Layer, fast_math: bool) -> bool:
    height, width = layer.kernel
    size = max(layer.kernel)
    if layer.quantised or layer.groups > 1 or layer.stride != (1, 1):
        return False
    if size not in ((3, 5, 7) if layer.layout == "nhwc" else (3, 5)) or min(layer.kernel) not in (1, size):
        return False
    if not fast_math and (layer.dtype == "f16" or height == width > 3):
        return False
    return max(layer.padding[:2]) <= height // 2 and max(layer.padding[2:]) <= width // 2


def _fft_ok(layer: Layer, fast_math: bool) -> bool:
    size, width = layer.kernel
    return (
        (layer.dtype == "f32" or (layer.dtype == "f16" and fast_math))
        and layer.groups == 1
        and size == width
        and set(layer.padding) == {size // 2}
        and (layer.out_height, layer.out_width) == (layer.height, layer.width)
    )
