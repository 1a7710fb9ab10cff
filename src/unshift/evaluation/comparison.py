"""One evaluation from start to end: choose the images and methods, run them, and record how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from unshift.data.datasets.parts import CorruptedSet
from unshift.data.imageset import ImageSet
from unshift.errors import UnshiftError
from unshift.evaluation.methods import DEFAULT_METHODS, PAPER, Methods, build_lineup
from unshift.evaluation.result import Evaluation
from unshift.evaluation.rivals import count_learnt, require_comparable
from unshift.evaluation.runner import Execution, Runner
from unshift.evaluation.screening import screen_parts
from unshift.evaluation.selection import Corruptions, generate, is_stored, select, subsample
from unshift.evaluation.streams import RESETS, Streams
from unshift.evaluation.summary import summarise
from unshift.models.identity import model_identity, module_identity
from unshift.models.model import Model
from unshift.modules import placement
from unshift.npc import NPC, Calibration
from unshift.reporting.environment import hardware, versions


@dataclass(frozen=True)
class Protocol:
    """Every choice that decides the result, besides the model, its calibration and the data."""

    methods: Methods = DEFAULT_METHODS
    corruptions: Corruptions = "test"
    severities: Sequence[int] | None = None
    order: str = "sorted"
    limit: int | None = None
    sample: int | None = None
    batch_size: int | None = None  # by default, that of Tent's paper
    strength: float | None = None
    prior: float | None = None
    seed: int = 0
    force: bool = False
    models: Mapping[str, Model] = field(default_factory=dict)  # where several are compared: all of them, by name
    tensors: bool = False  # the images came prepared for the first
    added: int = 0  # the last so many of the model's classes are the labels', and it has no output for them

    def __post_init__(self) -> None:
        for name, least in {"limit": 1, "sample": 1, "batch_size": 1, "seed": 0}.items():
            if (value := getattr(self, name)) is not None and (isinstance(value, str) or value < least):
                raise UnshiftError(f"The {name.replace('_', ' ')} must be a number of at least {least}, not {value}.")


def compare(
    model: Model,
    data: CorruptedSet,
    calibration: Calibration | None,
    protocol: Protocol,
    execution: Execution,
    folder: ImageSet | None = None,
) -> Evaluation:
    """Labels must be the model's indices. `folder` is all of the images as given, if only some have a label."""
    model, folder = model.plain, folder or data.clean
    whole, data = data, _chosen(data, protocol)
    streams = Streams(data, protocol.order, protocol.seed, folder)
    options = {"strength": protocol.strength, "prior": protocol.prior}
    baseline, rivals = next(iter(protocol.models), None), dict(list(protocol.models.items())[1:])
    lineup = build_lineup(
        protocol.methods, model, calibration, data.suite, force=protocol.force, rivals=rivals, **options
    )
    others = {name: method.module for name, method in lineup.methods.items() if isinstance(method.module, Model)}
    own_images = {}
    for name, other in others.items():
        require_comparable(name, other, model, tensors=protocol.tensors)
        if not protocol.tensors and other.preprocessing != model.preprocessing:
            own = whole
            if whole.clean is not None and not is_stored(whole):  # corruptions are made at a model's own size
                own = generate(whole.clean, other.preprocessing, suite=whole.suite, seed=protocol.seed)
            own_images[name] = Streams(_chosen(own, protocol), protocol.order, protocol.seed).images
    batch_size = PAPER[data.suite].tent_batch_size if protocol.batch_size is None else protocol.batch_size

    settings: dict[str, Any] = {
        "weights": module_identity(model.module),
        "identity": model_identity(model),
        "task": str(model.task),
        "preprocessing": model.preprocessing.model_dump(mode="json"),
        "calibration": None if calibration is None else _calibration_record(model, calibration),
        "origin": data.origin if data.parts else "as given, with no corruption",
        "order": protocol.order,
        "seed": protocol.seed,
        "versions": versions(model),
    }
    runner = Runner(model, lineup.methods, streams, batch_size, execution, own_images, protocol.added)
    tally = runner.run(settings)
    # In a small sample, one bad file can be all that a class has.
    screen_parts(tally, streams, data.parts if is_stored(data) and protocol.sample is None else ())

    reset = f"{', '.join(runner.names[row] for row in runner.stateful)}: {RESETS[protocol.order]}"
    provenance = settings | {
        "model": model.title,
        "data": data.name,
        "stored": is_stored(data),
        "official": data.official,
        "suite": data.suite,
        "sample": protocol.sample,
        "batch_size": batch_size,
        "reset": reset if runner.stateful else "none needed: no method keeps state between batches",
        "hardware": hardware(placement(model.module)[0]),
        "processes": runner.world,
    }
    provenance |= {"baseline": baseline} if baseline else {}
    notes = _notes(data, calibration, protocol) if "npc" in lineup.methods else []
    provenance["learnt"] = learnt = count_learnt({baseline or "the model": model} | others, data.clean)
    notes += [
        f"{count:,} of the {len(data.clean or ()):,} images were used to adapt {name}, so its figures may not hold on "
        "new ones."
        for name, count in learnt.items()
    ]
    return summarise(tally, streams, data, model, lineup, notes, provenance)


def _chosen(data: CorruptedSet, protocol: Protocol) -> CorruptedSet:
    data = select(data, protocol.corruptions, protocol.severities)
    return subsample(data, limit=protocol.limit, sample=protocol.sample, seed=protocol.seed)


def _calibration_record(model: Model, calibration: Calibration) -> dict[str, Any]:
    identity = module_identity(NPC(model, calibration))
    tuned_on = None if calibration.tuning is None else list(calibration.tuning.shifts)
    return {"digest": identity, "images": calibration.origin.images, "tuned_on": tuned_on}


def _notes(data: CorruptedSet, calibration: Calibration | None, protocol: Protocol) -> list[str]:
    """What a reader must know before trusting the figures."""
    if calibration is None or calibration.tuning is None or protocol.strength is not None:
        return []
    tested = {name for name, _ in data.parts}
    if not (seen := tested.intersection(calibration.tuning.shifts)):
        return []
    return [
        f"The calibration was tuned on {len(seen)} of the {len(tested)} kinds of corruption tested here, "
        "so npc may gain less on shifts of other kinds."
    ]
