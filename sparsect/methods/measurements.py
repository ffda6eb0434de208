"""A slab in the form that the solvers take, for any geometry and device.

A 2D slab is a problem per slice, and a cone beam's block is one. Images are (slices, rows, columns) either way.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ..geometry import ConeBeam, Geometry
from ..geometry.angles import missing_wedge_deg
from ..geometry.coverage import covered_mask, covered_slices, field_mask, field_radius_mm
from ..geometry.sampling import Sampling, slice_sampling
from ..geometry.views import merge_repeats
from ..operators import Projector
from ..quality.noise import ray_variance, starved_rays
from ..solvers.least_squares import in_data_domain, in_image_domain
from ..solvers.stopping import StoppingRule, converge
from ..solvers.sums import TINY, problem_mean
from .material import is_like_water, slice_attenuations
from .method import Slab
from .residual import STARVED, Residual, residual

SOLVED_TOGETHER = 8  # slices on a CPU: enough to share the projector's work, few enough to stay in cache
DENSE = 1.75  # directions per pixel of width, beyond which the image domain converges sooner
UNMEASURED = 0.1  # the error of an interpolated ray, over the RMS of all
IMAGE_DOMAIN_STEP = 1 / 3  # its steps are this much shorter than the data domain's when as much is left to do
STACKS = "sinogram", "variance", "water", "calibrated", "starved", "measured"  # that have a part per slice


def split_pixels(images: Tensor) -> Tensor:
    return images.repeat_interleave(2, -2).repeat_interleave(2, -1)


def _units(slab: Slab) -> tuple[Tensor, Tensor]:
    """For each slice, the attenuation that counts as one, and whether that is known to be water's."""
    rays = slab.sinogram, slab.geometry, slab.needs_extension
    if isinstance(slab.geometry, ConeBeam):  # whose `mu_water` is the unit that was chosen for all its blocks
        unit = slab.sinogram.new_full(
            (slab.geometry.slices, 1, 1), slab.mu_water or float(slice_attenuations(*rays).max())
        )
        return unit, torch.zeros_like(unit, dtype=torch.bool)
    main = slice_attenuations(*rays)
    calibrated = is_like_water(main, slab.mu_water)
    return main.masked_fill(calibrated, slab.mu_water or 0), calibrated


