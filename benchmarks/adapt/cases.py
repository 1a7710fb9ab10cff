"""What is measured: pairs of domains, source models, and what is done to the target or the class names."""

from dataclasses import dataclass

MAIN = ["pacs/photo:cartoon", "pacs/photo:art", "office/shop:web", "leaves/lab:field", "blood/bccd:jiangxi"]
CARTOON, _, WEB, FIELD, BLOOD = MAIN


@dataclass(frozen=True)
class Case:
    pair: str  # GROUP/SOURCE:TARGET
    model: str = "resnet18"  # or fine-tuned, blood-cnn, vit
    method: str = "auto"  # or any that `adapt` takes, tent, teacher-alone
    given: str = ""  # or source, labels, source-offline
    twist: str = ""  # or skewed, absent, frames, codes, reversed, swapped


EXPERIMENTS = {
    "main": [Case(pair) for pair in MAIN],
    "labels": [Case(pair, given="labels") for pair in reversed(MAIN)],
    "safety": [
        Case(BLOOD, "blood-cnn"),
        Case(BLOOD, "blood-cnn", given="source"),
        Case("blood/bccd:bccd", "blood-cnn"),
        Case("blood/bccd:bccd"),
        Case("leaves/lab:lab"),
        *(Case(WEB, twist=twist) for twist in ("skewed", "absent", "frames")),
        *(Case(FIELD, twist=twist) for twist in ("absent", "frames", "codes", "reversed", "swapped")),
        *(Case(WEB, twist=twist) for twist in ("codes", "reversed", "swapped")),
        Case("office/shop:shop"),
    ],
    "rivals": [Case(pair, method=method) for method in ("pooled-bn", "tent", "teacher-alone") for pair in MAIN]
    + [Case(pair, method="adda", given="source") for pair in MAIN],
    "models": [
        Case(BLOOD, "blood-cnn", given="labels"),
        Case(WEB, given="source-offline"),
        Case(CARTOON, "fine-tuned"),
        Case(FIELD, given="source"),
        Case(CARTOON, "vit"),
    ],
}
