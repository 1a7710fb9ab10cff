"""Class names, and matching them to a model's outputs."""

import math
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from unshift.data.class_order import better_order
from unshift.data.imageset import ImageSet
from unshift.errors import UnshiftError

NONE = "(none)"  # the label of an image that is of no class

_NUMBER = re.compile(r"[-+]?[0-9]{1,15}([.,][0-9]+)?(e\+0[0-9])?")
_MOST_CLASSES_SHOWN = 40
_SHORT_NAME = 2  # letters: `a` and `A`, or `Aa` and `AA`, are often two classes

_Outputs = dict[str, list[int]]  # the outputs that each class key could mean


def class_key(name: str) -> str:
    """What two spellings of one class share: `Great_Dane` and `great dane`, or `07` and `7.0`."""
    key = " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
    if _NUMBER.fullmatch(key) and (number := float(key.replace(",", "."))).is_integer():
        return str(int(number))
    return "".join(filter(str.isprintable, key)).removesuffix(".")


def is_none(label: str, classes: Sequence[str] | None) -> bool:
    """Whether the label says "none of these classes", and is not the name of one of a model's `classes`."""
    return class_key(label) == NONE and label not in (classes or ())


def lacking_classes(labels: Iterable[str], classes: Sequence[str]) -> list[str]:
    """The labels that name none of a model's `classes`, in the order of the alphabet."""
    names = {label for label in set(labels) if not is_none(label, classes)}
    naming = max(_namings(classes, len(classes)), key=lambda outputs: sum(class_key(name) in outputs for name in names))
    return _classes_of(name for name in names if class_key(name) not in naming)[0]


def one_spelling(names: Iterable[str], classes: Sequence[str] | None, source: str) -> dict[str, str]:
    """For each name that people typed, the commonest spelling of its class. A model's `classes` stay apart."""
    shared = Counter(map(class_key, set(classes or ())))
    commonest: dict[str, str] = {}
    spelling = {}
    for name, _ in Counter(names).most_common():
        key = class_key(name)
        first = spelling[name] = name if shared[key] > 1 else commonest.setdefault(key, name)
        if not classes and name != first and len(key) <= _SHORT_NAME and name.lower() == first.lower():
            raise UnshiftError(
                f"The labels {first!r} and {name!r} in {source} may be one class or two; "
                "spell them alike, or give them names that differ in more than case."
            )
    return spelling


def with_labels(images: ImageSet, names: Sequence[str]) -> ImageSet:
    """Label the images, given each one's class name. Numbers are ordered by value, and words by alphabet."""
    classes, index = _classes_of(names)
    return replace(images, labels=np.array([index[name] for name in names], dtype=np.int64), classes=classes)


def with_label_sets(images: ImageSet, sets: Sequence[Sequence[str]], columns: Sequence[str] = ()) -> ImageSet:
    """Label the images, given all class names of each. A table's `columns`, one for each class, keep their order."""
    classes, index = _classes_of(name for names in sets for name in names)
    if columns:
        classes, index = list(columns), {name: position for position, name in enumerate(columns)}
    labels = np.zeros((len(sets), len(classes)), dtype=np.int64)
    for row, names in zip(labels, sets, strict=True):
        row[[index[name] for name in names]] = 1
    return replace(images, labels=labels, classes=classes)


def match_labels(images: ImageSet, model_labels: Sequence[str] | None, n_outputs: int) -> ImageSet:
    """The same images, with each label turned into the index of the model's output for that class.

    Several labels an image become one 0/1 column for each output.
    """
    if images.labels is None or (model_labels and list(images.classes or ()) == list(model_labels)):
        return images  # matched already, which names could not do again where two are the same
    present = np.unique(images.labels) if images.labels.ndim == 1 else np.flatnonzero(images.labels.any(axis=0))
    count = present.max(initial=0) + 1 if images.labels.ndim == 1 else images.labels.shape[1]
    classes = images.classes or [str(label) for label in range(count)]
    names = [classes[label] for label in present]

    # One way of naming must explain every class: a mixture would match some of them by accident.
    namings = _namings(model_labels, n_outputs)
    naming = max(namings, key=lambda outputs: sum(class_key(name) in outputs for name in names))
    if model_labels is None and len(classes) == n_outputs and not any(class_key(name) in naming for name in classes):
        naming = _by_order(images, classes)
    outputs = np.array([_output_of(name, naming, images, model_labels, n_outputs) for name in names], dtype=np.int64)
    if images.labels.ndim == 1:
        labels = outputs[np.searchsorted(present, images.labels)]
    else:
        labels = np.zeros((len(images), n_outputs), dtype=np.int64)
        for label, output in zip(present, outputs, strict=True):
            labels[:, output] |= images.labels[:, label]
    assumed = images.assumed_classes
    if model_labels is None and assumed is None:
        named = {
            _output_of(name, naming, images, None, n_outputs): key if _is_number(key) else name
            for name in classes
            if (key := class_key(name)) in naming
        }
        assumed = [named.get(output, str(output)) for output in range(n_outputs)]
    return replace(images, labels=labels, classes=model_labels, assumed_classes=None if model_labels else assumed)