@dataclass(frozen=True)
class Measurements:
    """A slab with its units taken out: a pixel is one long, and water attenuates by about one."""

    sinogram: Tensor  # (problems, [detector rows,] views, bins)
    variance: Tensor
    projector: Projector
    covered: Tensor  # (rows, columns): one where the object may be, zero elsewhere
    chords: Tensor  # each ray's length in there
    water: Tensor  # (slices, 1, 1): the attenuation per mm that counts as one
    calibrated: Tensor  # (slices, 1, 1): whether that is real water's, as the scan gives it
    starved: Tensor  # whether each ray's value is only a lower bound
    measured: Tensor | None  # whether each ray was, unless all were
    unseen: Tensor | None  # (rows, columns): where a truncated object may lie outside the field of view
    split: bool = False  # whether each pixel is a quarter of one that the scan asks for

    @staticmethod
    def of(slab: Slab) -> "Measurements":
        sinogram, geometry = slab.sinogram, slab.geometry
        variance = ray_variance(sinogram, geometry, slab.photons, slab.exposure)
        measured = None if slab.exposure is None else slab.exposure > 0
        if cone := isinstance(geometry, ConeBeam):
            sinogram, variance, measured = sinogram[None], variance[None], None if measured is None else measured[None]
        else:
            sinogram, variance, geometry, measured = merge_repeats(sinogram, variance, geometry, measured)
        water, calibrated = _units(replace(slab, sinogram=sinogram, geometry=geometry))
        scale = water[: len(sinogram)] * math.sqrt(math.prod(geometry.spacing_mm[-2:]))
        covered, field = (torch.from_numpy(field_mask(geometry, radius)) for radius in (slab.object_radius_mm, None))
        unseen, covered = (covered & ~field).to(sinogram.device), covered.to(sinogram)
        projector = Projector(geometry.in_pixels())
        return (Block if cone else Measurements)(
            sinogram=sinogram / scale,
            variance=variance / scale**2,
            projector=projector,
            covered=covered,
            chords=projector(covered.expand(geometry.shape)),
            water=water,
            calibrated=calibrated,
            starved=starved_rays(sinogram, slab.photons),
            measured=measured,
            unseen=unseen if unseen.any() else None,
        )

    def part(self, chosen: slice) -> Self:
        stacks = {name: getattr(self, name) for name in STACKS}
        return replace(self, **{name: stack[chosen] for name, stack in stacks.items() if stack is not None})

    @cached_property
    def subdivided(self) -> Self:
        """The same rays through a grid whose pixels are each split in four."""
        geometry = self.geometry
        sides, sizes = (2 * side for side in geometry.shape[-2:]), (size / 2 for size in geometry.spacing_mm[-2:])
        projector = Projector(replace(geometry, image_size=tuple(sides), pixel_mm=tuple(sizes)).in_pixels())
        return replace(
            self,
            sinogram=2 * self.sinogram,
            variance=4 * self.variance,
            projector=projector,
            covered=split_pixels(self.covered),
            chords=2 * self.chords,
            unseen=None if self.unseen is None else split_pixels(self.unseen),
            split=True,
        )

    @cached_property
    def fitting_variance(self) -> Tensor:
        """`variance`, with unmeasured rays so uncertain that a solver skips them."""
        if self.measured is None:
            return self.variance
        return self.variance + ~self.measured * (UNMEASURED**2 * problem_mean(self.sinogram.square()))

    def batches(self) -> list[slice]:
        """The groups of slices to solve together."""
        size = len(self.water) if self.water.is_cuda else SOLVED_TOGETHER
        return [slice(first, first + size) for first in range(0, len(self.water), size)]

    @property
    def geometry(self) -> Geometry:
        return self.projector.geometry

    @property
    def support(self) -> Tensor:
        """`covered`, in the shape of one problem."""
        return self.covered.expand(self.geometry.shape)

    @cached_property
    def region(self) -> Tensor | None:
        """The part of a problem that the scan pins down, if that is not all of it."""
        return None

    @cached_property
    def wedge(self) -> float:
        """The share of all directions that is missing in one piece."""
        return missing_wedge_deg(self.geometry.angles_deg) / 180

    @cached_property
    def width(self) -> float:
        """Of the part of a slice that is in the field of view."""
        return min(2 * field_radius_mm(self.geometry), max(self.covered.shape))

    @cached_property
    def sampling(self) -> Sampling:
        return slice_sampling(self.geometry)

    @cached_property
    def sparsity(self) -> float:
        """Pixels of width per direction. Gaps count by their squares, so a missing wedge makes any scan sparse."""
        return self.width * ((1 - self.wedge) ** 2 / self.sampling.directions + self.wedge**2)

    @property
    def streak_error(self) -> float:
        """The typical error that too few views leave in a plain reconstruction of a patient."""
        return 0.018 * max(self.sparsity, 0.5) ** 0.7

    @property
    def dense(self) -> bool:
        return self.sparsity <= 1 / DENSE

    @cached_property
    def slice_noise(self) -> Tensor:
        """(slices, 1, 1): the typical variance of the rays through each slice's object."""
        return problem_mean(self.variance * self.sinogram.abs()) / (problem_mean(self.sinogram.abs()) + TINY)

    def slice_views(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """A sinogram of each slice per mm of water, and its mean variance. `image` is the current estimate."""
        return self.sinogram * self.water, problem_mean(self.variance) * self.water.square()

    def fbp(self) -> Tensor:
        """A smooth image of each problem, for solvers to start from."""
        return self.projector.fbp(self.sinogram, "hann").clamp_(min=0).mul_(self.covered)

    def minimum_norm(self, prior: float, rule: StoppingRule, mean: Tensor | None = None) -> Tensor:
        """The likeliest image, given only that each pixel has the variance `prior` about `mean`, or about zero."""
        variance = self.fitting_variance.where(~self.starved, self.fitting_variance * STARVED)
        if mean is None:
            priors = self.covered.new_full((len(self.water), *self.covered.shape), prior)
            return self._solve(self.sinogram, variance, priors, rule, dense=False)
        rays = self.sinogram - self._projected(mean)
        return mean + self._solve(rays, variance, torch.full_like(mean, prior), rule, dense=False)

    def _projected(self, image: Tensor) -> Tensor:
        return self.projector(image.reshape(-1, *self.geometry.shape))

    def residual(self, image: Tensor) -> Residual:
        return residual(self.sinogram, self._projected(image), self.fitting_variance, self.starved)

    def correction(self, missed: Residual, prior: Tensor, rule: StoppingRule) -> Tensor:
        """The likeliest change to an image that `missed` this much, if `prior` is the variance of its error."""
        return self._solve(missed.rays, missed.variance, prior, rule, self.dense)

    def _solve(self, rays: Tensor, variance: Tensor, prior: Tensor, rule: StoppingRule, dense: bool) -> Tensor:
        """The rule's tolerance is in units of the error that `prior` expects."""
        prior = prior.reshape(-1, *self.geometry.shape)
        tolerance = rule.tolerance * (IMAGE_DOMAIN_STEP if dense else 1) * problem_mean(prior).sqrt()
        problem = self.projector, rays, variance, prior * self.covered
        iterates = in_image_domain(*problem) if dense else in_data_domain(*problem, self.chords)
        return converge(iterates, replace(rule, tolerance=tolerance, region=self.region)).flatten(0, -3)


class Block(Measurements):
    """A cone beam's slices, which share their rays. Those at its ends are seen in only some of the views."""

    COMPARED_VIEWS = 8

    @property
    def geometry(self) -> ConeBeam:
        assert isinstance(self.projector.geometry, ConeBeam)
        return self.projector.geometry

    def part(self, chosen: slice) -> Self:
        assert len(self.water[chosen]) == len(self.water), "a block is solved as a whole"
        return self

    def batches(self) -> list[slice]:
        return [slice(None)]

    @cached_property
    def region(self) -> Tensor:
        return torch.from_numpy(covered_mask(self.geometry)).to(self.covered.device)

    @property
    def dense(self) -> bool:
        """The image domain needs every pixel seen from all sides."""
        return False

    @cached_property
    def slice_noise(self) -> Tensor:
        weights = self.sinogram.abs()
        sums = (problem_mean(self.projector.adjoint(rays)[0]) for rays in (self.variance * weights, weights))
        return next(sums) / (next(sums) + TINY) / self.sampling.rows

    def slice_views(self, image: Tensor) -> tuple[Tensor, Tensor]:
        angles = [180 / self.COMPARED_VIEWS * number for number in range(self.COMPARED_VIEWS)]
        return Projector(self.geometry.fan.with_angles(angles))(image.detach()), torch.zeros_like(self.water)

    def fbp(self) -> Tensor:
        """The object most likely goes on as it is where the scan ends."""
        geometry = self.geometry
        first, end = (torch.from_numpy(ends).to(self.covered.device) for ends in covered_slices(geometry))
        slices = torch.arange(geometry.slices, device=first.device)[:, None, None]
        return super().fbp().gather(1, slices.clamp(first, (end - 1).clamp(min=0))[None].long())
