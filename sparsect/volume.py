"""A stack of images, and where each one lies."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self
from uuid import UUID, uuid4

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .errors import InputError
from .stack import LazyStack, Slices, Stack

AIR_HU = -1000.0
PADDING_HU = -1500  # and below, which no material comes near
MU_WATER = 0.0192  # per mm, at about 70 keV
GAP_MM = 12.0  # slices further apart than this are never neighbours
POSITION_TOLERANCE_MM = 0.02


def to_attenuation(hu: Any, mu_water: float = MU_WATER) -> Any:
    """Attenuation per mm of an array or tensor. Anything below air counts as air."""
    return (hu.clip(min=AIR_HU) / 1000 + 1) * mu_water


def to_hu(attenuation: Any, mu_water: float = MU_WATER) -> Any:
    return (attenuation / mu_water - 1) * 1000


@dataclass(frozen=True, eq=False)
class Placement:
    """Where slices lie: in DICOM's patient axes (left, posterior, superior), in mm, and on disk.

    All that is computed from a scan or an image shares its placement.
    """

    centres_mm: NDArray[np.float64]  # (slices, 3): the middle of each image
    orientation: NDArray[np.float64]  # (2, 3): the directions in which columns, and rows, count up
    slice_mm: float
    sources: tuple[Path, ...] = field(default=(), repr=False)  # the files they come from, which no output may replace
    frame_of_reference: UUID = field(default_factory=uuid4, repr=False)  # stands in where a source names none

    @classmethod
    def regular(cls, slices: int, slice_mm: float) -> Self:
        return cls(np.arange(slices)[:, None] * [0.0, 0.0, slice_mm], np.eye(3)[:2], slice_mm)

    @property
    def normal(self) -> NDArray[np.float64]:
        return np.cross(*self.orientation)

    @property
    def is_even(self) -> bool:
        """Whether the slices lie at even steps along a line."""
        even = np.linspace(self.centres_mm[0], self.centres_mm[-1], len(self.centres_mm))
        return np.abs(even - self.centres_mm).max() <= POSITION_TOLERANCE_MM * max(1, self.slice_mm)

    def corner_offset_mm(self, shape: tuple[int, ...], spacing_mm: tuple[float, float]) -> NDArray[np.float64]:
        """From the middle of an image to the middle of its first pixel."""
        return -((np.array(shape[-2:]) - 1) / 2 * spacing_mm)[::-1] @ self.orientation

    def runs(self) -> list[range]:
        """The stretches of slices with no gap in them. Uneven spacing is no gap."""
        steps = np.abs(np.diff(self.centres_mm @ self.normal))
        if not steps.size:
            return [range(1)]
        usual = np.median(sliding_window_view(np.pad(steps, 2, constant_values=np.median(steps)), 5), axis=1)
        gaps = np.flatnonzero((steps > 1.5 * usual) | (steps > max(GAP_MM, self.slice_mm * 1.5))) + 1
        return [range(*ends) for ends in pairwise([0, *gaps.tolist(), len(self.centres_mm)])]


@dataclass(frozen=True, eq=False)
class Volume:
    """Images (slices, rows, columns), in HU unless `unit` says otherwise."""

    stack: Stack
    spacing_mm: tuple[float, float]
    placement: Placement
    unit: str = "HU"
    description: str = ""
    # DICOM attributes by keyword that the images inherit from their study. Names and dates are never among them.
    study: dict[str, str] = field(default_factory=dict, repr=False)
    notes: tuple[str, ...] = ()  # what was found in its scan and corrected

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stack.shape

    @property
    def calibrated(self) -> bool:
        """False if its scan's bin size was unknown, so that its lengths are in bins."""
        return not self.unit.endswith("bin")

    @cached_property
    def values(self) -> Slices:
        """All slices, in memory."""
        return self.stack[:]

    @property
    def hu(self) -> Slices:
        if self.unit != "HU":
            raise InputError(f"This volume holds {self.unit}, since its scan has no mu_water; read `values`.")
        return self.values

    def part(self, start: int, stop: int) -> Self:
        """Slices `start` to `stop`, still unread."""
        stack = LazyStack((stop - start, *self.shape[1:]), lambda low, high: self.stack[start + low : start + high])
        placement = replace(self.placement, centres_mm=self.placement.centres_mm[start:stop])
        return replace(self, stack=stack, placement=placement)
