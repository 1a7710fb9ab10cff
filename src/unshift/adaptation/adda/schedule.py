"""How long and how hard to train, from the size of the encoder and of the target."""

import math
from dataclasses import dataclass, replace

from torch import Tensor, nn

from unshift.errors import UnshiftError, unknown_name
from unshift.training.stage import is_large

LAYERS = ("features", "logits")  # what the discriminator can read


@dataclass(frozen=True)
class Schedule:
    batch_size: int  # target images in a step
    adversarial_steps: int
    adversarial_rate: float
    adversarial_rounds: int  # a checkpoint is scored after each round
    refine_steps: int
    refine_rate: float
    refine_rounds: int
    scored_images: int  # target images on which checkpoints are scored
    labelled_images: int  # target images that get pseudo-labels in a round
    anchor_images: int  # source images that refinement trains on
    probed_images: int  # source images on which each augmentation is tried
    gentle: bool  # train the last quarter of the encoder alone, and keep its BatchNorm statistics

    def unfreeze(self, encoder: nn.Module) -> list[Tensor]:
        """The encoder's weights that are to be trained."""
        weights = [weight for weight in encoder.parameters() if weight.is_floating_point()]
        return [weight.requires_grad_() for weight in weights[len(weights) * 3 // 4 if self.gentle else 0 :]]


SMALL_ENCODER = Schedule(
    batch_size=64,
    adversarial_steps=400,
    adversarial_rate=2e-4,
    adversarial_rounds=8,
    refine_steps=1100,
    refine_rate=2.5e-3,
    refine_rounds=16,
    scored_images=1500,
    labelled_images=4096,
    anchor_images=10_000,
    probed_images=512,
    gentle=False,
)
# A large encoder was pretrained on far more than the source, and has much to lose.
LARGE_ENCODER = Schedule(
    batch_size=16,
    adversarial_steps=16,
    adversarial_rate=5e-5,
    adversarial_rounds=2,
    refine_steps=60,
    refine_rate=3e-4,
    refine_rounds=3,
    scored_images=256,
    labelled_images=512,
    anchor_images=400,
    probed_images=32,
    gentle=True,
)

_FULL_TARGET = 2000  # a smaller target gets fewer steps
_LEAST_SHARE_OF_STEPS = 0.4


def check_options(
    *,
    align: str,
    learning_rate: float | None,
    steps: int | None = None,
    refine_steps: int | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
) -> None:
    if align not in LAYERS:
        raise unknown_name("layer to align", align, LAYERS)
    if learning_rate is not None and not 0 < learning_rate < math.inf:
        raise UnshiftError(f"The learning rate must be above 0, not {learning_rate}.")
    counts = (
        ("steps", steps, 0),
        ("refine_steps", refine_steps, 0),
        ("batch_size", batch_size, 2),
        ("epochs", epochs, 1),
    )
    for name, count, least in counts:
        if count is not None and not (isinstance(count, int) and count >= least):
            raise UnshiftError(f"{name} must be a whole number of at least {least}, not {count!r}.")


def plan(
    encoder: nn.Module,
    target: Tensor,
    *,
    steps: int | None,
    refine_steps: int | None,
    batch_size: int | None,
    learning_rate: float | None,
) -> Schedule:
    if is_large(encoder, target[0, 0].numel()):
        schedule = LARGE_ENCODER
    else:
        share = min(1, max(_LEAST_SHARE_OF_STEPS, len(target) / _FULL_TARGET))
        schedule = replace(
            SMALL_ENCODER,
            adversarial_steps=round(share * SMALL_ENCODER.adversarial_steps),
            refine_steps=round(share * SMALL_ENCODER.refine_steps),
        )

    return replace(
        schedule,
        adversarial_steps=schedule.adversarial_steps if steps is None else steps,
        refine_steps=schedule.refine_steps if refine_steps is None else refine_steps,
        batch_size=batch_size or schedule.batch_size,
        adversarial_rate=learning_rate or schedule.adversarial_rate,
        refine_rate=learning_rate or schedule.refine_rate,
    )