def check_class_order(images: ImageSet, predicted: ArrayLike) -> None:
    """Refuse labels that fit the predictions of a model without class names far better in another order.

    `images` come from `match_labels`; nothing is checked if the model had names. `predicted` has the form of their
    labels: an output index an image, negative where there is none, or (images, outputs) of 0 and 1.
    """
    if images.labels is None or (assumed := images.assumed_classes) is None:
        return
    if (found := better_order(images.labels, np.asarray(predicted, dtype=np.int64), assumed)) is None:
        return
    order = [assumed[old] for old in np.argsort(found.outputs)]
    shown = ",".join(order[:_MOST_CLASSES_SHOWN]) + (",..." if len(order) > _MOST_CLASSES_SHOWN else "")
    raise UnshiftError(
        f"The model has no class names, and its answers on {images.name} fit the order {shown} far better than the one "
        f"assumed ({found.after:.0%} against {found.before:.0%} on the classes that differ); "
        "give its classes in the order of its outputs with --classes (classes= in Python)."
    )


@cache
def imagenet_classes() -> dict[str, str]:
    """The name of each of ImageNet's 1,000 WordNet ids, in the order of a model's outputs."""
    from timm.data import ImageNetInfo  # slow to import, and most labels never need it

    return dict(ImageNetInfo().label_descriptions(as_dict=True))


def _classes_of(names: Iterable[str]) -> tuple[list[str], dict[str, int]]:
    """The classes in order, and the index of each."""
    keys = {name: class_key(name) for name in set(names)}
    ordered = sorted(keys, key=lambda name: (int(key) if _is_number(key := keys[name]) else math.inf, key, name))
    return ordered, {name: position for position, name in enumerate(ordered)}


def _namings(model_labels: Sequence[str] | None, n_outputs: int) -> list[_Outputs]:
    namings = []
    if model_labels is not None:
        synonyms = _index([label.split(",") for label in model_labels])
        namings.append(synonyms | _index([[label] for label in model_labels]))
    if n_outputs == 1000 and (model_labels is None or _are_imagenet(model_labels)):
        namings.append(_index([[wnid] for wnid in imagenet_classes()]))
    # Where the model's own class names are numbers, a number is never an index.
    if not any(_is_number(class_key(label)) for label in model_labels or ()):
        namings.append({str(output): [output] for output in range(n_outputs)})
    return namings


def _has_no_order(images: ImageSet) -> bool:
    """A data set's order of classes is part of its definition, as is that of a table's columns."""
    return images.files is not None and (images.labels is None or images.labels.ndim == 1)


def _same_text(first: str, second: str) -> bool:
    return unicodedata.normalize("NFC", first.strip()) == unicodedata.normalize("NFC", second.strip())


def _by_order(images: ImageSet, classes: Sequence[str]) -> _Outputs:
    if not _has_no_order(images):
        return _index([[name] for name in classes])
    ordered = sorted(classes)
    warnings.warn(
        f"The model has no class names, so its outputs are taken to be the classes of {images.name} in alphabetical "
        f"order, {ordered[0]!r} first; give the order with --classes if that is wrong.",
        stacklevel=3,
    )
    return _index([[name] for name in ordered])


def _output_of(name: str, naming: _Outputs, images: ImageSet, model_labels: Sequence[str] | None, count: int) -> int:
    outputs = naming.get(class_key(name), [])
    if len(outputs) > 1:  # classes that differ only in their spelling
        spelt = model_labels or (sorted(images.classes or ()) if _has_no_order(images) else images.classes) or ()
        outputs = [at for at in outputs if at < len(spelt) and _same_text(spelt[at], name)] or outputs
    if len(outputs) == 1:
        return outputs[0]
    subject = f"The class {name!r} of {images.name}"
    if outputs:
        raise UnshiftError(
            f"{subject} could be the model's outputs {outputs}; spell it exactly as the model does, "
            "or name the classes by output index."
        )
    if close := get_close_matches(class_key(name), naming, n=1, cutoff=0.75):
        raise UnshiftError(f"{subject} is not one of the model's {count} classes; the nearest is {close[0]!r}.")
    known = f"by index, 0 to {count - 1}, or give the model's with --classes"
    if model_labels:
        known = f"as the model does, such as {model_labels[0]!r}"
    raise UnshiftError(f"{subject} is not one of the model's {count} classes; name the classes {known}.")


def _index(names_of_outputs: Sequence[Sequence[str]]) -> _Outputs:
    outputs: _Outputs = defaultdict(list)
    for output, names in enumerate(names_of_outputs):
        for key in {class_key(name) for name in names}:
            outputs[key].append(output)
    return dict(outputs)


def _are_imagenet(labels: Sequence[str]) -> bool:
    """Libraries spell a few of ImageNet's names differently, so nearly all must agree."""
    pairs = zip(labels, imagenet_classes().values(), strict=False)
    return sum(class_key(label.partition(",")[0]) in class_key(name) for label, name in pairs) >= 950


def _is_number(key: str) -> bool:
    return key.isdecimal() and _NUMBER.fullmatch(key) is not None
