"""A source that rises or falls as it turns: its path, and what the weighted FBP can reconstruct from it.

That FBP sorts the rays into wedges, which are parallel when seen from above. The wedge at the angle θ takes its
ray of fan angle γ from the view at θ + γ. A voxel needs each direction from at least one half turn.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from .angles import SAME_ANGLE_DEG

if TYPE_CHECKING:
    from .cone import ConeBeam

CIRCLE = np.linspace(0, 2 * math.pi, 64, endpoint=False)  # the places on a circle, of which the worst one counts
INTERPOLATED_VIEWS = 2  # on each side of a ray, when it is sorted into a wedge


@dataclass(frozen=True, eq=False)
class Helix:
    """The views of a scan along the source's path."""

    geometry: "ConeBeam"
    order: NDArray[np.intp]  # the views' numbers
    angles_deg: NDArray[np.float64]  # ascending, and counted on over the turns
    heights_mm: NDArray[np.float64]

    @property
    def turns(self) -> float:
        """From the first view to the last."""
        return float(self.angles_deg[-1] - self.angles_deg[0]) / 360

    @property
    def views_per_turn(self) -> float:
        return (len(self.order) - 1) / self.turns

    @property
    def pitch(self) -> float:
        """The mean feed per turn, over the detector's height at the axis."""
        return float(np.ptp(self.heights_mm)) / self.turns / self.geometry.axis_height_mm

    def height_at(self, angles_deg: ArrayLike) -> NDArray[np.float64]:
        return np.interp(np.asarray(angles_deg, np.float64), self.angles_deg, self.heights_mm)

    @property
    def wedges_per_half_turn(self) -> int:
        return self.geometry.wedges_per_half_turn or max(1, round(self.views_per_turn / 2))

    @property
    def wedge_step_deg(self) -> float:
        return 180 / self.wedges_per_half_turn

    @cached_property
    def fan_deg(self) -> tuple[float, float]:
        """The fan angles of the first and last bin."""
        low, high = np.rad2deg(self.geometry.rays([0, self.geometry.bins - 1])[0]).tolist()
        return low, high

    @property
    def wedges(self) -> range:
        """Those for which every ray was measured. Wedge n lies at n × `wedge_step_deg`."""
        first, last = self.angles_deg[[0, -1]] - self.fan_deg + [-SAME_ANGLE_DEG, SAME_ANGLE_DEG]
        return range(math.ceil(first / self.wedge_step_deg), math.floor(last / self.wedge_step_deg) + 1)

    def _seen_on_circles(self, radii_mm: ArrayLike) -> tuple[NDArray[np.float64], ...]:
        """(radii, places): a wedge's fan angle there, and how far below and above the source it reaches."""
        geometry, radii = self.geometry, np.reshape(radii_mm, (-1, 1))
        fan_angle = np.arcsin(radii * np.cos(CIRCLE) / geometry.source_origin_mm)
        distance = geometry.source_origin_mm * np.cos(fan_angle) + radii * np.sin(CIRCLE)
        scale = distance / geometry.detector_distance_mm(fan_angle)
        return np.rad2deg(fan_angle), *(edge * scale for edge in geometry.detector_edges_mm)

    def highest_pitch(self, radii_mm: ArrayLike) -> NDArray[np.float64]:
        """At which consecutive half turns still overlap, this far from the axis."""
        fan_deg, below, above = self._seen_on_circles(radii_mm)
        opposite_below = np.roll(below, len(CIRCLE) // 2, 1)
        return ((above - opposite_below) * 360 / (180 + 2 * np.abs(fan_deg))).min(1) / self.geometry.axis_height_mm

    @property
    def peak_pitch(self) -> float:
        """Of the steepest half turn."""
        feed = np.abs(self.height_at(self.angles_deg + 180) - self.heights_mm).max()
        return 2 * float(feed) / self.geometry.axis_height_mm

    def check_pitch(self) -> None:
        """A high pitch narrows the field. It has to leave the inner half."""
        geometry = self.geometry
        highest = self.highest_pitch(min(*geometry.detector_reach_mm, geometry.corner_mm) / 2)[0]
        if self.pitch > highest:
            raise InputError(
                f"A pitch of {self.pitch:.3g} leaves gaps between the turns; this detector allows {highest:.3g}. "
                "Check source_z_mm and row_mm."
            )

    def covered_mm(self, radii_mm: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The heights between which the ends of the scan leave no direction out, this far from the axis."""
        fan_deg, below, above = self._seen_on_circles(radii_mm)
        # The last wedge of the first half turn, and the first of the last.
        inner = self.wedges[self.wedges_per_half_turn - 1], self.wedges[-self.wedges_per_half_turn]
        ends = [self.height_at(wedge * self.wedge_step_deg + fan_deg) for wedge in inner]
        bottom, top = ends if self.heights_mm[-1] > self.heights_mm[0] else ends[::-1]
        return (bottom + below).max(1), (top + above).min(1)

    def views_between(self, low_mm: float, high_mm: float) -> NDArray[np.intp]:
        """The views at these source heights, and those that complete their wedges. They are a helix themselves."""
        outside = np.maximum(np.maximum(low_mm - self.heights_mm, self.heights_mm - high_mm), 0)
        inside = np.flatnonzero(outside == outside.min())
        first, last = self.angles_deg[np.clip(np.array([inside[0] - 1, inside[-1] + 1]), 0, len(outside) - 1)]
        margin = 2 * max(np.abs(self.fan_deg)) + 2 * self.wedge_step_deg
        first = min(first, self.angles_deg[-1] - 180 - margin) - margin
        last = max(last, self.angles_deg[0] + 180 + margin, first + 180 + 2 * margin) + margin
        begin, end = np.searchsorted(self.angles_deg, [first, last])
        return np.sort(self.order[max(begin - INTERPOLATED_VIEWS, 0) : end + INTERPOLATED_VIEWS])


def _paths(angles_deg: NDArray[np.float64], heights_mm: NDArray[np.float64]) -> Iterator[tuple[NDArray, NDArray]]:
    """The orders in which the views may have been taken, with their angles counted on over the turns."""
    order = np.argsort(angles_deg, kind="stable")
    yield order, angles_deg[order]
    for order in np.arange(len(angles_deg)), np.argsort(heights_mm, kind="stable"):
        unwrapped = np.unwrap(angles_deg[order], period=360)
        yield (order, unwrapped) if unwrapped[-1] > unwrapped[0] else (order[::-1], unwrapped[::-1])


def find_helix(geometry: "ConeBeam") -> Helix | None:
    """The source's path, if it turns one way and moves one way for long enough to show every direction."""
    heights, jitter_mm = geometry.source_heights_mm, geometry.axis_row_mm
    if np.ptp(heights) <= jitter_mm:
        return None
    for order, angles in _paths(geometry.angles_deg, heights):
        rise = heights[order] * np.sign(heights[order[-1]] - heights[order[0]])
        steady = np.diff(angles).min() >= 0 and (np.maximum.accumulate(rise) - rise).max() <= jitter_mm
        if steady and rise.any() and angles[-1] - angles[0] >= 180:
            helix = Helix(geometry, order, angles, heights[order])
            return helix if len(helix.wedges) >= helix.wedges_per_half_turn else None
    return None
