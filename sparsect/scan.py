"""Measured or simulated line integrals, with all that is needed to reconstruct them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from .checks import positive
from .errors import InputError
from .geometry import Geometry
from .geometry.views import spread_views
from .stack import LazyStack, Slices, Stack
from .volume import Placement


@dataclass(frozen=True, eq=False)
class Scan:
    """Sinograms (slices, views, bins). Without a `placement`, slices lie one pixel apart."""

    stack: Stack
    geometry: Geometry
    placement: Placement = None  # type: ignore[assignment]
    photons: float | None = None
    mu_water: float | None = None
    simulated: bool = False
    calibrated: bool = True  # False if the bin size is unknown, and lengths are in bins
    study: dict[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.stack, LazyStack):
            values = np.asarray(self.stack, np.float32)
            object.__setattr__(self, "stack", values[None] if values.ndim == 2 else values)
        expected = self.geometry.data_shape
        if self.stack.shape[1:] != expected:
            raise InputError(f"The geometry needs sinograms of (views, bins) = {expected}, not {self.stack.shape}.")
        if self.placement is None:
            object.__setattr__(self, "placement", Placement.regular(len(self.stack), self.geometry.spacing_mm[0]))
        for name in "photons", "mu_water":
            if getattr(self, name) is not None:
                object.__setattr__(self, name, positive(name, getattr(self, name)))
        if self.mu_water and not self.calibrated:
            raise InputError("mu_water is per mm, so HU also need the bin size: give bin_mm (--bin-mm).")

    @cached_property
    def sinogram(self) -> Slices:
        """All slices, in memory."""
        return self.stack[:]

    @cached_property
    def samples(self) -> Slices:
        """The first, middle and last slice, from which whatever must hold for the whole scan is decided."""
        numbers = sorted({0, len(self.stack) // 2, len(self.stack) - 1})
        return np.concatenate([self.stack[number : number + 1] for number in numbers], dtype=np.float32)

    @property
    def unit(self) -> str:
        """Of the reconstruction."""
        return "HU" if self.mu_water else f"attenuation per {'mm' if self.calibrated else 'bin'}"

    def with_views(self, count: int) -> Self:
        """Keep `count` evenly spread views."""
        kept = spread_views(self.geometry.angles_deg, count)
        stack = LazyStack((len(self.stack), count, self.geometry.bins), lambda a, b: self.stack[a:b][:, kept])
        return replace(self, stack=stack, geometry=self.geometry.take(kept))
