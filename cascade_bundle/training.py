"""The first stage of training: single steps, on patches of the inputs that the cascade meets when it runs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, pad

from sparsect import ConeBeam, Scan, Slab, to_attenuation
from sparsect.corrections import correct
from sparsect.methods.measurements import Measurements
from sparsect.methods.plausibility import credible_photons
from sparsect.methods.working_grid import working_grid
from sparsect.volume import MU_WATER

from .cascade import Cascade, posed
from .estimate import Estimate, Step

BRIGHTEST = 3.0  # 2000 HU; in anything denser, and on its rim, errors count less
THINNEST = 0.05  # -950 HU, below which a pixel is air
RIM = 5  # pixels across
OUTLYING = 10.0  # times the usual error, beyond which one counts linearly
# Without these two, exact air and a few unforeseen edges would give the spread a far larger gradient than the image.
LEAST_ERROR, LARGE_SURPRISE = 0.02, 30
UNSEEN_WEIGHT = 0.1  # of an error outside the field of view


def with_slab(sample: dict[str, Any]) -> dict[str, Any]:
    """Adds all of its scan, as a reconstruction would hand it to the cascade. That is work for a CPU."""
    known = {"photons": sample["photons"], "mu_water": sample.get("mu_water", MU_WATER)}
    scan = correct(Scan(sample["sinogram"].cpu().numpy(), sample["geometry"], **known), tilt=False, direction=False)
    (geometry, radius_mm), photons = working_grid(scan), credible_photons(scan)[0]
    assert scan.exposure is not None
    sinogram, exposure = (torch.tensor(rays[:]) for rays in (scan.stack, scan.exposure))
    mu_water, wanted = None if isinstance(geometry, ConeBeam) else scan.mu_water, range(scan.shape[0])
    slab = Slab(sinogram, geometry, wanted, photons, mu_water, radius_mm, exposure, scan.needs_extension)
    return {**sample, "slab": slab}


def measured(sample: dict[str, Any], blind: float) -> tuple[Measurements, Tensor]:
    """A sample's measurements and true images. With probability `blind`, each of dose and water level is withheld."""
    truth = sample["attenuation"] if "attenuation" in sample else to_attenuation(sample["image"])
    withheld = {name: None for name in ("photons", "mu_water") if torch.rand(()) < blind}
    data = Measurements.of(sample["slab"].with_rays(lambda rays: rays.to(truth.device), **withheld))
    rows, columns = ((side - own) // 2 for side, own in zip(data.covered.shape, truth.shape[-2:], strict=True))
    return data, pad(truth, (columns, columns, rows, rows)) / data.water * data.covered


def error_weights(data: Measurements, truths: Tensor) -> Tensor:
    """How much each pixel's error counts. Otherwise metal, or what the detector misses, would be all that does."""
    density = truths.clamp(min=BRIGHTEST) / BRIGHTEST
    weights = max_pool2d(density, RIM, 1, RIM // 2).rsqrt_().div_(density)
    return weights if data.unseen is None else weights.masked_fill_(data.unseen, UNSEEN_WEIGHT)


def lesson(step: Step, truth: Tensor, weight: Tensor) -> dict[str, Tensor]:
    """What `CascadeLoss` compares a step with, in the step's typical errors."""
    error = ((step.image.detach() - truth) * weight / step.typical).clamp_(-OUTLYING, OUTLYING)
    return {
        "target": ((truth - step.corrected) / step.typical)[:, None],
        # Dividing by the slice's own error makes each decibel count the same on any scan.
        "weight": (weight / error.square().mean((1, 2), keepdim=True).sqrt().clamp(min=0.05))[:, None],
    }


class Rollout:
    """Runs the current network on a sample and yields every stage of every slice as an example.

    It stops after `stages`: later ones have little left to teach, and the time is better spent on another scan.
    """

    in_worker = staticmethod(with_slab)

    def __init__(self, network: Cascade, stages: int = 6, blind: float = 0.3) -> None:
        self.network, self.stages, self.blind = network, stages, blind

    def __call__(self, sample: dict[str, Any]) -> Iterator[dict[str, Tensor]]:
        data, truths = measured(sample, self.blind)
        everything, weights = range(len(truths)), error_weights(data, truths)
        estimate = self.network.start(data, everything)
        for stage, grid in enumerate(self.network.grids(data, split=False)[: self.stages]):
            step = Step.joined(self.network.steps(grid, estimate, everything, stage))
            examples = lesson(step, truths, weights) | {"input": step.input, "condition": step.condition}
            examples["focus"] = truths > THINNEST
            for index in everything:
                # Stages and neighbours look alike, and in one pose the network would learn them by heart.
                pose = int(torch.randint(8, ()))
                yield {
                    key: posed(each[index], pose) if each.ndim > 2 else each[index] for key, each in examples.items()
                }
            estimate = Estimate.of([step])


class CascadeLoss(nn.Module):
    """Squared error, linear for outliers such as metal, and the Laplace likelihood of the detached error."""

    def __init__(self, spread_weight: float = 0.1) -> None:
        super().__init__()
        self.spread_weight = spread_weight

    def forward(self, output: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        error, log_spread = output[:, 0] - batch["target"][:, 0], output[:, 1]
        relative = error * batch["weight"][:, 0]
        surprise = (error.detach().abs() + LEAST_ERROR) * torch.exp(-log_spread.clamp(min=-6))
        likelihood = LARGE_SURPRISE * torch.log1p(surprise / LARGE_SURPRISE) + log_spread
        return {
            "image": 2 * nn.functional.huber_loss(relative, torch.zeros_like(relative), delta=OUTLYING),
            "spread": self.spread_weight * likelihood.mean(),
        }
