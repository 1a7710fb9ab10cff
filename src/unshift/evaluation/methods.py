"""The methods under comparison, with the settings that their papers give for each benchmark."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from unshift.baselines import BNAdapt, Tent
from unshift.baselines.errors import NotApplicableError
from unshift.baselines.tent import CIFAR_OPTIMIZER, IMAGENET_OPTIMIZER, MakeOptimizer
from unshift.data.imageset import ImageSet
from unshift.errors import UnshiftError, unknown_name
from unshift.evaluation.rows import PLAIN
from unshift.models.model import Model
from unshift.models.sealed import NeedsWeightsError
from unshift.modules import shadow
from unshift.npc import NPC, Calibration, PaperNPC
from unshift.npc.safeguard import Choice, Safeguard

DEFAULT_METHODS = (PLAIN, "npc", "bn-adapt", "tent")
LAMBDA2 = 0.8

Methods = Sequence[str] | Mapping[str, nn.Module]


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
    own: bool = False  # the caller's

    @property
    def stateful(self) -> list[Any]:
        """What carries state from batch to batch: the module if it has `reset()`, or else such modules inside it."""
        return _resettable(self.module) if self.own or isinstance(self.module, Tent) else []

    def reset(self) -> None:
        for module in self.stateful:
            module.reset()


@dataclass(frozen=True)
class Lineup:
    methods: dict[str, Method]  # the plain model first
    not_applicable: dict[str, str]  # the reason for each


class CheckedNPC(nn.Module):
    """NP-C as `predict` runs it: with the share of the correction that a check of the folder chose."""

    def __init__(self, model: Model, calibration: Calibration) -> None:
        super().__init__()
        self.safeguard, self.share = Safeguard(model, calibration), 1.0

    def choose(self, folder: ImageSet, workers: int | None) -> Choice:
        return self.safeguard.choose([batch.inputs for batch in self.safeguard.sample(folder, workers=workers)])[0]

    def use(self, share: float) -> None:
        self.share = share
        self.safeguard.corrected(share)  # built now, outside the timed call

    def forward(self, images: Tensor) -> Any:
        return self.safeguard.corrected(self.share)(images)


def build_lineup(
    wanted: Methods,
    model: Model,
    calibration: Calibration | None,
    suite: str,
    *,
    strength: float | None = None,
    prior: float | None = None,
    force: bool = False,
    rivals: Mapping[str, Model] = {},
) -> Lineup:
    """The plain model, its rivals, then each wanted method: built here from its name, or the caller's own module."""
    paper = PAPER[suite]
    builders: dict[str, Callable[[], Method]] = {
        PLAIN: lambda: Method(shadow(model.module), model.title if rivals else "the model as it is"),
        "npc": lambda: _npc(model, _required(calibration), strength, force),
        "paper-npc": lambda: _paper_npc(model, _required(calibration), paper.lambda1(model)),
        "bn-adapt": lambda: _baseline("BN-adapt", BNAdapt(model, paper.prior if prior is None else prior)),
        "tent": lambda: _baseline("Tent", Tent(model, optimizer=paper.tent_optimizer)),
    }
    lineup = Lineup({PLAIN: builders[PLAIN]()}, {})
    lineup.methods.update({name: Method(shadow(rival), rival.title, own=True) for name, rival in rivals.items()})
    if isinstance(wanted, Mapping):
        lineup.methods.update({name: _own(name, module) for name, module in wanted.items()})
        return lineup
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if name not in builders:
            raise unknown_name("method", name, builders)
        try:
            lineup.methods[name] = lineup.methods.get(name) or builders[name]()
        except (NotApplicableError, NeedsWeightsError) as reason:
            lineup.not_applicable[name] = str(reason)
    return lineup


def _npc(model: Model, calibration: Calibration, strength: float | None, force: bool) -> Method:
    strengths = "default strengths" if calibration.tuning is None else "tuned strengths"
    description = f"NP-C, one image at a time, {strengths if strength is None else f'strength {strength:g}'}"
    if force or strength is not None:
        return Method(NPC(model, calibration, strength=strength), f"{description}, in full")
    return Method(CheckedNPC(model, calibration), f"{description}, after predict's check of each set of images")


def _paper_npc(model: Model, calibration: Calibration, lambda1: float) -> Method:
    corrected = PaperNPC(model, calibration, lambda1, LAMBDA2)
    return Method(corrected, f"NP-C with the paper's sorts, lambda1 {lambda1:g}, lambda2 {LAMBDA2:g}")


def _required(calibration: Calibration | None) -> Calibration:
    if calibration is None:
        raise NotApplicableError("NP-C needs a calibration, and none was given or ships for this model.")
    return calibration


def _baseline(name: str, module: nn.Module) -> Method:
    return Method(module, f"{name}, {module.extra_repr()}")


def _own(name: str, module: nn.Module) -> Method:
    if name == PLAIN or not isinstance(module, nn.Module):
        raise UnshiftError(f"Each method of your own must be a torch.nn.Module, with a name other than {PLAIN!r}.")
    settings = f", {module.extra_repr()}" if isinstance(module, BNAdapt | Tent) else ""
    return Method(module, f"the caller's {type(module).__name__}{settings}", own=True)


def _resettable(module: nn.Module) -> list[nn.Module]:
    if callable(getattr(module, "reset", None)):
        return [module]
    return [found for child in module.children() for found in _resettable(child)]
