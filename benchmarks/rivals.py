"""Tuned BN-adapt: the tuned correction's rival, with the same gate, examples, loss, optimiser and budget for harm."""

from functools import partial

import torch
from torch import nn

from unshift.modules import shadow
from unshift.npc.tuning.budget import restrain
from unshift.npc.tuning.fitting import fit
from unshift.npc.tuning.objective import Scores
from unshift.npc.tuning.preparation import judges, new_student, plan, split_examples
from unshift.npc.tuning.student import Student


class TunedBNAdapt(Student):
    """The gate sets each channel's share of the image's own mean and variance."""

    def __init__(self, *args):
        super().__init__(*args)
        self.model = shadow(self.objective.plain)
        layers = [layer for layer in self.model.modules() if isinstance(layer, nn.BatchNorm2d)]
        self.channels = [layer.num_features for layer in layers]
        self.layer_of_channel = torch.repeat_interleave(torch.tensor(self.channels))
        self.shared = nn.Parameter(self.own.new_zeros(len(self.own), len(layers), 2))
        self.own = nn.Parameter(self.own.new_zeros(len(self.own), sum(self.channels), 2))
        self.step_size = self.rate_scale.median()
        for index, layer in enumerate(layers):
            layer.register_forward_pre_hook(partial(self._restandardise, index))

    @torch.no_grad()
    def warm_start(self, other):
        """It has no input site, so the gate is all that it can take over. The gate keeps its full rate, to adjust."""
        self.hidden.copy_(other.gate.hidden)
        self.output.copy_(other.gate.output)

    def forward(self, images):
        experts = self.step_size * (self.shared[:, self.layer_of_channel] / 4 + self.own / 2)
        self.shares = torch.einsum("ie,eck->ick", self.expert_weights(images), experts).split(self.channels, 1)
        return self.objective.run(self.model, images)

    def _restandardise(self, index, layer, args):
        maps, (mean_share, variance_share) = args[0].float(), self.shares[index].unbind(2)
        own_mean = maps.mean((2, 3))
        own_variance = (maps.square().mean((2, 3)) - own_mean.square()).clamp(min=0)
        mean = layer.running_mean.lerp(own_mean, mean_share)
        stored = layer.running_var + layer.eps
        # A share may be negative, as NP-C's strengths may, so the variance is kept from reaching zero.
        scale = (stored / stored.lerp(own_variance, variance_share).clamp(min=0.05 * stored)).sqrt()
        return torch.addcmul((layer.running_mean - mean * scale)[..., None, None], maps, scale[..., None, None])


def tuned_bn_adapt(model, calibration, images, steps, start=None):
    training, held_out = split_examples(model, calibration, images.split(64), "held-out", seed=0)
    schedule = plan(training, steps, seed=0, warm=start is not None)
    rival = new_student(TunedBNAdapt, Scores(model, next(training.clean(2))), calibration, training, schedule)
    if start is not None:
        rival.warm_start(start)
    taken = len(list(fit(rival, training, held_out, schedule, choose=lambda student: None)))
    verdict = restrain(rival, judges(held_out, taken * schedule.batch_size), schedule.batch_size)
    print(f"Tuned BN-adapt for {taken} steps: {verdict}, {rival.restraint}", flush=True)
    return rival
