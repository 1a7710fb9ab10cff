"""Classify one image with timm alone: MODEL IMAGE"""

import sys

import timm
import torch
from PIL import Image

model = timm.create_model(sys.argv[1].removeprefix("timm/"), pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
with torch.inference_mode():
    confidence, index = model(transform(Image.open(sys.argv[2]).convert("RGB"))[None]).softmax(1).max(1)
print(f"{index.item()},{confidence.item():.4f}")
