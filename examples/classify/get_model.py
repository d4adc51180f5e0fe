"""Downloads a trained ResNet-18, and writes it as model.onnx, with the names of its classes in labels.txt.

    pip install timm onnxscript
    python get_model.py

The model takes a picture's own bytes and gives probabilities, so a program need not know how it was trained.
"""

from pathlib import Path

import timm
import torch


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = timm.create_model("resnet18.a1_in1k", pretrained=True)
        self.mean, self.std = (
            255 * torch.tensor(self.network.pretrained_cfg[key]) for key in ("mean", "std")
        )

    def forward(self, picture: torch.Tensor) -> torch.Tensor:
        x = (picture.float() - self.mean) / self.std
        return self.network(x.permute(0, 3, 1, 2)).softmax(1)


torch.onnx.export(
    Classifier().eval(),
    (torch.zeros(1, 224, 224, 3, dtype=torch.uint8),),
    "model.onnx",
    input_names=["picture"],
    output_names=["probabilities"],
    external_data=False,
    verbose=False,
)
labels = timm.data.ImageNetInfo().label_descriptions()
Path("labels.txt").write_text("".join(f"{label}\n" for label in labels), encoding="utf-8")
