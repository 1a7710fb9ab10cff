"""What changed, in words."""

import math
from typing import NamedTuple

from unshift.drift.comparison import Baseline, Comparison
from unshift.evidence.scan import Scan
from unshift.evidence.traits import TRAITS
from unshift.models.task import Task

OTHER_CONTENT = "different in content or style"

_CLEAR = 1.0  # standard deviations of the reference
_LEAST_SPREAD = {"brightness": 0.04, "contrast": 0.15, "saturation": 0.05, "warmth": 0.03, "green": 0.02}
_LEAST_LOG_SPREAD = 0.15
_OTHER_SIZE = 1.4
_CONTENT_RATIO = 1.75  # a fault of the camera moves the image statistics more than that times as far as the features
_FEWEST_UNUSUAL = 5
_NEARLY_ALL = 0.95


class Changes(NamedTuple):
    words: list[str]  # each follows "they are"
    degraded: bool  # the same content, through a worse camera
    share: float | None = None  # of the images, if only some have changed
    dead: bool = False  # the camera gives no pictures


def describe_changes(scan: Scan, baseline: Baseline, found: Comparison, task: Task) -> Changes:
    if found.dead:
        share = found.dead.frames.float().mean().item()
        return Changes([found.dead.change], False, share if share < _NEARLY_ALL else None, dead=True)
    some = None
    for rows in (found.minority, found.unusual if found.passes("unusual") else None):
        few = rows is not None and _FEWEST_UNUSUAL <= rows.sum() < len(rows) / 2
        if rows is not None and few and not baseline.compare(scan[~rows], task, brief=True).drifted:
            some, scan, found = rows.float().mean().item(), scan[rows], baseline.compare(scan[rows], task, brief=True)
            break
    traits, usual = scan.traits, baseline.scan.traits
    centre = found.weights @ usual
    moves = dict(zip(TRAITS, (traits.mean(0) - centre).tolist(), strict=True))
    spreads = dict(zip(TRAITS, usual.std(0).tolist(), strict=True))
    moved = {name: moves[name] / max(spreads[name], _LEAST_SPREAD.get(name, _LEAST_LOG_SPREAD)) for name in TRAITS}

    noisier = moved["noise"] > _CLEAR and moved["sharpness"] > 0.5 * _CLEAR
    blurred = moved["sharpness"] < -1.5 * _CLEAR and moved["noise"] < 0
    darker = moved["brightness"] < -_CLEAR
    seen = {
        "noisier": noisier,
        "blurred": blurred,
        "darker": darker,
        "brighter": moved["brightness"] > _CLEAR,
        "lower in contrast": moved["contrast"] < -_CLEAR and not darker,
        "higher in contrast": moved["contrast"] > _CLEAR and not noisier,
        f"of another colour ({_hue(moved)})": max(abs(moved["warmth"]), abs(moved["green"])) > _CLEAR,
        "paler": moved["saturation"] < -_CLEAR,
        "more saturated": moved["saturation"] > 1.5 * _CLEAR and not noisier,
    }
    words = [word for word, holds in seen.items() if holds]
    features, statistics = found.effects["features"].size, found.effects["statistics"].size
    other_content = found.matters("features") and statistics < _CONTENT_RATIO * features
    if other_content and not (abs(moved["sharpness"]) > 3 and abs(moved["noise"]) > 2):
        words.append(OTHER_CONTENT)
    degraded = OTHER_CONTENT not in words and (noisier or blurred or darker or seen["lower in contrast"])
    if abs(moves["side"]) > max(math.log(_OTHER_SIZE), spreads["side"]):
        before = centre[TRAITS.index("side")].item()
        sides = (
            f"about {math.exp(before + moves['side']):,.0f} pixels on the short side, against {math.exp(before):,.0f}"
        )
        words.append(f"{'larger' if moves['side'] > 0 else 'smaller'} ({sides})")
    return Changes(words or ["different in texture or colour"], degraded, some)


def _hue(moved: dict[str, float]) -> str:
    if abs(moved["warmth"]) >= abs(moved["green"]):
        return "redder" if moved["warmth"] > 0 else "bluer"
    return "greener" if moved["green"] > 0 else "more purple"
