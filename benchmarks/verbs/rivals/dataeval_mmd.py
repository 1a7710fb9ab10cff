"""DataEval's MMD, with its defaults, on a timm model's features: WEIGHTS REFERENCE IMAGES. Prints if they drifted."""

import json
import sys

import timm
import torch
from dataeval.shift import DriftMMD
from safetensors import safe_open
from safetensors.torch import load_file
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

weights, reference, images = sys.argv[1:]
with safe_open(weights, "pt") as file:
    record = json.loads(file.metadata()["record"])
model = timm.create_model(record["config"]["architecture"], num_classes=len(record["labels"])).eval()
model.load_state_dict(load_file(weights))
model.reset_classifier(0)
wanted = record["preprocessing"]
transform = transforms.Compose(
    [
        transforms.Resize(
            wanted["short_side"] or wanted["size"], transforms.InterpolationMode(wanted["interpolation"])
        ),
        transforms.CenterCrop(wanted["size"]),
        transforms.ToTensor(),
        transforms.Normalize(wanted["mean"], wanted["std"]),
    ]
)


@torch.inference_mode()
def features(folder):
    return torch.cat([model(batch) for batch, _ in DataLoader(ImageFolder(folder, transform), batch_size=16)]).numpy()


print(bool(DriftMMD().fit(features(reference)).predict(features(images)).drifted))
