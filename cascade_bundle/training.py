"""The first stage of training: single steps, on patches of the inputs that the cascade meets when it runs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from sparsect import Slab, to_attenuation
from sparsect.methods.measurements import Measurements
from sparsect.methods.network import has_bfloat16
from sparsect.volume import MU_WATER

from .cascade import Cascade, Estimate, Step, posed

BRIGHTEST = 3.0  # 2000 HU, above which errors are not scored
THINNEST = 0.05  # -950 HU, below which a pixel is air


def measured(sample: dict[str, Any], blind: float) -> tuple[Measurements, Tensor]:
    """A sample's measurements and true images. With probability `blind`, each of dose and water level is withheld."""
    photons, mu_water = [value if torch.rand(()) >= blind else None for value in (sample["photons"], MU_WATER)]
    data = Measurements.of(Slab(sample["sinogram"], sample["geometry"], range(len(sample["image"])), photons, mu_water))
    return data, to_attenuation(sample["image"]) / data.water * data.covered


def lesson(step: Step, truth: Tensor) -> dict[str, Tensor]:
    """What `CascadeLoss` compares a step with, in the step's typical errors."""
    error = (step.image.detach().clamp(max=BRIGHTEST) - truth.clamp(max=BRIGHTEST)) / step.typical
    return {
        "target": ((truth - step.corrected) / step.typical)[None],
        # Dividing by the slice's own error makes each decibel count the same on any scan.
        "error": (error.square().sum() / ((truth > THINNEST).sum() + 1)).sqrt().clamp(min=0.05),
    }


class Rollout:
    """Runs the current network on a sample and yields every stage of every slice as an example.

    It stops after `stages`: later ones have little left to teach, and the time is better spent on another scan.
    """

    def __init__(self, network: Cascade, stages: int = 6, blind: float = 0.3) -> None:
        self.network, self.stages, self.blind = network, stages, blind

    def __call__(self, sample: dict[str, Any]) -> Iterator[dict[str, Tensor]]:
        data, truths = measured(sample, self.blind)
        everything = range(len(truths))
        estimate = self.network.start(data, everything)
        for stage in range(min(self.stages, self.network.stage_count(data))):
            steps = list(self.network.steps(data, estimate, everything, stage))
            for step, truth in zip(steps, truths, strict=True):
                given = step.input.bfloat16() if has_bfloat16(truth.device) else step.input
                example = lesson(step, truth) | {"input": given, "condition": step.condition, "focus": truth > THINNEST}
                # Stages and neighbours look alike, and in one pose the network would learn them by heart.
                pose = int(torch.randint(8, ()))
                yield {key: posed(value, pose) if value.ndim > 1 else value for key, value in example.items()}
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
