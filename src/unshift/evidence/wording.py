"""What the belief rests on, in the words that `check` and `adapt` share."""

from unshift.evidence.accuracy import Accuracy
from unshift.evidence.belief import Belief
from unshift.evidence.evidence import LABELS, NAMES
from unshift.evidence.opinions import UNCONFIRMED
from unshift.words import listed


def about(accuracy: Accuracy) -> str:
    if accuracy.low == accuracy.high:
        return f"{accuracy.estimate:.0%}"
    return f"about {accuracy.estimate:.0%} ({accuracy.low:.0%} to {accuracy.high:.0%})"


def grounds(belief: Belief) -> list[str]:
    evidence, sentences = belief.evidence, []
    if learnt := int(evidence.learnt.sum()):
        sentences.append(
            f"The model has learnt {learnt:,} of {len(evidence):,} images, so those are no evidence for it."
        )
    if count := int((tested := belief.labelled & ~evidence.learnt).sum()):
        own, others = (
            int((each.argmax(1) == belief.pseudo_labels)[tested].sum()) for each in (evidence.logits, belief.guesses)
        )
        sentences.append(f"The model gets {own:,} of {count:,} labelled images right.")
        if LABELS in belief.used:
            sentences.append(f"Guessed from the rest of your {len(belief.labels.rows):,} labels, {others:,} are right.")
    if len(belief.labels.rows) and LABELS not in belief.used:
        sentences.append("That is too few labels to go by.")
    if belief.used and belief.grounded:
        sentences.append(f"The other images' classes are guessed from {listed(belief.used)}.")
    if belief.objection:
        sentences.append(f"{NAMES.capitalize()} were not used: they {belief.objection}.")
    if belief.objection == UNCONFIRMED:
        sentences.append("If you know that they are right, pass --trust-names (trust_names=True in Python).")
    return sentences
