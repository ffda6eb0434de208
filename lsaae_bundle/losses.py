"""The three-part loss of both stages, and the discriminator's."""

import torch
from torch import Tensor, nn

from .autoencoder import Discriminator


def total_variation(images: Tensor) -> Tensor:
    """The mean gradient norm."""
    down, across = images.diff(dim=-2)[..., :-1], images.diff(dim=-1)[..., :-1, :]
    return (down.square() + across.square() + 1e-12).sqrt().mean()


class AdversarialLoss(nn.Module):
    """MSE + `adversarial_weight` × (1 − D(output)) + `tv_weight` × TV(output). At 0 there is no discriminator."""

    def __init__(self, adversarial_weight: float = 1e-3, tv_weight: float = 2e-8) -> None:
        super().__init__()
        self.adversarial_weight, self.tv_weight = adversarial_weight, tv_weight
        self.discriminator = Discriminator() if adversarial_weight else None

    def forward(self, output: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        terms = {"mse": nn.functional.mse_loss(output, batch["target"]), "tv": self.tv_weight * total_variation(output)}
        if self.discriminator is not None:
            # In one batch, since batch norm would hide any difference between two.
            fake, real = self.discriminator(torch.cat([output, batch["target"]])).chunk(2)
            terms["adversarial"] = self.adversarial_weight * (1 - fake.mean())
            terms["discriminator"] = 1 - real.mean() + fake.mean()
        return terms
