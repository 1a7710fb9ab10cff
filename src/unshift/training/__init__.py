"""Seeded supervised training, and the state file that lets any long run resume."""

from unshift.training.from_scratch import train
from unshift.training.loop import Epoch, fit
from unshift.training.recipe import Recipe
from unshift.training.seeding import seeded
from unshift.training.state import RunState, digest

__all__ = ["Epoch", "Recipe", "RunState", "digest", "fit", "seeded", "train"]
