"""What a calibration says about itself. It is the JSON in the file's metadata, and is validated when read."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt

from unshift.data.preprocessing import Preprocessing

Share = Annotated[float, Field(ge=0, le=1)]


class Checksum(BaseModel):
    """One tensor's checksums after rounding to float16 and to bfloat16, so that a model still matches when cast."""

    shape: tuple[int, ...]
    rounded: tuple[int, int]

    def matches(self, other: "Checksum") -> bool:
        return any(ours == theirs for ours, theirs in zip(self.rounded, other.rounded, strict=True))


Fingerprint = dict[str, Checksum]


class TuningReport(BaseModel):
    """What tuning measured on held-out images. Agreement is with the plain model's answer on the clean image."""

    model_config = ConfigDict(frozen=True)

    shifts: tuple[str, ...]
    seed: int
    steps: int
    held_out_images: int
    plain_agreement: Share  # on shifted images
    corrected_agreement: Share
    clean_agreement: Share
    harm: Share  # the clean accuracy lost, if the plain model's confidences are right
    helps: bool  # if not, the tuned calibration is the plain model
    features: str | None = None  # the module that was matched. Agreement is then the cosine of its outputs.

    @property
    def gain(self) -> float:
        return self.corrected_agreement - self.plain_agreement

    def summary(self) -> str:
        if not self.helps:
            return (
                f"Tuning cannot help this model: on {self.held_out_images} held-out images no correction gained under "
                "synthetic shifts without harming clean images, so the tuned calibration leaves the model as it is."
            )
        if self.features is not None:
            return (
                f"Under the synthetic shifts that tuning practised on, the output of {self.features} on "
                f"{self.held_out_images} held-out images has a cosine of {self.corrected_agreement:.3f} with its clean "
                f"one, up from {self.plain_agreement:.3f}. Unshifted, it has {self.clean_agreement:.3f}. Neither real "
                "shifts nor the model's own task were measured."
            )
        return (
            f"Under the synthetic shifts that tuning practised on, {self.held_out_images} held-out images keep their "
            f"answer {self.corrected_agreement:.1%} of the time, up from {self.plain_agreement:.1%}. Unshifted, they "
            f"keep it {self.clean_agreement:.1%} of the time. Real shifts were not measured: `predict` checks the "
            "correction on each folder, and `evaluate` measures it on labelled images."
        )


class Restraint(BaseModel):
    """How the budget for harm holds a tuned correction back: images that score under `below` get `kept` of it."""

    model_config = ConfigDict(frozen=True)

    below: FiniteFloat = 0.0
    kept: Share = 1.0


class Origin(BaseModel):
    """The model and the images that a calibration was made from."""

    model_config = ConfigDict(frozen=True)

    model: str | None
    weights: Fingerprint
    images: PositiveInt
    image_shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    preprocessing: Preprocessing | None
    other_calls: tuple[str, ...]  # activation calls that are not sites, such as gates
    default_strength: Share = 0.0  # at the first site, as measured on clean images
    # Since format version 2:
    short_sides: tuple[PositiveInt, PositiveInt] | None = None  # the least and the most among the images
    classes: tuple[str, ...] | None = None
    task: Literal["multiclass", "binary", "multilabel"] | None = None


class Record(BaseModel):
    origin: Origin
    layouts: dict[str, tuple[Annotated[int, Field(ge=0, lt=8)], Annotated[int, Field(ge=0, lt=8)]]]
    threshold: FiniteFloat | None
    restraint: Restraint | None  # the gate's, if there is one
    tuning: TuningReport | None
