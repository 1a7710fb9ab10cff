"""A ResNet-18 that is fine-tuned and saved in plain PyTorch gives the same named answers through unshift.

python -m benchmarks.checkpoint --data DATA
"""

import argparse
import csv
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import unshift

MODEL = "timm/resnet18.a1_in1k"
SIDE = 96
Answers = dict[str, tuple[str, float]]  # each file's class and its probability


def fine_tune(photos: Path, checkpoint: Path, arguments: argparse.Namespace) -> Answers:
    """A user's training script, which knows nothing of unshift. Returns its answers on the test images."""
    torch.manual_seed(0)
    normalise = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    prepare = transforms.Compose([transforms.Resize((SIDE, SIDE)), transforms.ToTensor(), normalise])
    train, test = (ImageFolder(photos / split, prepare) for split in ("train", "test"))
    model = timm.create_model(MODEL.removeprefix("timm/"), pretrained=True, num_classes=len(train.classes))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for epoch in range(arguments.epochs):
        for images, labels in DataLoader(train, 32, shuffle=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        state = {"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict(), "args": arguments}
        torch.save(state, checkpoint)

    with torch.no_grad():
        best = torch.cat([model.eval()(images) for images, _ in DataLoader(test, 32)]).softmax(1).max(1)
    files = [Path(path).relative_to(photos / "test").as_posix() for path, _ in test.samples]
    names = [train.classes[index] for index in best.indices]
    return dict(zip(files, zip(names, best.values.tolist(), strict=True), strict=True))


def from_the_command(photos: Path, checkpoint: Path) -> list[dict]:
    flags = ["--model", MODEL, "--weights", checkpoint, "--classes", photos / "train", "--size", SIDE]
    command = [sys.executable, "-m", "unshift", "predict", photos / "test", *flags]
    printed = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout
    return list(csv.DictReader(io.StringIO(printed)))


def from_python(photos: Path, checkpoint: Path) -> list[dict]:
    model = unshift.load(MODEL, weights=checkpoint, classes=photos / "train", size=SIDE)
    return list(unshift.predict(model, photos / "test"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    photos, agreed = arguments.data / "real/pacs/photo", True
    with tempfile.TemporaryDirectory() as folder:
        own = fine_tune(photos, checkpoint := Path(folder, "last.pt"), arguments)
        right = sum(file.startswith(f"{name}/") for file, (name, _) in own.items())
        print(f"The training script gets {right} of {len(own)} test images right.")
        for way, run in (("The command", from_the_command), ("Python", from_python)):
            rows = run(photos, checkpoint)
            same = sum(row["label"] == own[row["file"]][0] for row in rows)
            gap = max(abs(float(row["confidence"]) - own[row["file"]][1]) for row in rows)
            print(f"{way}: {same} of {len(own)} names equal the script's; confidences differ by at most {gap:.1e}.")
            agreed &= same == len(own)
    sys.exit(not agreed)


if __name__ == "__main__":
    main()
