"""Classify a folder with timm and a DataLoader with two workers: MODEL FOLDER. The last line is the loop's seconds."""

import sys
import time

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

if __name__ == "__main__":
    model = timm.create_model(sys.argv[1].removeprefix("timm/"), pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    start = time.perf_counter()
    with torch.inference_mode():
        for batch, _ in DataLoader(ImageFolder(sys.argv[2], transform), batch_size=16, num_workers=2):
            for confidence, index in zip(*model(batch).softmax(1).max(1), strict=True):
                print(f"{index.item()},{confidence.item():.4f}")
    print(time.perf_counter() - start)
