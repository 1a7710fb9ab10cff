"""What went wrong in a run, in words, from its history."""

from itertools import groupby
from operator import itemgetter

from unshift.adaptation.adda.selection import Checkpoint, chosen_checkpoint

_DOMINANT_ACCURACY = 0.9
_ROUNDS_OF_DOMINANCE = 3


def describe(checkpoint: Checkpoint) -> str:
    if checkpoint["step"] == 0:
        return "step 0 (the source model)"
    return f"step {checkpoint['step']:,} ({checkpoint['stage']})"


def diagnose(history: list[Checkpoint]) -> list[str]:
    chosen = chosen_checkpoint(history)
    problems = []

    accuracies = [entry["discriminator_accuracy"] for entry in history if entry["stage"] == "adversarial"]
    if len(last := accuracies[-_ROUNDS_OF_DOMINANCE:]) == _ROUNDS_OF_DOMINANCE and min(last) >= _DOMINANT_ACCURACY:
        problems.append(
            f"The discriminator dominated: it still told the domains apart in {last[-1]:.0%} of images at the end, so "
            "the encoder did not align them; check that both are prepared alike, or try more steps."
        )

    for stage, entries in groupby(history, itemgetter("stage")):
        *_, final = entries
        if final["fault"] is None:
            continue
        if stage == "source":
            problems.append(
                f"Before any training {final['fault']}; if the target really holds one class, keep the source model."
            )
        elif chosen["fault"] is None:
            problems.append(
                f"By {describe(final)} {final['fault']}, so the best healthy checkpoint is used: {describe(chosen)}."
            )
        else:
            problems.append(f"By {describe(final)} {final['fault']}, and no checkpoint was healthy; step 0 is used.")
    return problems
