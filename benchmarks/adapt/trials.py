"""One trial: adapt to the target's train/ without its labels, and score once on its test/."""

import resource
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.adapt.cases import Case
from benchmarks.common import as_tensor
from benchmarks.safety.real_shifts import CNN_INPUT, RESNET, scores, small_cnn
from unshift.adaptation import adapt
from unshift.adaptation.source import with_new_head
from unshift.adaptation.testing import run_on_labelled
from unshift.baselines import Tent
from unshift.data.imageset import ImageSet
from unshift.data.sources import open_images
from unshift.loading import load
from unshift.models.model import Model
from unshift.teacher import load_teacher
from unshift.teacher.ensemble import NAMES
from unshift.teacher.names import describe_classes
from unshift.training import Recipe, fit
from unshift.training.augmentation import crop_and_flip

VIT = "google/vit-base-patch16-224"
FINE_TUNING = Recipe(4, learning_rate=5e-4, batch_size=32, decay_at=(0.75,))
LABELS_A_CLASS = 3
# Teaching and training cost the same for each image. With less of both, what could grow faster is easier to see.
QUICK = {"teacher": "facebook/dinov2-small", "method": "teacher", "epochs": 1}


def run_trial(case: Case, seed: int, data: Path, work: Path, device: torch.device) -> dict:
    source, target, test = open_pair(case.pair, data)
    model, rng = source_model(case, source, data, work, device), np.random.default_rng(seed)
    plain = run_on_labelled({"plain": model}, test).predictions["plain"]

    started, record = time.process_time(), {}
    if case.method == "teacher-alone":
        found = load_teacher("auto", device).consult(test, texts=describe_classes(model.classes))
        predicted = found.opinions[NAMES].argmax(1).numpy()
    elif case.method == "tent":
        predicted = after_tent(model, target, test, rng)
    else:
        result = adapt(
            model.replace(classes=twisted_names(case.twist, model.classes, rng)),
            twisted_images(case.twist, target, rng),
            source=source if case.given.startswith("source") else None,
            target_labels=few_labels(target, rng) if case.given == "labels" else None,
            teacher=None if case.given == "source-offline" else "auto",
            method=case.method,
            seed=seed,
            device=device,
            report=work / "last.html",
        )
        record = {"result": result.to_dict(), "cpu_seconds": time.process_time() - started}
        predicted = run_on_labelled({"adapted": result.model}, test).predictions["adapted"]
    before, after = scores(plain, test.labels), scores(predicted, test.labels)
    return record | {"plain": before[1], "plain_balanced": before[0], "top1": after[1], "balanced": after[0]}


def open_pair(pair: str, data: Path) -> tuple[ImageSet, ImageSet, ImageSet]:
    source, target = pair.split(":")
    folder = (data / "real" / source).with_name(target)
    return open_images(data / "real" / source / "train"), open_images(folder / "train"), open_images(folder / "test")


def source_model(case: Case, source: ImageSet, data: Path, work: Path, device: torch.device) -> Model:
    if case.model == "blood-cnn":
        weights = data / "models/cnn-blood.safetensors"
        return load(small_cnn(), weights=weights, classes=source.classes, device=device, **CNN_INPUT)
    path = work / f"{case.model}-{case.pair.partition(':')[0].replace('/', '-')}.safetensors"
    if not path.exists():
        stock = load(VIT, device=device) if case.model == "vit" else load(RESNET, size=160, device=device)
        model = with_new_head(stock, source)
        if case.model == "fine-tuned":
            images, labels = as_tensor(source, model), torch.from_numpy(source.labels)
            fit(model.module.requires_grad_(), images, labels, FINE_TUNING, transform=partial(crop_and_flip, flip=True))
        model.save(path)
    return load(path, device=device)


def few_labels(images: ImageSet, rng: np.random.Generator) -> dict[str, str]:
    """Drawn at random from each class."""
    return {
        images.files[index]: name
        for label, name in enumerate(images.classes)
        for index in rng.choice(np.flatnonzero(images.labels == label), LABELS_A_CLASS, replace=False)
    }


def twisted_names(twist: str, names: list[str], rng: np.random.Generator) -> list[str]:
    one, other = rng.choice(names, 2, replace=False).tolist()
    return {
        "codes": [f"c{index}" for index in range(len(names))],
        "reversed": names[::-1],
        "swapped": [{one: other, other: one}.get(name, name) for name in names],
    }.get(twist, names)


def twisted_images(twist: str, images: ImageSet, rng: np.random.Generator) -> ImageSet | list[Image.Image]:
    """The test set stays whole, so a class that is forgotten counts."""
    order = rng.permutation(len(images.classes))
    if twist == "skewed":  # one class is half of the folder
        common, others = (np.flatnonzero(rows) for rows in (images.labels == order[0], images.labels != order[0]))
        return images.subset(np.concatenate([common, rng.choice(others, len(common), replace=False)]))
    if twist == "absent":
        return images.subset(np.flatnonzero(np.isin(images.labels, order[: len(order) // 2])))
    if twist == "frames":  # 36 scenes, each in 4 frames that differ by a few pixels
        scenes = [Image.fromarray(images.read(index)) for index in rng.choice(len(images), 36, replace=False)]
        return [scene.crop((x, y, x + 150, y + 150)) for scene in scenes for x, y in rng.integers(11, size=(4, 2))]
    return images


def after_tent(model: Model, target: ImageSet, test: ImageSet, rng: np.random.Generator) -> np.ndarray:
    """One shuffled pass over the target, and on over the test images."""
    tent, order = Tent(model), rng.permutation(len(test))
    for batch in as_tensor(target.subset(rng.permutation(len(target))), model).split(64):
        tent(batch)
    answers = [model.task.logits(tent(batch)).argmax(1) for batch in as_tensor(test.subset(order), model).split(64)]
    return torch.cat(answers).cpu().numpy()[order.argsort()]


def run_scaling(count: int, quick: bool, data: Path, work: Path, device: torch.device) -> dict:
    """Time and peak memory on `count` different crops of cartoons, none of which the teacher has seen."""
    source, target, _ = open_pair("pacs/photo:cartoon", data)
    model, rng = source_model(Case("pacs/photo:cartoon"), source, data, work, device), np.random.default_rng()
    folder = work / f"cartoons-{count}"
    folder.mkdir(exist_ok=True)
    for index, (x, y, side) in enumerate(rng.integers((0, 0, 120), (20, 20, 141), (count, 3))):
        picture = Image.fromarray(target.read(index % len(target))).crop((x, y, x + side, y + side))
        picture.resize((160, 160)).save(folder / f"{index}.png")
    started, began = time.process_time(), time.perf_counter()
    result = adapt(model, folder, device=device, **(QUICK if quick else {}))
    seconds = {"cpu_seconds": time.process_time() - started, "seconds": time.perf_counter() - began}
    tried = [each["method"] for each in result.findings.candidates]  # times compare only where these are the same
    return seconds | {"images": count, "tried": tried, "peak_mib": resource.getrusage(0).ru_maxrss // 1024}
