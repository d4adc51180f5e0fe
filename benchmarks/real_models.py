"""Writes models that people ship as ONNX files, each with a realistic input beside it in an .npz.

    python -m benchmarks.real_models FOLDER [NAME...] [--offline]

Each PyTorch model is written by both exporters, as NAME.script.onnx and NAME.dynamo.onnx. Its weights are the
published ones if they can be downloaded, and otherwise seeded random ones. Needs torch, transformers, timm,
onnxscript, and scikit-learn for its photo. The ready-made files need onnxruntime and their makers' packages:

    pip install --no-deps magika==1.0.3 openwakeword==0.5.1
"""

import argparse
import os
import shutil
import sys
import traceback
import warnings
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

# ruff: noqa: E402
# Transformers would take this repository's kernels/ for Hugging Face's optional package of that name.
sys.modules["kernels"] = None
os.environ["USE_HUB_KERNELS"] = "NO"

import numpy as np
import timm
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from PIL import Image
from sklearn.datasets import load_sample_image
from torch import nn

Feed = dict[str, np.ndarray]

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = (
    "The old temple stands on a hill above the lake , and on clear mornings you can see it from the city .",
    "How fast does this model run ?",
)
RATE = 16000  # samples of sound in a second


def photo(height: int = 224, width: int = 224, norm: tuple = IMAGENET) -> Feed:
    image = Image.fromarray(load_sample_image("china.jpg")).resize((width, height), Image.Resampling.BICUBIC)
    pixels = (np.asarray(image) / 255 - norm[0]) / norm[1]
    return {"pixel_values": pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C")}


def sentences(real: bool) -> Feed:
    """The second is padded. Without the real tokenizer, a word's token is its checksum."""
    if real:
        rows = hf.AutoTokenizer.from_pretrained(MINILM)(list(SENTENCES))["input_ids"]
    else:
        words = [one.encode().split() for one in SENTENCES]
        rows = [[101, *(1000 + zlib.crc32(word) % 29000 for word in row), 102] for row in words]
    ids = np.array([row + [0] * (len(rows[0]) - len(row)) for row in rows], np.int64)
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}


def sound(seconds: int) -> np.ndarray:
    """A voice-like tone with a wavering pitch and three syllables a second, over a little noise."""
    t = np.arange(seconds * RATE) / RATE
    phase = 2 * np.pi * np.cumsum(150 + 40 * np.sin(4 * t)) / RATE
    voice = sum(np.sin(k * phase) / k for k in range(1, 20)) * np.sin(3 * np.pi * t) ** 2
    return (0.2 * voice + np.random.default_rng(0).normal(0, 0.005, t.shape)).astype(np.float32)


def whisper_features() -> Feed:
    return dict(hf.WhisperFeatureExtractor()(sound(8), sampling_rate=RATE, return_tensors="np"))


class Recipe(NamedTuple):
    source: str  # of the published weights
    kind: type | None  # the class in transformers, or None for a model of timm's
    settings: dict[str, object]  # how its configuration differs from the class's default
    feed: Callable[[bool], Feed]  # it is told whether the weights are the published ones
    outputs: tuple[str, ...] = ("logits",)
    open_axes: tuple[str, ...] = ()  # the leading axes of every input that the file leaves open


