"""The two classical baselines, both regularised by total variation."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..checks import positive
from ..solvers.finite_differences import TvDenoiser
from ..solvers.primal_dual import primal_dual
from ..solvers.sart import sart
from ..solvers.stopping import StoppingRule, converge
from ..solvers.sums import problem_mean
from .fineness import as_pixel_means
from .measurements import Block, Measurements
from .method import Images, Method, Slab

CONVERGED = StoppingRule(tolerance=5e-4, fewest=10, most=1000, interval=5)  # in units of water: half an HU


def _row_noise(data: Measurements) -> Tensor:
    """The mean variance in each detector row, as if one row crossed each slice."""
    return problem_mean(data.variance.flatten(0, -3)).reshape(*data.variance.shape[:-2], 1, 1) / data.sampling.rows


class _Iterative(Method):
    """Each slice iterates until it has converged, unless a count of `iterations` is given."""

    fits_measurements = takes_cone_beams = True

    def __init__(self, weight: float = 1.0, iterations: int | None = None) -> None:
        self.weight, self.iterations = positive("weight", weight), iterations

    def reconstruct(self, slab: Slab) -> Images:
        data = Measurements.of(slab)
        rule = StoppingRule.after(self.iterations) if self.iterations else replace(CONVERGED, region=data.region)
        images = [self._solve(data.part(part), rule) for part in data.batches()]
        return Images(torch.cat(images) * data.water)

    def _solve(self, data: Measurements, rule: StoppingRule) -> Tensor:
        images = converge(self.iterates(data), rule).flatten(0, -3)
        # A cone's blocks would each judge the object's fineness for themselves, and their seams would show.
        if not isinstance(data, Block):
            images = as_pixel_means(images, data.sinogram, data.variance)
        return images * data.covered

    def iterates(self, data: Measurements) -> Iterator[Tensor]:
        raise NotImplementedError


class Tv(_Iterative):
    """Minimises ½ ‖A x − y‖² / Σ + λ TV(x) over x ≥ 0.

    x is in units of water and Σ is each ray's variance, and λ follows the views and the noise; `weight` multiplies it.
    """

    name = "tv"

    def iterates(self, data: Measurements, start: Tensor | None = None) -> Iterator[Tensor]:
        # Fitted on validation patients. Scaling Σ is the same as scaling λ, and keeps the steps alike for all slices.
        strength = 0.66 * math.sqrt(data.sampling.directions) * _row_noise(data).clamp(min=0.1) ** -0.28
        variance = data.fitting_variance * (self.weight * strength)
        start = data.fbp() if start is None else start
        return primal_dual(
            data.projector, data.sinogram, variance, start, data.support, data.chords, data.streak_error / 2
        )


class SartTv(_Iterative):
    """SART over ordered subsets of the views, each sweep followed by total-variation denoising.

    The denoising grows with the noise, and `weight` multiplies it.
    """

    name = "sart-tv"

    def __init__(self, weight: float = 1.0, iterations: int | None = None, subsets: int = 12) -> None:
        super().__init__(weight, iterations)
        self.subsets = subsets

    def iterates(self, data: Measurements) -> Iterator[Tensor]:
        # Fitted on validation patients: one term for the streaks, and one for the noise.
        noise = min(1, 0.088 * data.width / data.sampling.directions) * problem_mean(_row_noise(data)) / data.width**2
        strength = self.weight * (0.25 * data.streak_error**2 + 31 * noise**0.7)
        start = data.fbp()
        denoise = TvDenoiser(start, data.geometry.spacing_mm, strength, data.covered, steps=8)
        return sart(data.projector, data.sinogram, start, data.support, self.subsets, denoise, data.measured)
