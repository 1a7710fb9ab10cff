"""Class names as prompts for zero-shot classification (Radford et al. 2021)."""

import re
from collections.abc import Mapping, Sequence

from torch import Tensor
from torch.nn.functional import normalize

from unshift.data.labels import class_key
from unshift.errors import UnshiftError, unknown_name
from unshift.teacher.encoder import Encoder

# What the images may show. Saying which one tells "apple" the leaf from "apple" the fruit.
_SUBJECTS = (
    "animal, pet, bird, fish, insect, plant, leaf, flower, fruit, food, vehicle, aircraft, road sign, building, room, "
    "landscape, aerial view, product, clothing, furniture, tool, machine part, surface, waste, document, handwriting, "
    "drawing, painting, cartoon, cell, tissue, skin lesion, medical scan, person, sport"
)
_NO_DOUBT = 0.9  # the mean confidence. Reading all those subjects costs as much as 30 images.
_FILLER = re.compile(r"\b(class|label|cat(egory)?(?= \d)|type|group|cls|id)\b")
_CATCH_ALL = re.compile(r"others?|unknown|none|background|misc(ellaneous)?|negative|rest")
_WORD = re.compile(r"[^\W\d]{3}|\b[^\W\d]{2}\b|[^\W\x00-\x7f]")

Texts = Sequence[str | None]  # for each class


def describe_classes(classes: Sequence[str], descriptions: Mapping[str, str] | None = None) -> Texts:
    """What to tell the teacher of each class: the user's description, or else its whole name.

    None for a name that says nothing of what a class looks like: a code, such as "c07" or "class 3", or "other".
    """
    names = [_words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)) for name in classes]
    texts = [name if _WORD.search(_FILLER.sub("", name)) and not _CATCH_ALL.fullmatch(name) else None for name in names]
    places = {class_key(name): index for index, name in enumerate(classes)}
    for name, description in (descriptions or {}).items():
        index = classes.index(name) if name in classes else places.get(class_key(str(name)))
        if index is None:
            raise unknown_name("class to describe", str(name), classes)
        if not description.strip():
            raise UnshiftError(f"The description of the class {name!r} is empty.")
        texts[index] = _words(description)
    return texts


def mostly_codes(texts: Texts) -> bool:
    """Whether too few classes have a text for the teacher to choose among."""
    told = sum(map(bool, texts))
    return told < 2 or 2 * told <= len(texts)


def prompts_for(encoder: Encoder, embeddings: Tensor, texts: Sequence[str]) -> Tensor:
    """The classes' embeddings: in the usual wording if that leaves no doubt, or else in the one that matches better."""
    images, subjects = normalize(embeddings, dim=1), _SUBJECTS.split(", ")
    logits = images @ (usual := encoder.embed_text([f"a photo of a {text}." for text in texts])).T
    if (logits.amax(1) - logits.logsumexp(1)).exp().mean() >= _NO_DOUBT:
        return usual
    subject = subjects[int((encoder.embed_text([f"a type of {each}." for each in subjects]) @ images.mean(0)).argmax())]
    typed = encoder.embed_text([f"{text}, a type of {subject}." for text in texts])
    return max(usual, typed, key=lambda each: (images @ each.T).amax(1).mean().item())


def _words(text: str) -> str:
    return " ".join(text.replace("_", " ").lower().split())