SMALL = {"hidden_size": 384, "intermediate_size": 1536}
STATES = ("last_hidden_state", "pooler_output")
WHISPER = {"d_model": 384, "encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536}
RECIPES = {
    "minilm": Recipe(
        MINILM, hf.BertModel, {**SMALL, "num_hidden_layers": 6}, sentences, STATES, ("batch", "length")
    ),
    "vit-b16": Recipe(
        "google/vit-base-patch16-224",
        hf.ViTForImageClassification,
        {"num_labels": 1000},
        lambda _: photo(norm=(0.5, 0.5)),
    ),
    "dinov2-small": Recipe(
        "facebook/dinov2-small",
        hf.Dinov2Model,
        {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518, "patch_size": 14},
        lambda _: photo(),
        STATES,
    ),
    "convnext-t": Recipe("convnext_tiny.fb_in1k", None, {}, lambda _: photo()),
    "swin-t": Recipe("swin_tiny_patch4_window7_224.ms_in1k", None, {}, lambda _: photo()),
    "whisper-tiny": Recipe(
        "openai/whisper-tiny", hf.WhisperModel, WHISPER, lambda _: whisper_features(), STATES[:1]
    ),
    "detr": Recipe(
        "facebook/detr-resnet-50",
        hf.DetrForObjectDetection,
        {"num_labels": 91, "backbone_config": hf.ResNetConfig(out_features=["stage4"])},
        lambda _: photo(427, 640),
        ("logits", "pred_boxes"),
    ),
}


def published(recipe: Recipe) -> nn.Module:
    if recipe.kind is None:
        return timm.create_model(recipe.source, pretrained=True)
    return recipe.kind.from_pretrained(recipe.source)


def seeded(recipe: Recipe) -> nn.Module:
    """The libraries start biases at 0 and layer scales at 1e-6, which would hide mistakes."""
    torch.manual_seed(0)
    if recipe.kind is None:
        model = timm.create_model(recipe.source)
    else:
        model = recipe.kind(recipe.kind.config_class(**recipe.settings))
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(weight, std=0.1)
        elif weight.ndim == 1:
            nn.init.uniform_(weight, 0.5, 1)
        else:
            nn.init.normal_(weight, std=weight[0].numel() ** -0.5 if name.endswith("weight") else 0.5)
    return model


class Positional(nn.Module):
    """Takes and returns plain tensors, as the exporters want."""

    def __init__(self, model: nn.Module, inputs: list[str], outputs: tuple[str, ...]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if not isinstance(self.model, hf.PreTrainedModel):
            return (self.model(*values),)
        result = self.model(**dict(zip(self.inputs, values, strict=True)))
        return tuple(result[name] for name in self.outputs)


def exported(name: str, folder: Path, offline: bool) -> Iterator[tuple[Path, Feed, str]]:
    recipe, model = RECIPES[name], None
    try:
        model = None if offline else published(recipe)
    except OSError as error:
        print(f"{name}: {recipe.source} cannot be had ({type(error).__name__})")
    weights = "seeded random weights" if model is None else f"the weights of {recipe.source}"
    feed, model = recipe.feed(model is not None), seeded(recipe) if model is None else model
    model = model.encoder if isinstance(model, hf.WhisperModel) else model
    model = Positional(model, list(feed), recipe.outputs).eval().requires_grad_(False)
    values, axes = tuple(map(torch.from_numpy, feed.values())), dict(enumerate(recipe.open_axes))
    shapes = (tuple(axes for _ in feed),) if axes else None
    exporters = {
        "script": {"dynamo": False, "opset_version": 17, "dynamic_axes": dict.fromkeys(feed, axes)},
        "dynamo": {"dynamo": True, "external_data": False, "verbose": False, "dynamic_shapes": shapes},
    }
    for exporter, options in exporters.items():
        path = folder / f"{name}.{exporter}.onnx"
        torch.onnx.export(model, values, path, input_names=[*feed], output_names=[*recipe.outputs], **options)
        yield path, feed, weights


def xenova(name: str, folder: Path) -> Iterator[tuple[Path, Feed, str]]:
    from onnxruntime.transformers.optimizer import optimize_model

    source, path, fused = "Xenova/all-MiniLM-L6-v2", folder / f"{name}.onnx", folder / f"{name}.fused.onnx"
    shutil.copyfile(hf_hub_download(source, "onnx/model.onnx"), path)
    yield path, sentences(real=True), f"the file of {source}"
    optimize_model(str(path), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(fused))
    yield fused, sentences(real=True), "the same, after ONNX Runtime's transformer optimiser"


def file_ends() -> Feed:
    """Magika looks at the first and the last 1,024 bytes of a file, here one of Python's own."""
    content = Path(argparse.__file__).read_bytes().strip()
    return {"bytes": np.array([list(content[:1024] + content[-1024:])], np.int32)}


def samples() -> Feed:
    return {"input": np.round(sound(2) * 32767)[None]}


def spectrogram_windows() -> Feed:
    """Two windows of 76 frames, scaled as openWakeWord scales them between its two models."""
    from onnxruntime import InferenceSession

    session = InferenceSession(distribution("openwakeword").locate_file(SPECTROGRAM))
    frames = session.run(None, samples())[0].squeeze() / 10 + 2
    return {"input_1": np.stack([frames[:76], frames[80:156]])[..., None]}


def packaged(
    file: str, feed: Callable[[], Feed], name: str, folder: Path
) -> Iterator[tuple[Path, Feed, str]]:
    package, path = distribution(file.split("/")[0]), folder / f"{name}.onnx"
    shutil.copyfile(package.locate_file(file), path)
    yield path, feed(), f"the file of {package.name} {package.version}"


SPECTROGRAM = "openwakeword/resources/models/melspectrogram.onnx"
EMBEDDING = "openwakeword/resources/models/embedding_model.onnx"
READY_MADE = {
    "minilm-xenova": xenova,
    "magika": partial(packaged, "magika/models/standard_v3_3/model.onnx", file_ends),
    "wakeword-spectrogram": partial(packaged, SPECTROGRAM, samples),
    "wakeword-embedding": partial(packaged, EMBEDDING, spectrogram_windows),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*RECIPES, *READY_MADE]))
    parser.add_argument("--offline", action="store_true", help="only PyTorch's models, with random weights")
    args = parser.parse_intermixed_args()
    writers = dict.fromkeys(RECIPES, partial(exported, offline=args.offline))
    writers |= {} if args.offline else READY_MADE
    if unknown := [name for name in args.names if name not in writers]:
        parser.error(f"{unknown[0]} is not one of {', '.join(writers)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    failed = []
    for name in args.names or writers:
        try:
            for path, feed, origin in writers[name](name, args.folder):
                np.savez(path.with_suffix(".npz"), **feed)
                print(f"{path.name}: {origin}", flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    if failed:
        raise SystemExit(f"These could not be written: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
