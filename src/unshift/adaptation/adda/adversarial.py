"""Adversarial Discriminative Domain Adaptation (Tzeng et al. 2017, Eq. 9).

    min over D    - E_s[log D(M_s(x_s))] - E_t[log(1 - D(M_t(x_t)))]
    min over M_t  - E_t[log D(M_t(x_t))]

The source encoder M_s and the classifier stay frozen. The target encoder M_t starts as a copy of M_s.
"""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm

from unshift.adaptation.adda.schedule import LAYERS, Schedule
from unshift.errors import UnshiftError, first_line
from unshift.models.network import Network, encode
from unshift.training.stage import Changing, changing_names, rounds
from unshift.training.state import Part

_BETAS = (0.5, 0.999)
_DISCRIMINATOR_RATE = 2e-4


def new_discriminator(width: int) -> nn.Module:
    """The paper's: two hidden layers of 500, then one logit for "target" and one for "source"."""
    return nn.Sequential(nn.Linear(width, 500), nn.ReLU(), nn.Linear(500, 500), nn.ReLU(), nn.Linear(500, 2))


class AdversarialStage:
    name = "adversarial"

    def __init__(
        self,
        source_network: Network,
        source: Tensor,
        target: Tensor,
        schedule: Schedule,
        align: str,
        discriminator: Callable[[int], nn.Module],
    ) -> None:
        self.source_network, self.network = source_network, copy.deepcopy(source_network)
        self.source, self.target, self.schedule, self.align = source, target, schedule, align
        # Short rounds come first, because ADDA can peak within 20 steps.
        self.rounds = rounds(schedule.adversarial_steps, schedule.adversarial_rounds, power=2)

        self.discriminator = _checked(discriminator, self._source_codes(source[:2]))
        self.weights = schedule.unfreeze(self.network.encoder)
        self.encoder_optimizer = torch.optim.Adam(self.weights, schedule.adversarial_rate, _BETAS)
        self.discriminator_optimizer = torch.optim.Adam(self.discriminator.parameters(), _DISCRIMINATOR_RATE, _BETAS)
        self.changing = changing_names(self.network)
        self.parts: dict[str, Part] = {
            "network": Changing(self.network, self.changing),
            "discriminator": Changing(self.discriminator, set(self.discriminator.state_dict())),
            "encoder_optimizer": self.encoder_optimizer,
            "discriminator_optimizer": self.discriminator_optimizer,
        }

    def start_from(self, network: Network) -> None:
        self.network.load_state_dict(network.state_dict())

    def train(self, steps: range, advance: Callable[[int], None]) -> dict[str, float]:
        # BatchNorm learns the target's statistics. Dropout stays off: its noise alone would give the target away.
        for module in self.network.eval().encoder.modules():
            if isinstance(module, _BatchNorm) and not self.schedule.gentle:
                module.train()
        figures = []
        for _ in steps:
            figures.append(self._step(self._draw(self.source), self._draw(self.target)))
            advance(1)
        names = ("discriminator_loss", "encoder_loss", "discriminator_accuracy")
        return dict(zip(names, torch.stack(figures).mean(0).tolist(), strict=True))

    def _step(self, source: Tensor, target: Tensor) -> Tensor:
        source_codes = self._source_codes(source)
        target_codes = (
            self.network.encoder(target).flatten(1) if self.align == "features" else self.network.logits(target)
        )
        is_source = torch.ones(len(source), dtype=torch.long, device=source.device)
        domains = torch.cat([is_source, 1 - is_source])

        guesses = self.discriminator(torch.cat([source_codes, target_codes.detach()]))
        discriminator_loss = cross_entropy(guesses, domains)
        self.discriminator_optimizer.zero_grad()
        discriminator_loss.backward()
        self.discriminator_optimizer.step()

        # Inverted labels, not a negated loss, whose gradient would vanish once the discriminator is sure.
        encoder_loss = cross_entropy(self.discriminator(target_codes), is_source)
        self.encoder_optimizer.zero_grad()
        encoder_loss.backward(inputs=self.weights)
        self.encoder_optimizer.step()
        return torch.stack([discriminator_loss, encoder_loss, (guesses.argmax(1) == domains).float().mean()]).detach()

    def _source_codes(self, images: Tensor) -> Tensor:
        return encode(self.source_network, images)[LAYERS.index(self.align)]

    def _draw(self, images: Tensor) -> Tensor:
        return images[torch.randint(len(images), (self.schedule.batch_size,), device=images.device)]


def _checked(build: Callable[[int], nn.Module], codes: Tensor) -> nn.Module:
    width = codes.shape[1]
    wanted = f"`discriminator` must be a function from a width to a module that maps (batch, {width}) to (batch, 2)"
    try:
        discriminator = build(width).to(codes.device)
        shape = tuple(discriminator(codes).shape)
    except Exception as error:  # the user's own code
        raise UnshiftError(f"{wanted} ({first_line(error)}).") from error
    if shape != (len(codes), 2):
        raise UnshiftError(f"{wanted}, but a batch of {len(codes)} gave {shape}.")
    return discriminator
