"""The field of view: the part of the image that a scan sees from every direction."""

import numpy as np
from numpy.typing import NDArray

from .beams import Geometry
from .cone import ROUNDING, ConeBeam

RADII = 65  # at which a helix's reach is worked out


def field_radius_mm(geometry: Geometry) -> float:
    """The radius of the disc that is seen from every direction."""
    return (max if geometry.is_offset_scan else min)(geometry.detector_reach_mm)


def _squared_radii(geometry: Geometry) -> NDArray[np.float64]:
    sides = zip(geometry.shape[-2:], geometry.spacing_mm[-2:], strict=True)
    y, x = ((np.arange(n) - (n - 1) / 2) * mm for n, mm in sides)
    return y[:, None] ** 2 + x**2


def field_mask(geometry: Geometry, radius_mm: float | None = None) -> NDArray[np.bool_]:
    """(rows, columns): the pixels inside that disc, or inside one of `radius_mm`."""
    return _squared_radii(geometry) <= (radius_mm or field_radius_mm(geometry)) ** 2


def covered_slices(geometry: ConeBeam) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """(rows, columns) twice: the first slice that the scan covers, and the end. Both are 0 where there is none.

    A circle covers a cylinder as high as the detector is at the axis, whose rim is seen in half of the views.
    A helix covers what it sees from every direction.
    """
    inside = field_mask(geometry)
    if helix := geometry.helix:
        radii, radius = np.linspace(0, field_radius_mm(geometry), RADII), np.sqrt(_squared_radii(geometry))
        inside &= np.interp(radius, radii, helix.highest_pitch(radii)) >= helix.peak_pitch
        low, high = (np.interp(radius, radii, mm) / geometry.slice_mm for mm in helix.covered_mm(radii))
        low, high = low + 0.5, high - 0.5  # the whole thickness of a slice
    else:
        edges = np.multiply(geometry.detector_edges_mm, geometry.axis_row_mm / geometry.row_mm)
        heights = geometry.source_heights_mm
        low, high = np.add(edges, [heights.max(), heights.min()]) / geometry.slice_mm
    middle = (geometry.slices - 1) / 2
    first = np.clip(np.ceil(middle + low - ROUNDING), 0, geometry.slices)
    end = np.clip(np.floor(middle + high + ROUNDING) + 1, 0, geometry.slices)
    inside &= first < end
    return np.where(inside, first, 0).astype(np.int32), np.where(inside, end, 0).astype(np.int32)


def covered_mask(geometry: Geometry) -> NDArray[np.bool_]:
    """Of `geometry.shape`: the pixels or voxels that the scan covers. FBP gives zero elsewhere."""
    if not isinstance(geometry, ConeBeam):
        return field_mask(geometry)
    (first, end), slices = covered_slices(geometry), np.arange(geometry.slices)[:, None, None]
    return (first <= slices) & (slices < end)
