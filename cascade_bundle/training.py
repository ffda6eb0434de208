"""What the cascade learns from: the inputs that it meets when it runs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from sparsect import Slab, to_attenuation
from sparsect.consistency import Measurements
from sparsect.network import has_bfloat16
from sparsect.volume import MU_WATER

from .cascade import Cascade, Estimate

BRIGHTEST = 3.0  # 2000 HU, above which errors are not scored


class Rollout:
    """Runs the current network on a sample and yields every stage of every slice as an example.

    With probability `blind` the dose and the water level are withheld, as many real scans do.
    """

    def __init__(self, network: Cascade, stages: int = 6, blind: float = 0.3) -> None:
        self.network, self.stages, self.blind = network, stages, blind

    def __call__(self, sample: dict[str, Any]) -> Iterator[dict[str, Tensor]]:
        everything = range(len(sample["image"]))
        known = [value if torch.rand(()) >= self.blind else None for value in (sample["photons"], MU_WATER)]
        data = Measurements.of(Slab(sample["sinogram"], sample["geometry"], everything, *known))
        truths = to_attenuation(sample["image"]) / data.water * data.covered
        estimate = self.network.start(data, everything)
        for stage in range(min(self.stages, self.network.stage_count(data))):
            steps = list(self.network.steps(data, estimate, everything, stage))
            for step, truth in zip(steps, truths, strict=True):
                error = (step.image.clamp(max=BRIGHTEST) - truth.clamp(max=BRIGHTEST)) / step.typical
                body = truth > 0.05
                yield {
                    "input": step.input.bfloat16() if has_bfloat16(truth.device) else step.input,
                    "condition": step.condition,
                    "target": ((truth - step.corrected) / step.typical)[None],
                    # Dividing by the slice's own error makes each decibel count the same on any scan.
                    "error": (error.square().sum() / (body.sum() + 1)).sqrt().clamp(min=0.05),
                    "focus": body,
                }
            estimate = Estimate.of(steps)


class CascadeLoss(nn.Module):
    """Squared error, linear for outliers such as metal, and the Laplace likelihood of the detached error."""

    def __init__(self, spread_weight: float = 0.1) -> None:
        super().__init__()
        self.spread_weight = spread_weight

    def forward(self, output: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        error, log_spread = output[:, 0] - batch["target"][:, 0], output[:, 1]
        relative = error / batch["error"][:, None, None]
        likelihood = (error.detach().abs() + 0.005) * torch.exp(-log_spread.clamp(min=-6)) + log_spread
        return {
            "image": 2 * nn.functional.huber_loss(relative, torch.zeros_like(relative), delta=10.0),
            "spread": self.spread_weight * likelihood.mean(),
        }
