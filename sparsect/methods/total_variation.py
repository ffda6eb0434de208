"""The two classical baselines, both regularised by total variation."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..checks import positive
from ..operators import backproject, project
from ..simulation.noise import slice_mean
from .measurements import TINY, Measurements
from .method import Images, Method, Slab

PACE = 0.02  # the primal step, in units of water


def gradient(image: Tensor) -> tuple[Tensor, Tensor]:
    """Forward differences down the rows and along the columns, zero at the far edges."""
    return pad(image.diff(dim=-2), (0, 0, 0, 1)), pad(image.diff(dim=-1), (0, 1))


def _ascend_(field: Tensor, image: Tensor, step: float) -> None:
    """Add `step` times the gradient of `image` to the (2, ...) `field`, and cut its vectors back to length one."""
    field[0, :, :-1].add_(image[:, 1:], alpha=step).sub_(image[:, :-1], alpha=step)
    field[1, :, :, :-1].add_(image[:, :, 1:], alpha=step).sub_(image[:, :, :-1], alpha=step)
    field.mul_(field[0].square().addcmul_(field[1], field[1]).clamp_(min=1).rsqrt_())


def _add_divergence_(image: Tensor, field: Tensor, step: float) -> Tensor:
    image.add_(field[0], alpha=step).add_(field[1], alpha=step)
    image[:, 1:].sub_(field[0, :, :-1], alpha=step)
    image[:, :, 1:].sub_(field[1, :, :, :-1], alpha=step)
    return image


class _Iterative(Method):
    fits_measurements = True

    def reconstruct(self, slab: Slab) -> Images:
        data = Measurements.of(slab)
        parts = [self.solve(data.part(batch)) for batch in data.batches()]
        return Images(torch.cat(parts) * data.water)

    def solve(self, data: Measurements) -> Tensor:
        raise NotImplementedError


class Tv(_Iterative):
    """Minimises ½ ‖A x − y‖² / Σ + λ TV(x) over x ≥ 0, by preconditioned primal-dual steps.

    x is in units of water and Σ is each ray's variance, and λ follows the views and the noise; `weight` multiplies it.
    Fewer views need more iterations: 80 to 400, unless `iterations` is given.
    """

    name = "tv"

    def __init__(self, weight: float = 1.0, iterations: int | None = None) -> None:
        self.weight, self.iterations = positive("weight", weight), iterations

    def solve(self, data: Measurements) -> Tensor:
        # Fitted on validation patients. Scaling Σ is the same as scaling λ, and keeps the steps alike for all slices.
        strength = 18.5 * math.sqrt(data.directions / data.width) * slice_mean(data.variance).clamp(min=0.05) ** -0.28
        data = replace(data, variance=data.variance * (self.weight * strength))
        geometry = data.geometry
        covered = data.covered.expand(len(data.water), -1, -1)
        precondition = data.preconditioner(PACE * covered)
        # The largest eigenvalue of the preconditioned system bounds the dual step.
        probe = torch.randn(data.sinogram.shape[1:], generator=torch.Generator().manual_seed(0)).to(covered)
        probe = probe.expand_as(data.sinogram)
        for _ in range(12):
            rays = project(backproject(probe, geometry) * covered, geometry) * PACE + data.variance * probe
            shaped = precondition(rays)
            largest = slice_mean(rays * shaped) / (slice_mean(rays * probe) + TINY)
            probe = shaped / (largest + TINY)
        image = data.correction(torch.zeros_like(covered), 0.3 * covered, 4).clamp_(min=0)
        ahead, dual, field = image, torch.zeros_like(data.sinogram), image.new_zeros(2, *image.shape)
        for _ in range(self.iterations or min(max(round(9 * data.width / data.directions), 80), 400)):
            dual += precondition(project(ahead, geometry) - data.sinogram - data.variance * dual) * (0.6 / largest)
            _ascend_(field, ahead, 0.5 / 8 / PACE)
            moved = torch.add(image, backproject(dual, geometry), alpha=-PACE)
            moved = _add_divergence_(moved, field, PACE).clamp_(min=0).mul_(data.covered)
            image, ahead = moved, torch.lerp(image, moved, 2.0)
        return image


class SartTv(_Iterative):
    """SART over ordered subsets of the views, each sweep followed by total-variation denoising.

    The denoising grows with the noise, and `weight` multiplies it.
    """

    name = "sart-tv"

    def __init__(self, weight: float = 1.0, iterations: int = 60, subsets: int = 12) -> None:
        self.weight, self.iterations, self.subsets = positive("weight", weight), iterations, subsets

    def solve(self, data: Measurements) -> Tensor:
        geometry, count = data.geometry, min(self.subsets, data.geometry.views)
        sweeps = []
        # In golden-ratio order each subset is far in angle from the one before.
        for first in sorted(range(count), key=lambda n: n * (math.sqrt(5) - 1) / 2 % 1):
            subset = geometry.take(slice(first, None, count))
            lengths = project(data.covered, subset)
            hits = backproject(torch.ones_like(lengths), subset)
            sweeps.append(
                (subset, data.sinogram[:, first::count], 1 / lengths.clamp(min=1), data.covered / hits.clamp(min=0.1))
            )
        sparsity = min(1, 0.088 * data.width / data.directions) ** 0.7
        strength = self.weight * sparsity * (0.0035 + 3 * slice_mean(data.variance).sqrt() / data.width)
        image = data.covered.new_zeros(len(data.water), *geometry.shape)
        field, ahead = image.new_zeros(2, *image.shape), image
        for iteration in range(self.iterations):
            fitted = ahead.clone()
            for subset, measured, per_ray, per_pixel in sweeps:
                fitted.addcmul_(backproject((measured - project(fitted, subset)) * per_ray, subset), per_pixel)
            fitted /= strength
            for _ in range(4):
                _ascend_(field, _add_divergence_(fitted.clone(), field, 1), 0.24)
            moved = _add_divergence_(fitted, field, 1).mul_(strength).clamp_(min=0).mul_(data.covered)
            image, ahead = moved, torch.lerp(image, moved, 1 + min(iteration / (iteration + 3), 0.8))
        return image
