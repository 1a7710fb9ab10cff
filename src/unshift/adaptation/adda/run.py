"""ADDA from start to end: the checks, the two stages, and resuming."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from unshift.adaptation.adda.adversarial import AdversarialStage, new_discriminator
from unshift.adaptation.adda.diagnosis import diagnose
from unshift.adaptation.adda.inputs import as_inputs, gather_domains
from unshift.adaptation.adda.refinement import RefinementStage
from unshift.adaptation.adda.schedule import check_options, plan
from unshift.adaptation.adda.selection import Checkpoint, Selection
from unshift.data.batches import Images
from unshift.data.sources import ImageSources
from unshift.errors import UnshiftError
from unshift.files import PathLike
from unshift.models.model import Model, module_of, task_of
from unshift.models.network import Network, check_runs, joined, own_copy, require_one_class_an_image, split_at_head
from unshift.modules import placement
from unshift.progress import progress_bar
from unshift.training import RunState, digest, seeded
from unshift.training.stage import Changing
from unshift.training.state import Part

Stage = AdversarialStage | RefinementStage


@dataclass(frozen=True)
class Adaptation:
    model: Any  # a Model for a Model; else the chosen target encoder as `.encoder`, then `.classifier`
    history: list[Checkpoint]  # a dict for each checkpoint, from step 0 on


def adda(
    encoder: nn.Module,
    classifier: Any = None,
    source: Images | ImageSources | None = None,
    target: Images | ImageSources | None = None,
    *,
    refine: bool = True,
    seed: int = 0,
    align: str = "features",
    steps: int | None = None,
    refine_steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    discriminator: Callable[[int], nn.Module] = new_discriminator,
    resume: PathLike | None = None,
    progress: bool = False,
) -> Adaptation:
    """Adapt a copy of an encoder to unlabelled images, by ADDA and then self-training.

    ADDA is Adversarial Discriminative Domain Adaptation (Tzeng et al. 2017). `unshift.adapt` is the safer choice for
    photos: it also asks whether this method helps.

    Args:
        encoder: The layers that give features. Or a whole `Model`, as in `adda(model, source, target)`.
        classifier: The layers that turn features into class scores. They stay as they are.
        source: Images like those that the model was trained on: a tensor, a Dataset or batches. With a `Model`, also a
            folder, or a list of paths or PIL images. Labels are ignored.
        target: Images from the new domain, likewise.
        refine: False is the method as published; otherwise self-training follows it.
        seed: Fixes every random choice.
        align: What the discriminator reads: "features" or "logits".
        steps, refine_steps, batch_size, learning_rate: They suit the encoder's size unless given.
        discriminator: Builds a module with two outputs from its input width.
        resume: A file in which the run is saved as it goes, and from which the same call continues.
        progress: Show a bar on stderr.

    Returns:
        `.model`, the checkpoint that was chosen without labels, which may be the source model; and `.history`.

    Example:
        >>> adapted = unshift.adda(model, "train/", "this_week/").model
    """
    check_options(
        align=align, learning_rate=learning_rate, steps=steps, refine_steps=refine_steps, batch_size=batch_size
    )
    if classifier is not None and not isinstance(classifier, nn.Module) and target is None:
        classifier, source, target = None, classifier, source
    if source is None or target is None or (classifier is None and not isinstance(encoder, Model)):
        raise UnshiftError(
            "Call adda(encoder, classifier, source, target), or adda(model, source, target) for a Model."
        )
    whole = encoder.plain if isinstance(encoder, Model) else None
    if whole and classifier is None:
        require_one_class_an_image(whole)
    source, target = (as_inputs(images, whole, progress=progress) for images in (source, target))

    with torch.inference_mode(False), torch.enable_grad():
        device, dtype = placement(encoder)
        with seeded(seed):  # apart from the rest, because a DataLoader draws numbers
            source, target = gather_domains(source, target, seed)
        with torch.autocast(device.type, enabled=False):
            if whole and classifier is None:
                network = own_copy(split_at_head(whole, source[:2]))
            else:
                network = own_copy(Network(module_of(encoder), classifier))
                check_runs(network, source[:2].to(device))
                network.task = task_of(network, source[:8])
            result = run_adda(
                network,
                source,
                target,
                seed=seed,
                align=align,
                steps=steps,
                refine_steps=refine_steps if refine else 0,
                batch_size=batch_size,
                learning_rate=learning_rate,
                discriminator=discriminator,
                resume=resume,
                progress=progress,
            )
        for problem in diagnose(result.history):
            warnings.warn(problem, stacklevel=2)
        adapted = joined(result.model, whole) if whole and classifier is None else result.model.to(dtype)
        return Adaptation(adapted, result.history)


def run_adda(
    network: Network,
    source: Tensor,
    target: Tensor,
    *,
    seed: int = 0,
    align: str = "features",
    steps: int | None = None,
    refine_steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    discriminator: Callable[[int], nn.Module] = new_discriminator,
    resume: PathLike | None = None,
    progress: bool = False,
    taught: Tensor | slice = slice(None),
) -> Adaptation:
    """Both stages, from an `own_copy` that stays as it is. Of the source, only the rows `taught` are trained on."""
    device, _ = placement(network)
    with seeded(seed, device=device):
        schedule = plan(
            network.encoder,
            target,
            steps=steps,
            refine_steps=refine_steps,
            batch_size=batch_size,
            learning_rate=learning_rate,
        )
        settings = asdict(schedule) | {"seed": seed, "align": align}
        if resume is not None:
            settings |= {"images": digest([source, target]), "model": digest(network.state_dict().values())}
        state = RunState(resume, settings)

        source, target = source[taught].to(device), target.to(device)
        sample = target[torch.randperm(len(target))[: schedule.scored_images]]
        stages: list[Stage] = [AdversarialStage(network, source, target, schedule, align, discriminator)]
        if schedule.refine_steps:
            stages.append(RefinementStage(network, source, target, schedule))
        selection = Selection(network, sample, 1 + sum(len(stage.rounds) for stage in stages))
        _train(stages, selection, state, seed, progress)
    return Adaptation(selection.best, selection.history)


def _train(stages: Sequence[Stage], selection: Selection, state: RunState, seed: int, progress: bool) -> None:
    def parts(*stages: Stage) -> dict[str, Part]:
        chosen: dict[str, Part] = {
            "best": Changing(selection.best, stages[0].changing),
            "predictions": selection.predictions,
        }
        return chosen | {f"{stage.name}.{name}": part for stage in stages for name, part in stage.parts.items()}

    if notes := state.restore(parts(*stages)):
        selection.history = notes["history"]
    else:
        selection.consider(selection.best, {"stage": "source", "step": 0})

    rounds = [(stage, steps) for stage in stages for steps in stage.rounds]
    done, step = len(selection.history) - 1, selection.history[-1]["step"]
    with progress_bar("Adapting", sum(len(steps) for _, steps in rounds), show=progress) as advance:
        advance(step)
        for stage, steps in rounds[done:]:
            if steps.start == 0:
                stage.start_from(selection.best)
            with seeded(seed, 1, step, device=selection.sample.device):
                figures = stage.train(steps, advance)
            step += len(steps)
            selection.consider(stage.network, {"stage": stage.name, "step": step} | figures)
            if state.due or len(selection.history) > len(rounds):
                state.save(parts(stage), {"history": selection.history})
