"""The methods under comparison, with the settings that their papers give for each benchmark."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import nn

from unshift.baselines import BNAdapt, Tent
from unshift.baselines.errors import NotApplicableError
from unshift.baselines.tent import CIFAR_OPTIMIZER, IMAGENET_OPTIMIZER, MakeOptimizer
from unshift.errors import UnshiftError, unknown_name
from unshift.modules import shadow
from unshift.npc import NPC, Calibration, PaperNPC

PLAIN = "plain"
DEFAULT_METHODS = (PLAIN, "npc", "bn-adapt", "tent")
LAMBDA2 = 0.8


@dataclass(frozen=True)
class PaperSettings:
    lambda1_batch_norm: float
    lambda1_group_norm: float
    prior: float
    tent_optimizer: MakeOptimizer
    tent_batch_size: int

    def lambda1(self, model: nn.Module) -> float:
        grouped = any(isinstance(layer, nn.GroupNorm) for layer in model.modules())
        return self.lambda1_group_norm if grouped else self.lambda1_batch_norm


PAPER = {
    "mnist": PaperSettings(1.2, 1.0, 1, CIFAR_OPTIMIZER, 200),
    "cifar10": PaperSettings(1.0, 0.7, 4, CIFAR_OPTIMIZER, 200),
    "imagenet": PaperSettings(0.2, 0.2, 16, IMAGENET_OPTIMIZER, 64),
}


@dataclass(frozen=True)
class Method:
    module: nn.Module
    description: str


@dataclass(frozen=True)
class Lineup:
    methods: dict[str, Method]  # the plain model first
    not_applicable: dict[str, str]  # the reason for each


def build_lineup(
    wanted: Sequence[str] | Mapping[str, nn.Module],
    model: nn.Module,
    calibration: Calibration | None,
    suite: str,
    *,
    strength: float | None = None,
    prior: float | None = None,
) -> Lineup:
    """The plain model, then each wanted method: built here from its name, or the caller's own module."""
    paper = PAPER[suite]
    builders: dict[str, Callable[[], Method]] = {
        PLAIN: lambda: Method(shadow(model), "the model as it is"),
        "npc": lambda: _npc(model, calibration, strength),
        "paper-npc": lambda: _paper_npc(model, calibration, paper.lambda1(model)),
        "bn-adapt": lambda: _bn_adapt(model, paper.prior if prior is None else prior),
        "tent": lambda: _tent(model, paper.tent_optimizer),
    }
    lineup = Lineup({PLAIN: builders[PLAIN]()}, {})
    if isinstance(wanted, Mapping):
        if PLAIN in wanted or not all(isinstance(module, nn.Module) for module in wanted.values()):
            raise UnshiftError(f"Each method of your own must be a torch.nn.Module, with a name other than {PLAIN!r}.")
        lineup.methods.update({name: Method(own, f"the caller's {type(own).__name__}") for name, own in wanted.items()})
        return lineup
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if name not in builders:
            raise unknown_name("method", name, builders)
        try:
            lineup.methods[name] = lineup.methods.get(name) or builders[name]()
        except NotApplicableError as reason:
            lineup.not_applicable[name] = str(reason)
    return lineup


def _npc(model: nn.Module, calibration: Calibration | None, strength: float | None) -> Method:
    calibration = _required(calibration)
    strengths = "default strengths" if calibration.tuning is None else "tuned strengths"
    strengths = strengths if strength is None else f"strength {strength:g}"
    return Method(NPC(model, calibration, strength=strength), f"NP-C, one image at a time, {strengths}")


def _paper_npc(model: nn.Module, calibration: Calibration | None, lambda1: float) -> Method:
    corrected = PaperNPC(model, _required(calibration), lambda1, LAMBDA2)
    return Method(corrected, f"NP-C with the paper's sorts, lambda1 {lambda1:g}, lambda2 {LAMBDA2:g}")


def _required(calibration: Calibration | None) -> Calibration:
    if calibration is None:
        raise NotApplicableError("NP-C needs a calibration, and none was given or ships for this model.")
    return calibration


def _bn_adapt(model: nn.Module, prior: float) -> Method:
    return Method(BNAdapt(model, prior), f"BN-adapt, one image at a time, prior {prior:g}")


def _tent(model: nn.Module, optimizer: MakeOptimizer) -> Method:
    tent = Tent(model, optimizer=optimizer)
    settings = f"{type(tent.optimizer).__name__} at {tent.optimizer.defaults['lr']:g}"
    return Method(tent, f"Tent, one step a batch, {settings}")
