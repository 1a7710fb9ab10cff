"""What is measured: pairs of domains, source models, and what is done to the target or the class names."""

from dataclasses import dataclass

SPECIALIST = [
    "steel/neu:xsdd",
    "hand_signs/ankara:massey",
    "solar_cells/monocrystalline:polycrystalline",
    "blood/bccd:jiangxi",
    "sonar/turntable:watertank",
]
EVERYDAY = ["pacs/photo:cartoon", "pacs/photo:art", "office/shop:web", "leaves/lab:field"]
STEEL, SIGNS, SOLAR, BLOOD, SONAR = SPECIALIST
CARTOON, ART, WEB, FIELD = EVERYDAY


@dataclass(frozen=True)
class Case:
    pair: str  # COLLECTION/SOURCE:TARGET
    model: str = "fine-tuned"  # or head, cnn
    method: str = "auto"  # or any that `adapt` takes, or one of `RIVALS`
    given: str = ""  # any of source, labels and trust, with + between
    twist: str = ""  # or skewed, absent, frames, codes, reversed, swapped


EXPERIMENTS = {
    "specialist": [Case(pair, given=given) for given in ("", "source", "source+labels") for pair in SPECIALIST],
    "everyday": [*(Case(pair, "head") for pair in EVERYDAY), Case(FIELD, given="source"), Case(FIELD, given="trust")],
    "rivals": [
        *(Case(pair, method="pooled-bn") for pair in SPECIALIST),
        *(Case(pair, method="regression", given="source+labels") for pair in SPECIALIST),
        *(Case(pair, method=method, given="source") for method in ("dann", "mcc") for pair in SPECIALIST),
    ],
    "safety": [
        Case("sonar/watertank:turntable", given="source"),
        Case("chest_xray/guangzhou_children:nih_adults", given="source"),
        Case("solar_cells/polycrystalline:monocrystalline", given="source"),
        Case(BLOOD, "cnn", given="source"),
        Case(STEEL, "cnn", given="source"),
        Case(STEEL, given="source", twist="skewed"),
        Case(SIGNS, given="source", twist="skewed"),
        Case(SONAR, given="source", twist="absent"),
        *(Case(pair, twist="skewed") for pair in SPECIALIST),
        *(Case(WEB, "head", twist=twist) for twist in ("absent", "codes", "reversed", "swapped")),
        *(Case(FIELD, "head", twist=twist) for twist in ("reversed", "swapped")),
    ],
}
