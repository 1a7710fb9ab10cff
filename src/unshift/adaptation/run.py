"""One adaptation from start to end: the checks, the two stages, and resuming."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import torch
from torch import nn

from unshift.adaptation.adversarial import AdversarialStage, new_discriminator
from unshift.adaptation.diagnosis import diagnose
from unshift.adaptation.domains import gather_domains
from unshift.adaptation.network import Network, check_runs, own_copy
from unshift.adaptation.refinement import RefinementStage
from unshift.adaptation.schedule import check_options, plan
from unshift.adaptation.selection import Checkpoint, Selection
from unshift.data.batches import Images
from unshift.files import PathLike
from unshift.modules import placement
from unshift.progress import progress_bar
from unshift.training import RunState, digest, seeded

Stage = AdversarialStage | RefinementStage


@dataclass(frozen=True)
class Adaptation:
    model: Network  # the chosen target encoder as `.encoder`, then `.classifier`
    history: list[Checkpoint]  # a dict for each checkpoint, from step 0 on


def adda(
    encoder: nn.Module,
    classifier: nn.Module,
    source: Images,
    target: Images,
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
    """Adapt a copy of `encoder`, trained on `source`, to the unlabelled `target` (Tzeng et al. 2017).

    `refine=False` is the method as published; otherwise self-training follows it. The checkpoint is chosen without
    labels, and may be the source model. `align` is what the discriminator reads: "features" or "logits".
    Steps, batch size and learning rate suit the encoder's size unless given. `discriminator` builds a module from its
    input width. With `resume`, the run is saved in that file as it goes, and the same call continues from it.
    """
    check_options(
        align=align, learning_rate=learning_rate, steps=steps, refine_steps=refine_steps, batch_size=batch_size
    )
    with torch.inference_mode(False), torch.enable_grad():
        network = own_copy(encoder, classifier)
        device, dtype = placement(encoder)
        with seeded(seed):  # apart from the rest, because a DataLoader draws numbers
            source, target = gather_domains(source, target, seed)
        with torch.autocast(device.type, enabled=False), seeded(seed, device=device):
            schedule = plan(
                network.encoder,
                target,
                steps=steps,
                refine_steps=refine_steps if refine else 0,
                batch_size=batch_size,
                learning_rate=learning_rate,
            )
            settings = asdict(schedule) | {"seed": seed, "align": align}
            if resume is not None:
                settings |= {"images": digest([source, target]), "model": digest(network.state_dict().values())}
            state = RunState(resume, settings)

            source, target = source.to(device), target.to(device)
            check_runs(network, source[:2])
            sample = target[torch.randperm(len(target))[: schedule.scored_images]]
            stages: list[Stage] = [AdversarialStage(network, source, target, schedule, align, discriminator)]
            if schedule.refine_steps:
                stages.append(RefinementStage(network, source, target, schedule))
            selection = Selection(network, sample, 1 + sum(len(stage.rounds) for stage in stages))
            _train(stages, selection, state, seed, progress)

        for problem in diagnose(selection.history):
            warnings.warn(problem, stacklevel=2)
        return Adaptation(selection.best.to(dtype), selection.history)


def _train(stages: Sequence[Stage], selection: Selection, state: RunState, seed: int, progress: bool) -> None:
    parts = selection.parts | {f"{stage.name}.{name}": part for stage in stages for name, part in stage.parts.items()}
    if notes := state.restore(parts):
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
                state.save(parts, {"history": selection.history})
