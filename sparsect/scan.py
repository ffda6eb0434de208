"""Measured or simulated line integrals, with all that is needed to reconstruct them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .checks import positive
from .errors import InputError
from .geometry import ConeBeam, Geometry
from .geometry.views import spread_views
from .stack import ALL, LazyStack, Slices, Stack, Views, read_part
from .volume import Placement


def kept_views(geometry: Geometry, count: int) -> NDArray[np.intp]:
    """The indices of `count` evenly spread views. Those of a helix are spread along its whole path."""
    if not isinstance(geometry, ConeBeam) or not (helix := geometry.helix):
        return spread_views(geometry.angles_deg, count)
    kept = helix.order[spread_views(helix.angles_deg, count)]
    if not geometry.take(kept).helix:
        raise InputError(
            f"{count} views are too few for a helix of {helix.turns:.1f} turns; they count over all turns."
        )
    return kept


@dataclass(frozen=True, eq=False)
class Scan:
    """Sinograms (slices, views, bins), or for a cone beam (detector rows, views, bins).

    `placement` is that of the result's slices. Without one they lie a pixel apart, or a cone beam's `slice_mm`.
    `exposure` is each ray's share of the dose, and zero where `stack` only holds a guess.
    """

    stack: Stack
    geometry: Geometry
    placement: Placement = None  # type: ignore[assignment]
    photons: float | None = None
    mu_water: float | None = None
    simulated: bool = False
    calibrated: bool = True  # False if the bin size is unknown, and lengths are in bins
    study: dict[str, str] = field(default_factory=dict, repr=False)
    exposure: Stack | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()  # what was found and corrected
    needs_correction: bool = True  # if so, a reconstruction applies the default corrections first
    needs_extension: bool = False  # if so, FBP continues the views beyond the detector

    def __post_init__(self) -> None:
        if not isinstance(self.stack, LazyStack):
            values = np.asarray(self.stack, np.float32)
            object.__setattr__(self, "stack", values[None] if values.ndim == 2 else values)
        expected = self.geometry.data_shape
        if self.stack.shape[0 if self.is_cone_beam else 1 :] != expected:
            axes = "(detector rows, views, bins)" if self.is_cone_beam else "(views, bins)"
            raise InputError(f"The geometry needs sinograms of {axes} = {expected}, not {self.stack.shape}.")
        if self.exposure is not None and self.exposure.shape != self.stack.shape:
            raise InputError(f"exposure must have the sinograms' shape {self.stack.shape}, not {self.exposure.shape}.")
        if self.placement is None:
            object.__setattr__(self, "placement", Placement.regular(self.shape[0], self.geometry.spacing_mm[0]))
        if self.is_cone_beam and (placed := len(self.placement.centres_mm)) != self.shape[0]:
            raise InputError(f"The geometry has {self.shape[0]} slices, but the placement {placed}.")
        for name in "photons", "mu_water":
            if getattr(self, name) is not None:
                object.__setattr__(self, name, positive(name, getattr(self, name)))
        if self.mu_water and not self.calibrated:
            raise InputError("mu_water is per mm, so HU also need the bin size: give bin_mm (--bin-mm).")

    @property
    def is_cone_beam(self) -> bool:
        return isinstance(self.geometry, ConeBeam)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the result: (slices, rows, columns)."""
        return self.geometry.shape if self.is_cone_beam else (len(self.stack), *self.geometry.shape)

    @property
    def spacing_mm(self) -> tuple[float, float]:
        """Of the result's rows and columns."""
        height, width = self.geometry.spacing_mm[-2:]
        return height, width

    def read(self, rows: slice, views: Views = ALL) -> Slices:
        """These consecutive rows and these views of the stack. Little else is in memory meanwhile."""
        start, stop, _ = rows.indices(len(self.stack))
        return read_part(self.stack, start, stop, views)

    @cached_property
    def sinogram(self) -> Slices:
        """The whole stack, in memory."""
        return self.stack[:]

    def sample_rows(self, stack: Stack) -> Slices:
        """The first, middle and last slice. A cone's outer rows often see only air, so it gives its quartiles."""
        rows = len(self.stack)
        numbers = sorted({rows // 4, rows // 2, 3 * rows // 4} if self.is_cone_beam else {0, rows // 2, rows - 1})
        return np.concatenate([stack[number : number + 1] for number in numbers], dtype=np.float32)

    @cached_property
    def samples(self) -> Slices:
        """Three sinograms, from which whatever must hold for the whole scan is decided."""
        return self.sample_rows(self.stack)

    @property
    def unit(self) -> str:
        """Of the reconstruction."""
        return "HU" if self.mu_water else f"attenuation per {'mm' if self.calibrated else 'bin'}"

    def with_views(self, count: int) -> Self:
        """Keep `count` evenly spread views."""
        kept, shape = kept_views(self.geometry, count), (len(self.stack), count, self.geometry.bins)

        def fewer(stack: Stack) -> LazyStack:
            return LazyStack.by_views(shape, lambda start, stop, views: read_part(stack, start, stop, kept[views]))

        exposure = None if self.exposure is None else fewer(self.exposure)
        return replace(self, stack=fewer(self.stack), geometry=self.geometry.take(kept), exposure=exposure)
