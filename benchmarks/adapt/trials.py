"""One trial: adapt to the target's train/ without its labels, and score once on its test/."""

import json
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import unshift
from benchmarks.adapt.cases import Case
from benchmarks.adapt.rivals import RIVALS
from benchmarks.subjects import domains_of, open_domain, scores, source_model
from unshift.adaptation.testing import run_on_labelled
from unshift.data.imageset import ImageSet
from unshift.models.model import Model

LABELS_A_CLASS = 5


def run_trial(case: Case, seed: int, data: Path, work: Path, device: torch.device, split: str = "test") -> dict:
    (one, other), rng = domains_of(case.pair), np.random.default_rng(seed)
    source, target = open_domain(data, one), open_domain(data, other)
    model, order = source_model(case.model, one, data, work).to(device), rng.permutation(len(target.classes))
    labels = asked_labels(model, target, source, work) if "labels" in case.given else None

    started, record = time.process_time(), {}
    if case.method in RIVALS:
        adapted = RIVALS[case.method](model, source, target, labels, seed)
    else:
        result = unshift.adapt(
            model.replace(classes=twisted_names(case.twist, model.classes, rng)),
            twisted_images(case.twist, target, order, rng),
            source=source if "source" in case.given else None,
            target_labels=labels,
            trust_names="trust" in case.given,
            method=case.method,
            seed=seed,
            device=device,
            report=work / "last.html",
        )
        adapted, record = result.model, {"result": result.to_dict(), "verdict": str(result)}
    record["cpu_seconds"] = time.process_time() - started

    new = open_domain(data, other, split)
    # A skewed folder is scored on its own mix, which is the harder test. With classes absent, a forgotten one counts.
    tests = {"": twisted_images(case.twist, new, order, rng) if case.twist == "skewed" else new}
    tests["old_"] = open_domain(data, one, split)
    for site, images in tests.items():
        predictions = run_on_labelled({"plain_": model, "": adapted}, images).predictions
        for name, predicted in predictions.items():
            record[f"{site}{name}balanced"], record[f"{site}{name}top1"] = scores(predicted, images.labels)
    return record


def asked_labels(model: Model, target: ImageSet, source: ImageSet, work: Path) -> dict[str, str]:
    """The true classes of what `to_label` asks for in two rounds. They are kept, so that rivals get the same."""
    path = work / f"labels-{Path(model.weights_file).stem}-{target.root.parent.name}.json"
    if not path.exists():
        truth, labels = dict(zip(target.files, target.labels, strict=True)), {}
        wanted = LABELS_A_CLASS * len(target.classes)
        for count in ((wanted + 1) // 2, wanted // 2):
            files = unshift.check(model, target, reference=source, labels=labels or None).to_label(count)
            labels |= {file: target.classes[truth[file]] for file in files}
        path.write_text(json.dumps(labels))
    return json.loads(path.read_text())


def twisted_names(twist: str, names: list[str], rng: np.random.Generator) -> list[str]:
    one, other = rng.choice(names, 2, replace=False).tolist()
    return {
        "codes": [f"c{index}" for index in range(len(names))],
        "reversed": names[::-1],
        "swapped": [{one: other, other: one}.get(name, name) for name in names],
    }.get(twist, names)


def twisted_images(
    twist: str, images: ImageSet, order: np.ndarray, rng: np.random.Generator
) -> ImageSet | list[Image.Image]:
    """`order` is that of the classes, from the commonest."""
    if twist == "skewed":  # one class, and a quarter of a second
        common, second = (np.flatnonzero(images.labels == label) for label in order[:2])
        return images.subset(np.concatenate([common, rng.permutation(second)[: min(len(common), len(second)) // 4]]))
    if twist == "absent":
        return images.subset(np.flatnonzero(np.isin(images.labels, order[: len(order) // 2])))
    if twist == "frames":  # 36 scenes, each in 4 frames that differ by a few pixels
        scenes = [Image.fromarray(images.read(index)) for index in rng.choice(len(images), 36, replace=False)]
        return [scene.crop((x, y, x + 150, y + 150)) for scene in scenes for x, y in rng.integers(11, size=(4, 2))]
    return images
