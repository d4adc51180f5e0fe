"""Writes 8-bit models that people ship, each with real inputs beside it in an .npz, along a first axis.

    python -m benchmarks.quantised_models FOLDER

ResNet-50 and MobileNet-v2 have timm's weights, and ONNX Runtime quantises each in both of its forms. The
TFLite files are those that Mesa tests its NPU drivers with, from Debian's copy of its source. It needs the
same packages as benchmarks.real_models.
"""

import argparse
import os
import shutil
import tarfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from urllib.request import urlopen

from benchmarks.real_models import IMAGENET, sentences  # isort: skip

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from PIL import Image
from sklearn.datasets import load_sample_images

CLASSIFIERS = {"resnet50": "resnet50.a1_in1k", "mobilenet-v2": "mobilenetv2_100.ra_in1k"}
FORMS = {"qdq": quantization.QuantFormat.QDQ, "operators": quantization.QuantFormat.QOperator}
MESA = (
    os.environ.get("DEBIAN_MIRROR", "http://deb.debian.org/debian")
    + "/pool/main/m/mesa/mesa_25.0.7.orig.tar.xz"
)


def pictures(height: int = 224, width: int = 224) -> np.ndarray:
    """Returns each of scikit-learn's two photos whole, and its left, middle and right."""
    boxes = [(0, 0, 640, 427), *((left, 60, left + 300, 360) for left in (0, 170, 340))]
    photos = map(Image.fromarray, load_sample_images().images)
    return np.stack([photo.resize((width, height), box=box) for photo in photos for box in boxes])[:, None]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs: np.ndarray) -> None:
        self.feeds: Iterator[dict[str, np.ndarray]] = ({"x": x} for x in inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def write_classifiers(folder: Path) -> None:
    inputs = ((pictures() / 255 - IMAGENET[0]) / IMAGENET[1]).transpose(0, 1, 4, 2, 3).astype(np.float32)
    for name, source in CLASSIFIERS.items():
        model, floats = timm.create_model(source, pretrained=True).eval(), folder / "floats.onnx"
        options = {"dynamo": False, "opset_version": 17, "dynamic_axes": {"x": {0: "batch"}}}
        torch.onnx.export(model, torch.from_numpy(inputs[0]), floats, input_names=["x"], **options)
        quantization.quant_pre_process(floats, floats, skip_symbolic_shape=True)
        for form, stated in FORMS.items():
            path = folder / f"{name}.{form}.onnx"
            quantization.quantize_static(floats, path, Calibration(inputs), stated, per_channel=True)
            np.savez(path.with_suffix(".npz"), x=inputs)
        floats.unlink()


def write_minilm(folder: Path) -> None:
    shutil.copyfile(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), folder / "minilm.onnx"
    )
    np.savez(folder / "minilm.npz", **{name: x[None] for name, x in sentences(real=True).items()})


def write_tflite(folder: Path) -> None:
    wanted = {
        "mobilenet_v1_1.0_224_quant.tflite": ("mobilenet-v1.uint8", pictures()),
        "yolox.tflite": ("yolox.int8", pictures(320, 416)[::4]),
    }
    with urlopen(MESA) as download, tarfile.open(fileobj=download, mode="r|xz") as archive:
        for member in (one for one in archive if Path(one.name).name in wanted):
            name, inputs = wanted[Path(member.name).name]
            (folder / f"{name}.tflite").write_bytes(archive.extractfile(member).read())
            np.savez(folder / f"{name}.npz", inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for write in (write_classifiers, write_minilm, write_tflite):
        write(folder)


if __name__ == "__main__":
    main()
