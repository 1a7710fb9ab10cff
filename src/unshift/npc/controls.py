"""Control images, which have a folder's shift and none of its classes.

A correction that collapses gives them the same answer as the real images. One that recovers a folder of one class does
not. The measure is the pseudo-label probability difference of DeYO (Lee et al. 2024), over a folder.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from unshift.models.task import Task

_TILES = 4  # along the short side
_LEAST_LIFT = 0.5  # harmful corrections reach 0.4


def jumbled(batches: Sequence[Tensor]) -> list[Tensor]:
    """Each image cut into square tiles, which are shuffled and turned. That keeps its colours, noise and blur."""
    generator, controls = torch.Generator().manual_seed(0), []
    for batch in batches:
        side = max(1, min(batch.shape[2:]) // _TILES)
        controls.append(batch.clone())
        # Views of (rows, columns, channels, side, side) for each image.
        old, new = (each.unfold(2, side, side).unfold(3, side, side).movedim(1, 3) for each in (batch, controls[-1]))
        for source, target in zip(old, new, strict=True):
            tiles = source.flatten(0, 1)
            order = torch.randperm(len(tiles), generator=generator).tolist()
            turns = torch.randint(4, (len(tiles),), generator=generator).tolist()
            turned = [tiles[place].rot90(turn, (1, 2)) for place, turn in zip(order, turns, strict=True)]
            target.copy_(torch.stack(turned).view_as(target))
    return controls


def is_recovery(task: Task, plain: Tensor, corrected: Tensor, plain_controls: Tensor, controls: Tensor) -> bool:
    """Whether the corrected answers rest on what the images show: the new ones clearly, and all more than before.

    A recovery also leaves the model at least as sure. A correction that repaints the objects passes the controls, which
    have lost those objects, but not that.
    """
    sure_before, sure_after = (task.distributions(each).amax(2).mean() for each in (plain, corrected))
    changed = task.choices(plain).argmax(2) != task.choices(corrected).argmax(2)
    before, after = _lift(task, plain, plain_controls), _lift(task, corrected, controls)
    return bool(after[changed].mean() >= _LEAST_LIFT and after.mean() > before.mean() and sure_after >= sure_before)


def _lift(task: Task, logits: Tensor, controls: Tensor) -> Tensor:
    """Each answer's probability, less the mean probability of that answer on the controls."""
    own = task.distributions(logits)
    return (own - task.distributions(controls).mean(0)).gather(2, own.argmax(2, keepdim=True))[..., 0]
