"""Rebins the views of a flying focal spot onto the plain path of a `ConeBeam`.

The spot jumps among a few places while the detector stays. Each view is interpolated from those of its own spot.
Seen from above, that gives exactly the rays of the plain path. In z, a ray from another height can agree in only
one point, which is taken where it passes the axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ...geometry import ConeBeam
from ...stack import Slices

TAPS = 4  # cubic interpolation
Floats = NDArray[np.float64]
# Gives (rows, views, columns) of the detector as it measured them, for a slice of rows and an array of views.
Measured = Callable[[slice, NDArray[np.intp]], Slices]


def _lagrange(nodes: Floats, places: Floats) -> tuple[NDArray[np.intp], Floats]:
    """(taps, *places.shape): the ascending `nodes` around each place and their weights. Nothing is extrapolated."""
    taps, places = min(TAPS, len(nodes)), np.clip(places, nodes[0], nodes[-1])
    first = np.clip(np.searchsorted(nodes, places) - taps // 2, 0, len(nodes) - taps)
    indices = np.add.outer(np.arange(taps), first)
    near, weights = nodes[indices], np.ones(indices.shape)
    for tap in range(taps):
        for other in set(range(taps)) - {tap}:
            weights[tap] *= (places - near[other]) / (near[tap] - near[other])
    return indices, weights


@dataclass(frozen=True, eq=False)
class FocalSpot:
    """One of the spot's places. `nominal` is the scan without any shift, and `plain` the one to rebin to."""

    nominal: ConeBeam
    plain: ConeBeam
    shift: Floats  # from `nominal`: in radians, in z and in radius
    views: NDArray[np.intp]  # those taken from here, by ascending angle

    @cached_property
    def _rays(self) -> tuple[Floats, Floats, Floats]:
        """Where the rays of a plain view were measured: so many radians on, in this column, and in this row."""
        nominal, plain, (shift_angle, shift_z, shift_radius) = self.nominal, self.plain, self.shift
        radius, distance = nominal.source_origin_mm + shift_radius, nominal.source_detector_mm
        plain_fan, from_axis = plain.rays()
        fan = np.arcsin(from_axis / radius)
        turned = fan - plain_fan - shift_angle + np.deg2rad(plain.angles_deg[0] - nominal.angles_deg[0])
        # The spot as seen from the nominal source, across the detector and towards it, and its ray's way to there.
        across, along = radius * np.sin(shift_angle), nominal.source_origin_mm - radius * np.cos(shift_angle)
        sine, cosine = np.sin(fan - shift_angle), np.cos(fan - shift_angle)
        if nominal.detector == "arc":
            length = np.sqrt(distance**2 - (across * cosine - along * sine) ** 2) - across * sine - along * cosine
            offset = distance * np.arctan2(across + length * sine, along + length * cosine)
        else:
            length = (distance - along) / cosine
            offset = across + length * sine
        # The ray from the spot that passes the axis at the plain ray's height.
        feed = np.diff(nominal.source_heights_mm[[0, -1]]) / np.deg2rad(np.diff(nominal.angles_deg[[0, -1]]))
        below = plain.source_heights_mm[0] - nominal.source_heights_mm[0] - shift_z - feed * turned
        heights = (np.arange(plain.detector_rows)[:, None] - plain.centre_row) * plain.row_mm
        at_axis = heights * plain.source_origin_mm * np.cos(plain_fan) / plain.detector_distance_mm(plain_fan)
        landing = shift_z + (below + at_axis) * length / (radius * np.cos(fan))
        return turned, nominal.centre_bin + offset / nominal.bin_mm, nominal.centre_row + landing / nominal.row_mm

    @cached_property
    def _resampling(self) -> sparse.csr_array:
        """From the detector's elements to the plain ones, both flattened row by row."""
        (_, columns, rows), (height, _, width) = self._rays, self.plain.data_shape
        row, row_weights = _lagrange(np.arange(height, dtype=float), rows)
        column, column_weights = _lagrange(np.arange(width, dtype=float), columns[None])
        elements, weights = row[:, None] * width + column, row_weights[:, None] * column_weights
        rays = np.broadcast_to(np.arange(height * width).reshape(height, width), elements.shape)
        return sparse.csr_array(
            (weights.ravel().astype(np.float32), (rays.ravel(), elements.ravel())), (height * width,) * 2
        )

    def rebinned(self, measured: Measured, rows: slice, views: NDArray[np.intp]) -> Slices:
        """These rows of these plain views."""
        angles, width = np.deg2rad(self.nominal.angles_deg), self.plain.bins
        neighbours, weights = _lagrange(angles[self.views], angles[views, None] + self._rays[0])
        needed, neighbours = np.unique(neighbours, return_inverse=True)
        resampling = self._resampling[rows.start * width : rows.stop * width]
        low, high = resampling.indices.min() // width, resampling.indices.max() // width + 1
        elements = measured(slice(low, high), self.views[needed]).transpose(0, 2, 1).reshape(-1, len(needed))
        resampled = (resampling[:, low * width : high * width] @ elements).reshape(-1, width * len(needed))
        picks = neighbours.reshape(weights.shape) + np.arange(width) * len(needed)
        terms = (resampled.take(pick, 1) * weight for pick, weight in zip(picks, weights.astype("f4"), strict=True))
        return sum(terms, next(terms))

    def nearest(self, measured: Measured, rows: slice, views: NDArray[np.intp]) -> Slices:
        """The same from the nearest element of the same view, for what must not be blended."""
        (_, columns, heights), (height, _, width) = self._rays, self.plain.data_shape
        column = np.rint(columns).clip(0, width - 1).astype(np.intp)
        row = np.rint(heights[rows]).clip(0, height - 1).astype(np.intp)
        return measured(slice(row.min(), row.max() + 1), views)[row - row.min(), :, column].transpose(0, 2, 1)
