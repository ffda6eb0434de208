"""Holds each image against its measurements, and replaces it where a classical method does far better."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from ..errors import InputError
from ..geometry import ConeBeam, Geometry
from ..quality.misfit import Fit, Misfit
from .method import Images, Method, Slab

FAR_MORE = 2.0  # times the residual that noise explains
FAR_BETTER = 1.5  # the ratio of two methods' residuals


class Verdict(NamedTuple):
    images: Images
    fits: list[Fit]  # one for each slice
    replaced: int  # slices that went to the method's fallback


class Referee:
    """Runs `method` on one slab after another."""

    def __init__(self, method: Method, fall_back: bool) -> None:
        self.method, self.fallback = method, method.fallback if fall_back else None
        self._misfit: tuple[Geometry, Misfit] | None = None

    def reconstruct(self, slab: Slab, kept: slice) -> Verdict:
        """The `kept` ones of the wanted slices."""
        method, geometry = self.method, slab.geometry
        if not self._misfit or self._misfit[0] != geometry:
            self._misfit = geometry, Misfit(geometry, method.fits_measurements, method.streaks)
        misfit, cone = self._misfit[1], isinstance(geometry, ConeBeam)
        # As problems: the slices of a 2D scan, or a cone beam's one block.
        images = _each(method.reconstruct(slab), lambda values: values.reshape(-1, *geometry.shape))
        own = slab.with_rays(slab.as_problems)
        fits, copies = misfit(images.attenuation, own.sinogram, own.exposure), len(slab.wanted[kept]) if cone else 1
        doubtful = [number for number, fit in enumerate(fits) if not fit.excess <= FAR_MORE]
        replaced = 0
        if doubtful and self.fallback:
            rays = own.with_rays(lambda values: values[doubtful], wanted=range(len(doubtful)))
            others = self.fallback.reconstruct(slab if cone else rays).attenuation.reshape(-1, *geometry.shape)
            for number, other, fit in zip(doubtful, others, misfit(others, rays.sinogram, rays.exposure), strict=True):
                if not fits[number].missed <= FAR_BETTER**2 * fit.missed:
                    _replace(images, number, other)
                    fits[number] = fit
                    replaced += copies
        if not all(math.isfinite(fit.missed) for fit in fits):
            raise InputError(f"{method.name} gave values that are not finite; check the scan and the weights.")
        return Verdict(_each(images, lambda values: values.flatten(0, -3)[kept]), fits * copies, replaced)


def doubts(method: Method, fits: list[Fit], replaced: int) -> list[str]:
    """Warnings about all slices of a scan."""
    messages, slices = [], len(fits)
    if method.fallback and replaced:
        messages.append(
            f"In {replaced} of {slices} slices {method.name} missed the measurements by far more than "
            f"{method.fallback.name}, so the image there is {method.fallback.name}'s."
        )
    if doubtful := [fit for fit in fits if fit.excess > FAR_MORE]:
        fit = Fit.pooled(doubtful)
        messages.append(
            f"In {len(doubtful)} of {slices} slices the image misses the measurements by {fit.residual:.1%}, where "
            f"noise explains {fit.residual / fit.excess:.1%}, so it may be wrong. Likely causes: the rotation "
            "axis (centre_bin), the angles or their direction, the source's distances, bad rays or views, "
            "motion, metal, beam hardening, or an object that is wider than the detector or the image."
        )
    return messages


def _each(images: Images, change: Callable[[Tensor], Tensor]) -> Images:
    return Images(change(images.attenuation), None if images.error is None else change(images.error))


def _replace(images: Images, number: int, other: Tensor) -> None:
    if images.error is not None:
        # The classical image has no error estimate, so it is doubted by as much as the two differ.
        doubt, largest = images.error[number].hypot(images.attenuation[number] - other), float(other.max())
        images.error[number] = doubt.nan_to_num_(largest).clamp_(max=largest)
    images.attenuation[number] = other
