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
_FILLER = re.compile(r"\b(class|label|cat(egory)?(?= \d)|type|group|cls|id)\b")
_CATCH_ALL = re.compile(r"(others?|unknown|none|background|misc(ellaneous)?|negative|rest)$|(no|not|non)[ -]")
_WORD = re.compile(r"[^\W\d]{3}|[^\W\x00-\x7f]")


def describe_classes(classes: Sequence[str], descriptions: Mapping[str, str] | None = None) -> list[str]:
    """What to tell the teacher of each class: the user's description, or else its name."""
    keys = [class_key(name) for name in classes]
    texts = [re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.partition(",")[0]) for name in classes]
    for name, description in (descriptions or {}).items():
        if (key := class_key(str(name))) not in keys:
            raise unknown_name("class to describe", str(name), classes)
        if not description.strip():
            raise UnshiftError(f"The description of the class {name!r} is empty.")
        texts[keys.index(key)] = description
    return [" ".join(text.replace("_", " ").lower().split()) for text in texts]


def meaningless(texts: Sequence[str]) -> list[bool]:
    """Which say nothing of what a class looks like: codes, such as "c07" and "class 3", and catch-alls."""
    return [not _WORD.search(_FILLER.sub("", text)) or bool(_CATCH_ALL.match(text)) for text in texts]


def mostly_codes(texts: Sequence[str]) -> bool:
    return 2 * sum(meaningless(texts)) >= len(texts)


def zero_shot(encoder: Encoder, embeddings: Tensor, texts: Sequence[str]) -> Tensor:
    """(images, classes) logits, in the one of two wordings that matches the images better."""
    images, subjects = normalize(embeddings, dim=1), _SUBJECTS.split(", ")
    subject = subjects[int((encoder.embed_text([f"a type of {each}." for each in subjects]) @ images.mean(0)).argmax())]
    wordings = [f"a photo of a {text}." for text in texts], [f"{text}, a type of {subject}." for text in texts]
    return max(
        (images @ encoder.embed_text(prompts).T for prompts in wordings), key=lambda each: each.amax(1).mean().item()
    )
