"""The restorer's examples, its loss and its first weights."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from sparsect import InputError
from sparsect.files.checkpoint import read_checkpoint
from sparsect.files.faults import PathName
from sparsect.methods.method import neighbours
from sparsect.quality.image_noise import TISSUE_HU

from .restorer import LOG_SPREAD, Restorer, View

MATTER_HU = -900
OTHER_WEIGHT = 0.25  # of lung, bone and air, which are read in wide windows
LEAST_ERROR = 0.5  # noise units
OUTLIER = 3.0  # times an example's error, beyond which the loss is linear


class Pairs:
    """Yields each slice of a degraded sample as an example. With probability `alone` it has no neighbours."""

    def __init__(self, alone: float = 0.1) -> None:
        self.alone = alone

    def __call__(self, sample: dict[str, Any]) -> Iterator[dict[str, Tensor]]:
        count = len(sample["image"])
        for clean, trio in zip(sample["image"], sample["degraded"][neighbours(range(count), count, 1)], strict=True):
            view = View.of(*(trio[[1, 1, 1]] if torch.rand(()) < self.alone else trio))
            target = (clean - trio[1]) / view.unit
            tissue = (clean > TISSUE_HU[0]) & (clean < TISSUE_HU[1])
            # Dividing by the slice's own error makes each decibel count the same at any dose.
            error = ((target.square() * tissue).sum() / (tissue.sum() + 1)).sqrt().clamp(min=LEAST_ERROR)
            yield {
                "input": view.input,
                "condition": view.condition,
                "target": target[None],
                "tissue": tissue[None],
                "error": error,
                "focus": (clean > MATTER_HU).float() + tissue,
            }


class RestorerLoss(nn.Module):
    """Squared error, most of all in soft tissue, and the Gaussian likelihood of the detached error."""

    def __init__(self, spread_weight: float = 0.02) -> None:
        super().__init__()
        self.spread_weight = spread_weight

    def forward(self, output: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        error, log_spread = output[:, 0] - batch["target"][:, 0], output[:, 1].clamp(min=LOG_SPREAD[0])
        relative = error / batch["error"][:, None, None]
        squared = 2 * nn.functional.huber_loss(relative, torch.zeros_like(relative), "none", OUTLIER)
        deviation = error.detach() * torch.exp(-log_spread)
        likelihood = nn.functional.huber_loss(deviation, torch.zeros_like(deviation), "none", OUTLIER) + log_spread
        return {
            "image": (squared * torch.where(batch["tissue"][:, 0], 1, OTHER_WEIGHT)).mean(),
            "spread": self.spread_weight * likelihood.mean(),
        }


def with_cascade_body(network: Restorer, cascade: PathName | None) -> Restorer:
    """`network` with the U-Net weights of a `cascade` checkpoint, if there is one, which can denoise CT already.

    The cascade's first inputs and outputs mean about the same as the restorer's, and the rest are dropped.
    """
    if cascade:
        theirs = read_checkpoint(cascade).weights
        for name, own in network.state_dict().items():
            kept = theirs[name][tuple(map(slice, own.shape))] if name in theirs else None
            if kept is None or kept.shape != own.shape:
                raise InputError(f"{cascade} is no cascade with the restorer's widths and blocks: {name} differs.")
            own.copy_(kept)
    return network
