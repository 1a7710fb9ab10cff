"""A dead camera: blank frames, or one frozen frame. They count as one image, so no two-sample test would see them."""

from typing import NamedTuple

import torch
from torch import Tensor

from unshift.evidence.duplicates import find_copies, to_nearest_other
from unshift.evidence.rules import RULES
from unshift.evidence.scan import Scan
from unshift.evidence.traits import TRAITS

_BRIGHTNESS, _BLACK, _WHITE = map(TRAITS.index, ("brightness", "black", "white"))


class Dead(NamedTuple):
    change: str  # follows "they are"
    frames: Tensor  # whether each image is one of them


def find_dead(images: Scan, reference: Scan, *, varied: bool) -> Dead | None:
    """`varied` if the reference's rows are of different scenes."""
    blank = _range(images) < min(RULES.blank_range, _range(reference).quantile(0.01).item() / 2)
    if blank.float().mean() >= RULES.least_effects[2]:
        brightness = images.traits[blank, _BRIGHTNESS].median()
        colour = " (all black)" if brightness < 0.1 else " (all white)" if brightness > 0.9 else ""
        return Dead(f"blank{colour}, as from a dead camera", blank)

    brightness = images.traits[:, _BRIGHTNESS]
    same = images.thumbnails @ images.thumbnails.T >= RULES.same_picture
    same &= (brightness - brightness[:, None]).abs() < 0.5 / 255
    row = int(same.sum(1).argmax())
    frames = same[row]
    if not _fills(frames, RULES.frozen_share):
        return None
    if not varied or _holds(reference, images[frames]):  # a still scene, such as an empty belt: only exact copies tell
        copies = find_copies(images)
        if not _fills(frames := copies == copies.mode().values, 2 * RULES.frozen_share):
            return None
    return Dead("copies of one picture, as from a frozen camera", frames)


def _range(scan: Scan) -> Tensor:
    return scan.traits[:, _WHITE] - scan.traits[:, _BLACK]


def _fills(frames: Tensor, share: float) -> bool:
    return int(frames.sum()) >= max(RULES.fewest_scenes, share * len(frames))


def _holds(reference: Scan, frames: Scan) -> bool:
    """Whether one of its images is far closer to these than its images are to each other."""
    gap = torch.cdist(frames.statistics, reference.statistics).min()
    return bool(gap < to_nearest_other(reference.statistics).median() / 2)
