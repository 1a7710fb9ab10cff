"""Supervised training on images that are kept on the model's device."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import TypedDict

import torch
from torch import Tensor, nn

from unshift.errors import UnshiftError
from unshift.files import PathLike
from unshift.models.identity import module_identity
from unshift.models.task import Task
from unshift.modules import placement
from unshift.progress import progress_bar
from unshift.training.recipe import Recipe
from unshift.training.seeding import seeded
from unshift.training.state import Part, RunState, digest


class Epoch(TypedDict):
    loss: float
    accuracy: float  # on the training batches, in 0..1


def fit(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    recipe: Recipe,
    *,
    transform: Callable[[Tensor], Tensor] = lambda batch: batch,
    task: Task | None = None,
    seed: int = 0,
    resume: PathLike | None = None,
    progress: bool = False,
) -> list[Epoch]:
    """Train the model's unfrozen parameters in place, leave it in eval mode, and return each epoch's figures.

    `transform` turns a batch of `images` into the model's input, and may draw on torch's random numbers.
    The run is saved to `resume` as it goes and when it ends; the caller deletes that file once the result is safe.
    """
    if len(images) != len(labels) or len(images) < 2:
        raise UnshiftError(
            f"Training needs two or more images, each with a label, not {len(images)} and {len(labels)}."
        )
    settings = asdict(recipe) | {"seed": seed}
    added = {}
    if resume is not None:
        settings |= {"images": digest([images, labels]), "model": digest(model.state_dict().values())}
        added = {"the model's identity": module_identity(model), "task": task or Task()}
    state = RunState(resume, settings, added)

    device, _ = placement(model)
    images, labels = images.to(device), labels.to(device)
    optimizer = recipe.build_optimizer(weight for weight in model.parameters() if weight.requires_grad)
    parts: dict[str, Part] = {"model": model, "optimizer": optimizer}
    history: list[Epoch] = (state.restore(parts) or {}).get("history", [])

    # Batches of nearly equal size, because BatchNorm cannot train on a last batch of one.
    steps = min(math.ceil(len(images) / recipe.batch_size), len(images) // 2)
    model.train()
    with progress_bar("Training", recipe.epochs * steps, show=progress) as advance:
        advance(len(history) * steps)
        for epoch in range(len(history), recipe.epochs):
            totals = torch.zeros(2, device=device)
            with seeded(seed, epoch, device=device), torch.enable_grad():
                for step, chosen in enumerate(torch.randperm(len(images)).to(device).tensor_split(steps)):
                    optimizer.param_groups[0]["lr"] = recipe.rate_at((epoch + step / steps) / recipe.epochs)
                    totals += _step(model, task or Task(), optimizer, transform(images[chosen]), labels[chosen])
                    advance(1)
            loss, accuracy = (totals / len(images)).tolist()
            if not math.isfinite(loss):
                state.discard()
                raise UnshiftError(f"The loss became {loss} in epoch {epoch + 1}; try a lower learning rate.")
            history.append(Epoch(loss=loss, accuracy=accuracy))
            if state.due or len(history) == recipe.epochs:
                state.save(parts, {"history": history})
    model.eval()
    model.zero_grad()
    return history


def _step(model: nn.Module, task: Task, optimizer: torch.optim.Optimizer, inputs: Tensor, labels: Tensor) -> Tensor:
    """One update. Returns the batch's summed loss and its right answers, on the device so that nothing waits."""
    logits = task.logits(model(inputs))
    loss = task.loss(logits, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    right = (task.decide(logits) == labels).reshape(len(labels), -1).all(1)
    return torch.stack([loss.detach() * len(labels), right.sum()])
