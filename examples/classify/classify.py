"""Names what is in a photo. It needs Pillow, and the two files that get_model.py writes.

python classify.py model.onnx labels.txt PHOTO
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import tuner

if len(sys.argv) != 4:
    sys.exit("usage: classify.py MODEL LABELS PHOTO")
model_path, labels_path, photo_path = sys.argv[1:]
labels = Path(labels_path).read_text(encoding="utf-8").splitlines()
photo = ImageOps.exif_transpose(Image.open(photo_path)).convert("RGB")
picture = np.asarray(ImageOps.fit(photo, (224, 224), Image.Resampling.BOX))  # the square in the middle

probabilities = tuner.Model(model_path)(picture[None])[0]
for best in np.argsort(-probabilities)[:3]:
    print(f"{100 * probabilities[best]:5.1f}%  {labels[best]}")
