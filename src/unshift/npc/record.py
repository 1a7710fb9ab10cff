"""What a calibration says about itself. It is the JSON in the file's metadata, and is validated when read."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt

from unshift.data.preprocessing import Preprocessing
from unshift.npc.fingerprint import Fingerprint

Share = Annotated[float, Field(ge=0, le=1)]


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

    @property
    def gain(self) -> float:
        return self.corrected_agreement - self.plain_agreement

    def summary(self) -> str:
        if not self.helps:
            return (
                f"Tuning cannot help this model: on {self.held_out_images} held-out images no correction gained under "
                "shift without harming clean images, so the tuned calibration leaves the model as it is."
            )
        return (
            f"On {self.held_out_images} held-out images, shifted images keep the clean answer "
            f"{self.corrected_agreement:.1%} of the time, up from {self.plain_agreement:.1%} "
            f"(a gain of {100 * self.gain:.1f} points). Clean images keep it {self.clean_agreement:.1%} of the time "
            f"(an expected harm of {100 * self.harm:.2f} points of accuracy)."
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


class Record(BaseModel):
    origin: Origin
    layouts: dict[str, tuple[Annotated[int, Field(ge=0, lt=8)], Annotated[int, Field(ge=0, lt=8)]]]
    threshold: FiniteFloat | None
    restraint: Restraint | None  # the gate's, if there is one
    tuning: TuningReport | None
