"""The three-part loss of both stages, and the discriminator's."""

import math

import torch
from torch import Tensor, nn

from sparsect.operators.filters import as_fbp_sees_it

from .autoencoder import Discriminator


def total_variation(images: Tensor) -> Tensor:
    """The mean gradient norm."""
    down, across = images.diff(dim=-2)[..., :-1], images.diff(dim=-1)[..., :-1, :]
    return (down.square() + across.square() + 1e-12).sqrt().mean()


class AdversarialLoss(nn.Module):
    """MSE + `adversarial_weight` × (1 − D(output)) + `tv_weight` × TV(output). At 0 there is no discriminator.

    With `ramp`, the MSE is that of `as_fbp_sees_it`. Examples count as their views to the `view_power`, or
    else the large errors of the sparsest protocol would be all that a mixed batch teaches. The discriminator
    gets the share `judged` of each batch, since all of it would take as long as the network itself.
    """

    def __init__(
        self,
        adversarial_weight: float = 1e-3,
        tv_weight: float = 2e-8,
        ramp: bool = False,
        view_power: float = 0.0,
        judged: float = 1.0,
    ) -> None:
        super().__init__()
        self.ramp, self.view_power, self.judged = ramp, view_power, judged
        self.adversarial_weight, self.tv_weight = adversarial_weight, tv_weight
        self.discriminator = Discriminator() if adversarial_weight else None

    def forward(self, output: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        error = output - batch["target"]
        squares = (as_fbp_sees_it(error) if self.ramp else error).square().mean((1, 2, 3))
        if self.view_power:
            weights = batch["views"] ** self.view_power
            squares = squares * weights / weights.mean()
        terms = {"mse": squares.mean(), "tv": self.tv_weight * total_variation(output)}
        if self.discriminator is not None:
            # In one batch, since batch norm would hide any difference between two.
            count = math.ceil(self.judged * len(output))
            fake, real = self.discriminator(torch.cat([output[:count], batch["target"][:count]])).chunk(2)
            terms["adversarial"] = self.adversarial_weight * (1 - fake.mean())
            terms["discriminator"] = 1 - real.mean() + fake.mean()
        return terms
