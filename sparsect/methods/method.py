"""What a reconstruction method is: a map from a slab of a scan to images."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ..corrections.truncation import extend_views
from ..geometry import ConeBeam, Geometry
from ..operators import fbp
from ..scan import Scan


@dataclass(frozen=True)
class Slab:
    """Consecutive slices of a scan. Those outside `wanted` are there only as neighbours.

    For a cone beam, `sinogram` holds the detector rows and views that meet the slices of `geometry`.
    """

    sinogram: Tensor
    geometry: Geometry
    wanted: range
    photons: float | None = None
    mu_water: float | None = None
    object_radius_mm: float | None = None  # by default the field of view's; more if the scan is truncated
    exposure: Tensor | None = None  # like `sinogram`: each ray's share of the dose, and zero if it is unmeasured
    needs_extension: bool = False

    def with_rays(self, change: Callable[[Tensor], Tensor], **others: Any) -> Self:
        """With `change` applied to the sinogram and its exposure alike."""
        exposure = None if self.exposure is None else change(self.exposure)
        return replace(self, sinogram=change(self.sinogram), exposure=exposure, **others)

    def as_problems(self, rays: Tensor) -> Tensor:
        """The wanted slices' rays, or those of a cone beam's block as one problem."""
        return rays[None] if isinstance(self.geometry, ConeBeam) else rays[self.wanted.start : self.wanted.stop]


class Images(NamedTuple):
    """The wanted slices in attenuation per mm, and the standard deviation of their error if it is known."""

    attenuation: Tensor
    error: Tensor | None = None


class Method:
    """Subclass this, and treat each slice on its own terms: nothing may be pooled over a slab."""

    name = "custom"
    context = 0  # neighbouring slices needed on each side
    estimates_error = False
    takes_cone_beams = False  # if so, a cone beam's slab is a block whose slices are all wanted
    fits_measurements = False  # if so, it gets a grid that holds the whole object
    streaks = 0.2  # if not, how much of FBP's streaks it leaves, which count towards the expected residual
    fallback: "Method | None" = None  # takes over the slices where this one misses the measurements by far more
    restores_protocol: Any = None  # if set, low-dose images may be projected under it and then reconstructed

    def check(self, scan: Scan) -> None:
        """Raise an `InputError` for a scan that this method was not made for."""

    def reconstruct(self, slab: Slab) -> Images:
        raise NotImplementedError


class Fbp(Method):
    name = "fbp"
    streaks, takes_cone_beams = 1.0, True

    def __init__(self, filter: str = "ramp") -> None:
        self.filter = filter

    def reconstruct(self, slab: Slab) -> Images:
        views = slab.sinogram, slab.geometry
        return Images(fbp(*(extend_views(*views) if slab.needs_extension else views), self.filter))


def neighbours(centres: range, slices: int, radius: int, step: int = 1) -> Tensor:
    """(centres, 2 × radius + 1) indices of the slices around each centre, reflected at the stack's ends."""
    period = max(2 * (slices - 1), 1)
    index = (torch.tensor(centres)[:, None] + torch.arange(-radius, radius + 1) * step) % period
    return torch.minimum(index, period - index)
