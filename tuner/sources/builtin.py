"""The layer sets that ship with the package, each a CSV file in sets/."""

from pathlib import Path

from tuner.errors import InputError
from tuner.kernels.core.layer import one_of

SETS = {
    "winograd-small": "Arm Compute Library's small Winograd input transforms",
    "winograd-large": "Arm Compute Library's large Winograd input transforms",
    "srgan": "the SRGAN x4 generator, from 480x270 to 1080p",
    "srgan-rule": "layers on both sides of Arm Compute Library's SRGAN rule",
    "acl-conv": "Arm Compute Library's convolution test shapes",
    "acl-winograd-small": "Arm Compute Library's small Winograd test layers",
    "acl-winograd-large": "Arm Compute Library's large Winograd test layers",
    "resnet50": "ResNet-50 v1.5 at 224x224",
    "vgg16": "VGG-16 at 224x224",
    "mobilenet-v2": "MobileNetV2 at 224x224",
    "inception-v3": "Inception-v3 at 299x299",
    "headline": "the layers of the benchmark against cuDNN",
    "survey": "shapes from many kinds of network, for learning a device's rule",
}


def set_named(text: str) -> str | None:
    """Returns the set that `text` spells, such as `resnet50` for `ResNet-50`."""
    try:
        return one_of("set", text, tuple(SETS))
    except InputError:
        return None


def set_path(name: str) -> Path:
    return Path(__file__).with_name("sets") / f"{name}.csv"
