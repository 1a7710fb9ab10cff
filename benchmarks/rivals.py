"""Two rivals of the tuned correction, fitted with its examples, loss, optimiser and number of steps."""

from contextlib import nullcontext
from functools import partial

import torch
from torch import nn

from unshift.models.task import Task
from unshift.modules import shadow
from unshift.npc.bands import INPUT
from unshift.npc.gate import expert_weights
from unshift.npc.outputs import logits_for
from unshift.npc.tuning.fitting import fit
from unshift.npc.tuning.student import Student
from unshift.npc.tuning.tune import plan, prepare, split_examples


class FixedAffine(Student):
    """The control: one scale and offset a channel, whatever the image. What it gains is not owed to the correction."""

    def __init__(self, *args):
        super().__init__(*args)
        self.active = [name for name in self.active if name != INPUT]

    def strengths(self):
        first = self.rate_scale * (self.shared[0, self.site_of_channel] + self.own[0]) / 2
        return nn.functional.pad(first[None, :, 2:], (2, 0, 0, 0, 0, len(self.own) - 1))


class TunedBNAdapt(Student):
    """BN-adapt where the same gate sets each channel's share of the image's own mean and variance."""

    def __init__(self, model, *args):
        super().__init__(model, *args)
        self.model = shadow(model)
        layers = [layer for layer in self.model.modules() if isinstance(layer, nn.BatchNorm2d)]
        self.widths = [layer.num_features for layer in layers]
        self.layer_of_channel = torch.repeat_interleave(torch.tensor(self.widths))
        self.shared = nn.Parameter(self.own.new_zeros(len(self.own), len(layers), 2))
        self.own = nn.Parameter(self.own.new_zeros(len(self.own), sum(self.widths), 2))
        self.step_size = self.rate_scale.median()
        for index, layer in enumerate(layers):
            layer.register_forward_pre_hook(partial(self._restandardise, index))

    def forward(self, images):
        experts = self.step_size * (self.shared[:, self.layer_of_channel] / 4 + self.own / 2)
        weights = expert_weights(*self.deviations(images), self.hidden, self.output)
        self.shares = torch.einsum("ie,eck->ick", weights, experts).split(self.widths, 1)
        with self.precision():
            return self.task.logits(self.model(images))

    def _restandardise(self, index, layer, args):
        values, (mean_share, variance_share) = args[0].flatten(2).float(), self.shares[index].unbind(2)
        own_mean = values.mean(2)
        own_variance = (values.square().mean(2) - own_mean.square()).clamp(min=0)
        mean = layer.running_mean.lerp(own_mean, mean_share)
        stored = layer.running_var + layer.eps
        # A share may be negative, as NP-C's strengths may, so the variance is kept from reaching zero.
        scale = (stored / stored.lerp(own_variance, variance_share).clamp(min=0.05 * stored)).sqrt()
        return torch.addcmul((layer.running_mean - mean * scale)[..., None], values, scale[..., None]).view_as(args[0])


def tuned_rivals(kinds, model, calibration, images, steps):
    """`kinds` maps names to the classes above. Neither rival is held to the budget for harm."""
    training, _ = split_examples(model, calibration, images.split(64), "held-out", seed=0)
    schedule = plan(training, steps, seed=0)
    teacher_logits, rivals = (
        logits_for(shadow(model), Task(), training.first(schedule.images).clean(schedule.batch_size)),
        {},
    )
    for name, kind in kinds.items():
        rivals[name] = kind(model, Task(), prepare(calibration, training, schedule), schedule.seed)
        for _ in fit(rivals[name], training, teacher_logits, schedule):
            pass
        rivals[name].precision = nullcontext  # tested in float32, as the others are
    return rivals
