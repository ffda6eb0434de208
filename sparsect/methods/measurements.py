"""A slab in the form that the solvers take, for any geometry and device."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ..geometry import Geometry
from ..geometry.coverage import field_mask, field_radius_mm
from ..geometry.views import merge_repeats
from ..operators import Projector, fbp
from ..quality.noise import ray_variance
from ..solvers.least_squares import in_data_domain, in_image_domain
from ..solvers.stopping import StoppingRule, converge
from ..solvers.sums import TINY
from .method import Slab

SOLVED_TOGETHER = 8  # slices on a CPU: enough to share the projector's work, few enough to stay in cache
DENSE = 1.75  # directions per pixel of width, beyond which the image domain converges sooner
IMAGE_DOMAIN_STEP = 1 / 3  # its steps are this much shorter than the data domain's when as much is left to do
COARSE_SIDE = 64


@dataclass(frozen=True)
class Measurements:
    """A slab with its units taken out: a pixel is one long, and water attenuates by about one."""

    sinogram: Tensor
    variance: Tensor
    projector: Projector
    covered: Tensor  # (rows, columns): one where the object may be, zero elsewhere
    chords: Tensor  # (views, bins): each ray's length in there
    water: Tensor  # (slices, 1, 1): the attenuation per mm that counts as one

    @classmethod
    def of(cls, slab: Slab) -> Self:
        variance = ray_variance(slab.sinogram, slab.geometry, slab.photons)
        sinogram, variance, geometry = merge_repeats(slab.sinogram, variance, slab.geometry)
        if slab.mu_water:
            water = sinogram.new_full((len(sinogram), 1, 1), slab.mu_water)
        else:
            water = main_attenuation(fbp(sinogram, geometry, "hann"))
        scale = water * math.sqrt(math.prod(geometry.spacing_mm))
        covered = torch.from_numpy(field_mask(geometry, slab.object_radius_mm)).to(sinogram)
        projector = Projector(geometry.in_pixels())
        return cls(sinogram / scale, variance / scale**2, projector, covered, projector(covered), water)

    def part(self, chosen: slice) -> Self:
        return replace(self, sinogram=self.sinogram[chosen], variance=self.variance[chosen], water=self.water[chosen])

    def batches(self) -> list[slice]:
        """The groups of slices to solve together."""
        size = len(self.water) if self.water.is_cuda else SOLVED_TOGETHER
        return [slice(first, first + size) for first in range(0, len(self.water), size)]

    @property
    def geometry(self) -> Geometry:
        return self.projector.geometry

    @property
    def width(self) -> float:
        """Of the part of the image that is in the field of view."""
        return min(2 * field_radius_mm(self.geometry), max(self.geometry.shape))

    @property
    def directions(self) -> float:
        """How many views show something that no other does."""
        return self.geometry.directions

    @property
    def streak_error(self) -> float:
        """The typical error that too few views leave in a plain reconstruction of a patient."""
        return 0.018 * max(self.width / self.directions, 0.5) ** 0.7

    def fbp(self) -> Tensor:
        """A smooth image for solvers to start from."""
        return self.projector.fbp(self.sinogram, "hann").clamp_(min=0).mul_(self.covered)

    def minimum_norm(self, prior: float, rule: StoppingRule) -> Tensor:
        """The likeliest image, if all that is known is that each pixel has the variance `prior` about zero."""
        priors = (prior * self.covered).expand(len(self.water), -1, -1)
        return converge(in_data_domain(self.projector, self.sinogram, self.variance, priors, self.chords), rule)

    def correction(self, image: Tensor, prior: Tensor, rule: StoppingRule) -> Tensor:
        """The likeliest change to `image`, if `prior` is the variance of its error."""
        problem = self.projector, self.sinogram - self.projector(image), self.variance, prior * self.covered
        if self.directions < DENSE * self.width:
            return converge(in_data_domain(*problem, self.chords), rule)
        return converge(in_image_domain(*problem), replace(rule, tolerance=rule.tolerance * IMAGE_DOMAIN_STEP))


def main_attenuation(images: Tensor) -> Tensor:
    """The attenuation of each slice's main material, which stands in for water."""
    levels = []
    rows, columns = (min(COARSE_SIDE, side) for side in images.shape[1:])
    for image in adaptive_avg_pool2d(images, (rows, columns)):
        level = image.clamp(min=0).square().sum() / (image.clamp(min=0).sum() + TINY)
        for _ in range(3):
            level = image[image >= level / 2].median() if level > 0 else level
        levels.append(level + 1e-4 * image.abs().max() + 1e-12)  # an empty slice has no main material
    return torch.stack(levels)[:, None, None]
