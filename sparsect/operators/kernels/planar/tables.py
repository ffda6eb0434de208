"""A geometry as the tables that every back end reads, so that all of them use the same weights."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ....geometry import Geometry

# Ray positions are fixed-point pixels. Integer sums are exact in any order, so both directions find
# the very same weights, and overflow is harmless because only distances of a few pixels are read.
FRACTION_BITS = 24
ONE = 1 << FRACTION_BITS

# A pixel next to the source would reach any number of bins. A detector with more than this sets the limit itself.
MAX_BIN_REACH = 512

# atan(r) / r as a polynomial in r², highest power first, good to float32 for |r| ≤ 1.
ATAN_SERIES = tuple(
    np.polynomial.Chebyshev.interpolate(lambda square: np.arctan(square**0.5) / square**0.5, 8, (0, 1))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .tolist()
)

Table = TypeVar("Table")


class Frame(NamedTuple):
    """The image grid and the detector, with lengths in bins at the axis."""

    rows: int
    columns: int
    pixel_height: float
    pixel_width: float
    centre_bin: float
    source: float  # distance from the axis; 0 for a parallel beam
    radius: float  # pixels beyond it are left at zero


class Rays(NamedTuple):
    """Joseph's model, as (views, bins) tables. A ray crosses line n at `start + n * slope` pixels."""

    steep: NDArray[np.bool_]  # the lines are rows, and otherwise columns
    start: NDArray[np.int64]
    slope: NDArray[np.int32]
    length_mm: NDArray[np.float32]  # of the ray, from one line to the next


@dataclass(frozen=True, eq=False)
class RayTables:
    """One linear map between images and sinograms. Each table is built when it is first read.

    Without `fbp_radius_mm` a pixel's weight is a tent one pixel wide along each line (Joseph). With
    it, the tent is one bin wide and falls with the squared distance from the source, as FBP needs.
    """

    geometry: Geometry
    fbp_radius_mm: float | None = None
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def derived(self, build: Callable[..., Table], *arguments: Hashable) -> Table:
        """`build(self, *arguments)`, kept for as long as these tables are: a back end's own layout of them."""
        key = build, *arguments
        if key not in self._derived:
            self._derived[key] = build(self, *arguments)
        return self._derived[key]

    @property
    def joseph(self) -> bool:
        return self.fbp_radius_mm is None

    @property
    def arc(self) -> bool:
        return self.geometry.arc_step > 0

    @cached_property
    def frame(self) -> Frame:
        geometry = self.geometry
        unit = geometry.axis_bin_mm
        height, width = geometry.spacing_mm
        source = geometry.source_radius_mm if math.isfinite(geometry.source_radius_mm) else 0.0
        radius = self.fbp_radius_mm or 2 * geometry.corner_mm
        rows, columns = geometry.shape
        return Frame(rows, columns, height / unit, width / unit, geometry.centre_bin, source / unit, radius / unit)

    @cached_property
    def directions(self) -> NDArray[np.float32]:
        """(views, 2): the cosine and sine of each angle."""
        angles = np.deg2rad(self.geometry.angles_deg)
        return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)

    @cached_property
    def rays(self) -> Rays:
        geometry = self.geometry
        fan_angle, distance = geometry.rays()
        (rows, columns), (height, width) = geometry.shape, geometry.spacing_mm
        normal = np.deg2rad(geometry.angles_deg)[:, None] - (fan_angle if self.frame.source else 0)
        per_column, per_row = np.cos(normal) * width, -np.sin(normal) * height
        steep = np.abs(per_column) >= np.abs(per_row)
        along = np.where(steep, per_column, per_row)
        slope = np.rint(-np.where(steep, per_row, per_column) / along * ONE)
        # Pinned at the middle line, where the rounded slope does the least harm.
        middle = (np.where(steep, columns - 1, rows - 1) / 2 + distance / along) * ONE
        start = np.rint(middle - slope * np.where(steep, rows - 1, columns - 1) / 2).astype(np.int64)
        length = (height * width / np.abs(along)).astype(np.float32)
        tables = (np.broadcast_to(table, start.shape).copy() for table in (steep, slope.astype(np.int32), length))
        return Rays(next(tables), start, next(tables), next(tables))

    @cached_property
    def offsets(self) -> NDArray[np.int32]:
        """(views, 3, bins): with terms (a, b, c), a ray passes `a * row + b * column + c` from a pixel."""
        steep, start, slope, _ = self.rays
        terms = np.where(steep, slope, -ONE), np.where(steep, -ONE, slope), start.astype(np.int32)
        return np.stack(terms, axis=1)

    @cached_property
    def pixel_reach(self) -> int:
        """How many pixels to each side of a ray, along a line, can have weight."""
        if self.joseph:
            return 1
        frame = self.frame
        divergence = 1 + min(frame.radius, self.corner) / frame.source if frame.source else 1
        return math.ceil(divergence * math.hypot(1 / frame.pixel_height, 1 / frame.pixel_width))

    @cached_property
    def bin_reach(self) -> float:
        """How many bins to each side of a pixel's own position can have weight."""
        if not self.joseph:
            return 1.0
        frame = self.frame
        pixel = max(frame.pixel_height, frame.pixel_width)
        if not frame.source:
            return pixel
        tilt = math.cos(np.abs(self.geometry.rays()[0]).max())
        magnified = pixel * frame.source / max(frame.source - self.corner, 1e-3)
        return min(magnified / (1 if self.arc else tilt**2) * 1.01, max(self.geometry.bins, MAX_BIN_REACH))

    @property
    def corner(self) -> float:
        return self.geometry.corner_mm / self.geometry.axis_bin_mm
