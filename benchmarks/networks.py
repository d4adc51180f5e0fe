"""The networks of the whole-model benchmark, with random weights.

    python -m benchmarks.networks FOLDER [NAME...]

writes each as an ONNX file. Needs PyTorch and torchvision, and timm for ViT.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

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


def unit(inputs: int, outputs: int, size: int, stride: int = 1, after: type = nn.SiLU) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), after())


class UNet(nn.Module):
    """The network of Ronneberger and others (arXiv 1505.04597), padded, with a quarter of its channels."""

    def __init__(self) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(*(unit(one, outputs, 3, after=nn.ReLU) for one in (inputs, outputs)))

        widths = [16, 32, 64, 128, 256]
        self.down = nn.ModuleList(twice(*pair) for pair in pairwise([3, *widths]))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, 2) for pair in pairwise(widths[::-1]))
        self.up = nn.ModuleList(twice(*pair) for pair in pairwise(widths[::-1]))
        self.last = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for enlarge, up in zip(self.enlarge, self.up, strict=True):
            x = up(torch.cat([skips.pop(), enlarge(x)], 1))
        return self.last(x)


class CrossStage(nn.Module):
    """Half of the channels pass through `depth` blocks, and every block's output is joined at the end."""

    def __init__(self, inputs: int, outputs: int, depth: int, block: type = Skip) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last = unit(inputs, outputs, 1), unit((2 + depth) * half, outputs, 1)
        self.blocks = nn.ModuleList(block(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pieces = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            pieces.append(block(pieces[-1]))
        return self.last(torch.cat(pieces, 1))


class Yolo(nn.Module):
    """A detector with the layers of Ultralytics' YOLOv8n. Each cell has 4 distances and 80 scores."""

    def __init__(self) -> None:
        super().__init__()
        widths, plain = (64, 128, 256), nn.Sequential
        self.stem = plain(unit(3, 16, 3, 2), unit(16, 32, 3, 2), CrossStage(32, 32, 1))
        self.stages = nn.ModuleList(
            plain(unit(one // 2, one, 3, 2), CrossStage(one, one, 1 + (one < 256))) for one in widths
        )
        self.narrow, self.pooled = unit(256, 128, 1), unit(512, 256, 1)
        self.up = nn.ModuleList(CrossStage(3 * one, one, 1, plain) for one in widths[:2])
        self.shrink = nn.ModuleList(unit(one, one, 3, 2) for one in widths[:2])
        self.down = nn.ModuleList(CrossStage(3 * one, 2 * one, 1, plain) for one in widths[:2])
        self.boxes, self.scores = (
            nn.ModuleList(plain(unit(one, n, 3), unit(n, n, 3), nn.Conv2d(n, n, 1)) for one in widths)
            for n in (64, 80)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.stem(x)
        maps = [x := stage(x) for stage in self.stages]
        pools = [self.narrow(x)]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        maps[2] = self.pooled(torch.cat(pools, 1))
        for at in (1, 0):
            enlarged = nn.functional.interpolate(maps[at + 1], scale_factor=2)
            maps[at] = self.up[at](torch.cat([enlarged, maps[at]], 1))
        for at in (0, 1):
            maps[at + 1] = self.down[at](torch.cat([self.shrink[at](maps[at]), maps[at + 1]], 1))
        boxes, scores = (
            torch.cat([head(one).flatten(2) for head, one in zip(heads, maps, strict=True)], 2)
            for heads in (self.boxes, self.scores)
        )
        shares = boxes.view(1, 4, 16, -1).transpose(1, 2).softmax(1)
        distances = nn.functional.conv2d(
            shares, torch.arange(16, dtype=shares.dtype, device=shares.device).view(1, 16, 1, 1)
        ).view(1, 4, -1)
        return torch.cat([distances, scores.sigmoid()], 1)


def vit() -> nn.Module:
    """Timm's has one product for queries, keys and values, and calls scaled_dot_product_attention."""
    import timm

    return timm.create_model("vit_base_patch16_224")


class BertBlock(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads, self.qkv, self.merge = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = Skip(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.first_norm, self.last_norm = nn.LayerNorm(width, 1e-12), nn.LayerNorm(width, 1e-12)

    def forward(self, x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).view(*x.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind()
        attended = nn.functional.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)
        return self.last_norm(self.mlp(self.first_norm(x + self.merge(attended))))


class MiniLM(nn.Module):
    """A BERT with the sizes of all-MiniLM-L6-v2.

    Unlike the BERT of transformers, it has one product for queries, keys and values, and the host never
    looks at the mask.
    """

    def __init__(self, width: int = 384) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(30522, width), nn.Parameter(torch.randn(512, width))
        self.norm = nn.LayerNorm(width, 1e-12)
        self.blocks = nn.ModuleList(BertBlock(width, 12, 1536) for _ in range(6))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        x = self.norm(self.words(ids) + self.places[: ids.shape[1]])
        bias = (1 - mask[:, None, None].to(x.dtype)) * -1e4
        for block in self.blocks:
            x = block(x, bias)
        return x


def image(shape: tuple[int, ...]) -> dict[str, torch.Tensor]:
    return {"x": torch.randn(shape)}


def tokens(shape: tuple[int, ...]) -> dict[str, torch.Tensor]:
    """The last quarter is padding."""
    mask = (torch.arange(shape[1]) < shape[1] * 3 // 4).long().repeat(shape[0], 1)
    return {"input_ids": torch.randint(1000, 30522, shape) * mask, "attention_mask": mask}


class Network(NamedTuple):
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]  # of each input
    inputs: Callable[[tuple[int, ...]], dict[str, torch.Tensor]] = image
    any_size: bool = True  # whether a trace at one size holds for the others


NETWORKS = {
    "resnet50": Network(models.resnet50, (1, 3, 224, 224)),
    "resnet50-b32": Network(models.resnet50, (32, 3, 224, 224)),
    "mobilenet-v2": Network(models.mobilenet_v2, (1, 3, 224, 224)),
    "efficientnet-b0": Network(models.efficientnet_b0, (1, 3, 224, 224)),
    "srgan": Network(srgan, (1, 3, 270, 480)),
    "densenet121": Network(models.densenet121, (1, 3, 224, 224)),
    "unet": Network(UNet, (1, 3, 256, 256)),
    "yolo": Network(Yolo, (1, 3, 320, 320)),
    "vit-b16": Network(vit, (1, 3, 224, 224), any_size=False),
    "vit-b16-b16": Network(vit, (16, 3, 224, 224), any_size=False),
    # The layer scales would start at 1e-6, with which the blocks change nothing in half.
    "convnext-t": Network(partial(models.convnext_tiny, layer_scale=0.5), (1, 3, 224, 224)),
    "minilm": Network(MiniLM, (1, 128), tokens, any_size=False),
}


def inputs_of(name: str) -> dict[str, torch.Tensor]:
    """The same inputs each time, in the order in which the network takes them."""
    torch.manual_seed(1)
    return NETWORKS[name].inputs(NETWORKS[name].shape)


def network(name: str) -> nn.Module:
    """The same weights each time, with the batch norms folded.

    As torchvision starts them, MobileNet's and EfficientNet's activations shrink to 1e-9 and less, which half
    cannot hold. So each batch norm divides by the size of what reaches it, as after training.
    """
    torch.manual_seed(0)
    model = NETWORKS[name].build().eval()

    def calibrate(norm: nn.BatchNorm2d, inputs: tuple[torch.Tensor]) -> None:
        norm.running_var.fill_(inputs[0].square().mean())

    norms = [one for one in model.modules() if isinstance(one, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    if norms:
        with torch.no_grad():
            model(torch.randn(1, *NETWORKS[name].shape[1:]))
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
    """If it can be, it is traced at a small size, which is quick, and declared to have the benchmark's."""
    path, given = folder / f"{name}.onnx", inputs_of(name)
    small = NETWORKS[name].any_size
    sample, axes = ((torch.zeros(1, 3, 64, 64),), {"x": [0, 2, 3]}) if small else ((*given.values(),), None)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network(name), sample, path, input_names=[*given], dynamic_axes=axes, dynamo=False)
    if not small:
        return
    model = onnx.load(path)
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim, given["x"].shape, strict=True):
        axis.dim_value = size
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, path)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for one in sys.argv[2:] or NETWORKS:
        export(one, Path(sys.argv[1]))
