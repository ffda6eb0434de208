"""Bringing an image into agreement with its measurements, for any geometry and device."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..geometry import Geometry
from ..geometry.coverage import field_mask, field_radius_mm
from ..geometry.views import merge_repeats
from ..operators import backproject, fbp, project
from ..operators.filters import filter_views, ramp_response
from ..simulation.noise import ray_variance, slice_mean
from .method import Slab

TINY = 1e-30
SOLVED_TOGETHER = 8  # slices on a CPU: enough to share the projector's work, few enough to stay in cache


@dataclass(frozen=True)
class Measurements:
    """A slab with its units taken out: a pixel is one long, and water attenuates by about one."""

    sinogram: Tensor
    variance: Tensor
    geometry: Geometry
    covered: Tensor  # (rows, columns): one where the object may be, zero elsewhere
    water: Tensor  # (slices, 1, 1): the attenuation per mm that counts as one

    @classmethod
    def of(cls, slab: Slab) -> Self:
        variance = ray_variance(slab.sinogram, slab.geometry, slab.photons)
        sinogram, variance, geometry = merge_repeats(slab.sinogram, variance, slab.geometry)
        water = sinogram.new_full((len(sinogram), 1, 1), slab.mu_water) if slab.mu_water else _bulk(sinogram, geometry)
        scale = water * math.sqrt(math.prod(geometry.spacing_mm))
        covered = torch.from_numpy(field_mask(geometry, slab.object_radius_mm)).to(sinogram)
        return cls(sinogram / scale, variance / scale**2, geometry.in_pixels(), covered, water)

    def part(self, chosen: slice) -> Self:
        return replace(self, sinogram=self.sinogram[chosen], variance=self.variance[chosen], water=self.water[chosen])

    def batches(self) -> list[slice]:
        """The groups of slices to solve together."""
        size = len(self.water) if self.water.is_cuda else SOLVED_TOGETHER
        return [slice(first, first + size) for first in range(0, len(self.water), size)]

    @property
    def width(self) -> float:
        """Of the part of the image that is in the field of view."""
        return min(2 * field_radius_mm(self.geometry), max(self.geometry.shape))

    @property
    def directions(self) -> float:
        """How many views show something that no other does."""
        return self.geometry.directions

    def preconditioner(self, weight: Tensor) -> Callable[[Tensor], Tensor]:
        """About (A W Aᵀ + Σ)⁻¹: a ramp that goes flat where views stop overlapping, between two scalings."""
        geometry = self.geometry
        signal = project(weight, geometry) / max(1, geometry.axis_bin_mm)
        # Rays that graze the object would otherwise get a huge weight.
        signal = signal + 0.02 * slice_mean(signal)
        frequency = ramp_response(geometry.bins) / geometry.axis_bin_mm
        overlap = np.minimum(np.hypot(1, geometry.views / (math.pi * self.width * frequency)), geometry.views)
        blur = np.sinc(np.minimum(frequency, 0.5)) ** 2
        gain = torch.from_numpy(overlap * blur).to(signal)
        share = slice_mean(signal) / slice_mean(signal + self.variance.minimum(100 * signal) + TINY)
        response, scale = 1 / (1 + share * (gain - 1)), (signal + self.variance + TINY).rsqrt()
        return lambda rays: filter_views(rays * scale, response) * scale

    def correction(self, image: Tensor, weight: Tensor, steps: int) -> Tensor:
        """W Aᵀ (A W Aᵀ + Σ)⁻¹ (y − A x): the likeliest change to `image` if `weight` is its error variance.

        It takes conjugate-residual steps. Unlike conjugate gradients these cannot overshoot on the part
        of the data that no image explains, of which dense and real scans have plenty. Gradients reach
        `image` alone, and take the step lengths as fixed.
        """
        precondition = self.preconditioner(weight)
        residual = precondition(self.sinogram - project(image, self.geometry))
        change, last = torch.zeros_like(image), None
        for _ in range(steps):
            pixels = backproject(residual, self.geometry).mul_(weight)
            rays = torch.addcmul(project(pixels, self.geometry), self.variance, residual)
            energy = slice_mean(residual.detach() * rays.detach())
            if last:
                carry = energy / (last[2] + TINY)
                pixels, rays = pixels.addcmul_(last[0], carry), rays.addcmul_(last[1], carry)
            last = pixels, rays, energy
            shaped = precondition(rays)
            length = energy / (slice_mean(rays.detach() * shaped.detach()) + TINY)
            change.addcmul_(pixels, length)
            residual = residual - length * shaped
        return change


def _bulk(sinogram: Tensor, geometry: Geometry) -> Tensor:
    """The attenuation of each slice's main material, which stands in for water."""
    images = fbp(sinogram, geometry, "hann")[:, None]
    levels = []
    for image in torch.nn.functional.adaptive_avg_pool2d(
        images, (min(64, geometry.shape[0]), min(64, geometry.shape[1]))
    ):
        level = image.clamp(min=0).square().sum() / (image.clamp(min=0).sum() + TINY)
        for _ in range(3):
            level = image[image >= level / 2].median() if level > 0 else level
        levels.append(level + 1e-4 * image.abs().max() + 1e-12)  # an empty slice has no main material
    return torch.stack(levels)[:, None, None]
