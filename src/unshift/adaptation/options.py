"""The choices that `adapt` is given, checked before the work."""

from dataclasses import dataclass
from typing import Any

from unshift.adaptation.source import NewLeNet
from unshift.data.loading import OnSkip
from unshift.errors import UnshiftError, unknown_name
from unshift.evidence.batch_norm import batch_norms
from unshift.files import PathLike
from unshift.models.model import Model
from unshift.models.network import require_one_class_an_image
from unshift.models.sealed import require_weights
from unshift.training import RunState

METHODS = ("auto", "plain", "pooled-bn", "adda", "self-training", "teacher")

_ADDA_OPTIONS = ("refine", "align", "steps", "refine_steps")


@dataclass(frozen=True)
class Options:
    method: str
    seed: int
    trust_names: bool
    adda: dict[str, Any]  # for `run_adda`
    student: dict[str, Any]  # for `Student`
    adda_resume: PathLike | None
    state: RunState
    progress: bool
    added: list[str]  # the classes that the model was given, and has yet to learn
    on_skip: OnSkip


def resolve_method(method: str, has_adda_options: bool, digits: bool) -> str:
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    if has_adda_options and method not in ("auto", "adda"):
        raise UnshiftError(f"ADDA's options do not apply to the method {method}; leave out one or the other.")
    return "adda" if method == "auto" and (has_adda_options or digits) else method


def adda_arguments(options: dict[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - set(_ADDA_OPTIONS):
        raise unknown_name("option of ADDA", unknown.pop(), _ADDA_OPTIONS)
    unrefined = {} if options.pop("refine", True) else {"refine_steps": 0}
    return {"align": "features"} | options | unrefined


def check_model(model: Model | NewLeNet, method: str, has_source: bool, new_head: bool | None) -> None:
    if not isinstance(model, Model | NewLeNet):
        raise UnshiftError("adapt needs to know how to prepare images: pass unshift.load(module, size=, mean=, std=).")
    if isinstance(model, Model):
        require_weights(model.module, "Adapting")
        model.task.require_classifier()
        require_one_class_an_image(model)
        if method == "pooled-bn" and not batch_norms(model):
            raise UnshiftError(f"{model.name} has no BatchNorm layer whose statistics could be pooled.")
    if not has_source and isinstance(model, NewLeNet):
        raise UnshiftError("Give the model to adapt with --model, or a labelled source to train a LeNet on.")
    if not has_source and (method == "adda" or new_head):
        needing = "A new head" if new_head else "ADDA"
        raise UnshiftError(f"{needing} needs source images; give their folder before the target's (source= in Python).")
