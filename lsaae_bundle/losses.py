"""The three-part loss of both stages, and the discriminator's."""

import torch
from torch import Tensor, nn

from sparsect.operators.filters import filter_views

from .autoencoder import Discriminator

TYPICAL_FREQUENCY = 0.04  # of an interpolation error, in cycles per bin; the ramp is about one there


def total_variation(images: Tensor) -> Tensor:
    """The mean gradient norm."""
    down, across = images.diff(dim=-2)[..., :-1], images.diff(dim=-1)[..., :-1, :]
    return (down.square() + across.square() + 1e-12).sqrt().mean()


def as_fbp_sees_it(error: Tensor) -> Tensor:
    """A sinogram's error with its power weighted by the ramp, which is how much of it reaches the image."""
    mirrored = torch.cat([error, error.flip(-1)], -1).float()  # a patch's edge is not detail
    frequency = torch.fft.rfftfreq(mirrored.shape[-1], device=error.device)
    return filter_views(mirrored, (frequency / TYPICAL_FREQUENCY + 0.1).sqrt())


class AdversarialLoss(nn.Module):
    """MSE + `adversarial_weight` × (1 − D(output)) + `tv_weight` × TV(output). At 0 there is no discriminator.

    With `ramp`, the MSE is that of `as_fbp_sees_it`. Examples count as their views to the `view_power`, or
    else the large errors of the sparsest protocol would be all that a mixed batch teaches.
    """

    def __init__(
        self, adversarial_weight: float = 1e-3, tv_weight: float = 2e-8, ramp: bool = False, view_power: float = 0.0
    ) -> None:
        super().__init__()
        self.ramp, self.view_power = ramp, view_power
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
            fake, real = self.discriminator(torch.cat([output, batch["target"]])).chunk(2)
            terms["adversarial"] = self.adversarial_weight * (1 - fake.mean())
            terms["discriminator"] = 1 - real.mean() + fake.mean()
        return terms
