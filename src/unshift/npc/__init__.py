"""NP-C: move each activation's distribution toward the one it has on clean images, one image at a time."""

from unshift.npc.calibrating import calibrate
from unshift.npc.calibration import Calibration
from unshift.npc.fast import NPC
from unshift.npc.paper import PaperNPC

__all__ = ["NPC", "Calibration", "PaperNPC", "calibrate"]
