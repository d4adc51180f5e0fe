"""The networks of the whole-model benchmark, with random weights.

    python -m benchmarks.networks FOLDER

writes each as an ONNX file. Needs PyTorch and torchvision.
"""

import sys
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import onnx
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision import models


class Skip(nn.Module):
    def __init__(self, *body: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + x


def srgan() -> nn.Module:
    """The x4 generator of Ledig and others (arXiv 1609.04802), as it is once its batch norms are folded."""

    def same(inputs: int, outputs: int, size: int = 3) -> nn.Module:
        return nn.Conv2d(inputs, outputs, size, padding="same")

    trunk = [Skip(same(64, 64), nn.PReLU(64), same(64, 64)) for _ in range(16)]
    network = nn.Sequential(same(3, 64, 9), nn.PReLU(64), Skip(*trunk, same(64, 64)))
    for _ in range(2):
        network.extend([same(64, 256), nn.PixelShuffle(2), nn.PReLU(64)])
    return network.extend([same(64, 3, 9), nn.Tanh()])


NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet50": (models.resnet50, (1, 3, 224, 224)),
    "resnet50-b32": (models.resnet50, (32, 3, 224, 224)),
    "mobilenet-v2": (models.mobilenet_v2, (1, 3, 224, 224)),
    "efficientnet-b0": (models.efficientnet_b0, (1, 3, 224, 224)),
    "srgan": (srgan, (1, 3, 270, 480)),
}


def network(name: str) -> nn.Module:
    """The same weights each time, with the batch norms folded.

    As torchvision starts them, MobileNet's and EfficientNet's activations shrink to 1e-9 and less, which half
    cannot hold. So each batch norm divides by the size of what reaches it, as after training.
    """
    torch.manual_seed(0)
    model = NETWORKS[name][0]().eval()

    def calibrate(norm: nn.BatchNorm2d, inputs: tuple[torch.Tensor]) -> None:
        norm.running_var.fill_(inputs[0].square().mean())

    norms = [one for one in model.modules() if isinstance(one, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    if norms:
        with torch.no_grad():
            model(torch.randn(1, *NETWORKS[name][1][1:]))
    for hook in hooks:
        hook.remove()
    for parent in list(model.modules()):
        children = list(parent.named_children())
        for (first, conv), (second, norm) in pairwise(children):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())
    return model.requires_grad_(False)


def export(name: str, folder: Path) -> None:
    """Traced at a small size, which is quick, and then declared to have the benchmark's."""

    path, shape = folder / f"{name}.onnx", NETWORKS[name][1]
    with warnings.catch_warnings(action="ignore"):
        sample, axes = torch.zeros(1, 3, 64, 64), {"x": [0, 2, 3]}
        torch.onnx.export(network(name), (sample,), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    model = onnx.load(path)
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        axis.dim_value = size
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, path)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for one in NETWORKS:
        export(one, Path(sys.argv[1]))
