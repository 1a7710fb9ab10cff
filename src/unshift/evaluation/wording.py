"""A result's figures as sentences."""

from collections.abc import Mapping, Sequence

from unshift import words
from unshift.evaluation.metrics import CONFIDENCE, Score
from unshift.evaluation.rows import PLAIN, ClassRow, Correction, Row

PLAIN_MODEL = "the plain model"

_MOST_NAMED = 5
_LONGEST_NAME = 32
_LEAST_MISSED = 5  # images of a class, before it is worth saying that none was found


def verdict(row: Row, images: str, multilabel: bool, baseline: str = PLAIN_MODEL) -> str:
    """One sentence: which method or other model, if any, to use on these images."""
    plain, rivals = row[PLAIN], {name: score for name, score in row.scores.items() if name != PLAIN}
    accuracy = "the share with every label right" if multilabel else "accuracy"
    second = "macro F1" if multilabel else "balanced accuracy"
    by_class = {name: score.f1 if multilabel else score.balanced for name, score in row.scores.items()}

    if better := [name for name, score in rivals.items() if score.verdict == "better"]:
        # A method can gain by giving up the rare classes.
        best = max(better, key=lambda name: (by_class[name] >= by_class[PLAIN], rivals[name].gain))
        joint = "and" if by_class[best] >= by_class[PLAIN] else "but lowers"
        whose = "" if baseline == PLAIN_MODEL else f"{baseline}'s "
        return (
            f"On {images}, {best} raises {accuracy} from {whose}{plain.top1:.1f}% to {rivals[best].top1:.1f}% "
            f"({rivals[best].gain:+.1f} points, {_interval(rivals[best])}), {joint} {second} from "
            f"{by_class[PLAIN]:.1f}% to {by_class[best]:.1f}%."
        )
    sentence = f"On {images}, {baseline} gets {plain.top1:.1f}% {_right(multilabel)} ({second} {by_class[PLAIN]:.1f}%)"
    if baseline != PLAIN_MODEL:
        others = [
            f"{name} is {'worse' if score.verdict == 'worse' else 'not clearly different'} at {score.top1:.1f}%"
            for name, score in rivals.items()
        ]
        return f"{sentence}; {listed(others)}."
    if worse := [name for name, score in rivals.items() if score.verdict == "worse"]:
        return f"{sentence}; no method clearly helps, and {listed(worse)} {'does' if len(worse) == 1 else 'do'} harm."
    return f"{sentence}, and no method clearly helps." if rivals else f"{sentence}."


def findings(rows: Mapping[str, Row], multilabel: bool, baseline: str = PLAIN_MODEL) -> list[str]:
    """One sentence a method. `rows` are named by their images, such as "corrupted images"."""
    plain = " and ".join(f"{row[PLAIN].top1:.1f}% of {row.images:,} {name}" for name, row in rows.items())
    sentences = [f"{_opening(baseline)} gets {plain} {_right(multilabel)}."]
    for method in list(next(iter(rows.values())).scores)[1:]:
        sentences.append(f"{method} {', and '.join(_finding(row[method], name) for name, row in rows.items())}.")
    return sentences


def unpredicted(by_class: Mapping[str, ClassRow], baseline: str = PLAIN_MODEL) -> list[str]:
    names = [
        shortened(name) for name, row in by_class.items() if row.images >= _LEAST_MISSED and not row[PLAIN].predicted
    ]
    return [f"{_opening(baseline)} never predicts {listed(names)}."] if names else []


def choices(corrections: Mapping[str, Correction], given: str) -> list[str]:
    """What npc's check chose, for the stream named `given` and for the others."""
    sentences = []
    if own := corrections.get(given):
        sentences.append(f"As predict would, npc used {amount(own.share)} of its correction on {given}: {own.reason}.")
    if others := [choice.share for name, choice in corrections.items() if name != given]:
        counts = [f"{amount(share)} for {others.count(share)}" for share in sorted(set(others), reverse=True)]
        sentences.append(
            f"Each set of corrupted images was checked as a folder; of its correction, npc used {listed(counts)}."
        )
    return sentences


def amount(share: float) -> str:
    return {0.0: "none", 1.0: "all"}.get(share, f"{share:.0%}")


def shortened(name: str) -> str:
    """Some of ImageNet's class names are a line long."""
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def listed(names: Sequence[str]) -> str:
    return words.listed(names, _MOST_NAMED)


def _opening(baseline: str) -> str:
    return baseline.capitalize() if baseline == PLAIN_MODEL else baseline


def _right(multilabel: bool) -> str:
    return "right in every label" if multilabel else "right"


def _interval(score: Score) -> str:
    return f"{CONFIDENCE:.0%} interval {score.low:+.1f} to {score.high:+.1f}"


def _finding(score: Score, images: str) -> str:
    if score.verdict == "unclear":
        return f"shows no clear difference on {images} ({score.gain:+.1f}; {_interval(score)})"
    return f"{'gains' if score.gain > 0 else 'loses'} {abs(score.gain):.1f} points on {images} ({_interval(score)})"
