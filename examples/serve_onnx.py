"""Classify images with a file from `unshift export`. Needs onnxruntime, NumPy and Pillow, and no torch.

python examples/serve_onnx.py resnet50.onnx photo.jpg ...
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def prepare(path: str, recipe: dict) -> np.ndarray:
    height, width = recipe["size"]
    with Image.open(path) as opened:
        image = ImageOps.exif_transpose(opened).convert("L" if len(recipe["mean"]) == 1 else "RGB")
    if image.size != (width, height):
        resampling = Image.Resampling[recipe["interpolation"].upper()]
        if short_side := recipe["short_side"]:
            image = image.resize([int(short_side * side / min(image.size)) for side in image.size], resampling)
            left, top = round((image.width - width) / 2), round((image.height - height) / 2)
            image = image.crop((left, top, left + width, top + height))
        else:
            image = image.resize((width, height), resampling)
    pixels = (np.atleast_3d(image) / 255 - recipe["mean"]) / recipe["std"]
    return pixels.transpose(2, 0, 1).astype(np.float32)


def main(model: str, *paths: str) -> None:
    session = onnxruntime.InferenceSession(model)
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    (logits,) = session.run(None, {"images": np.stack([prepare(path, metadata["preprocessing"]) for path in paths])})
    for path, best in zip(paths, logits.argmax(1), strict=True):
        print(path, metadata["labels"][best] if "labels" in metadata else best, sep="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
