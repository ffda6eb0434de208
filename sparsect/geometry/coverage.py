"""The field of view: the part of the image that a scan sees from every direction."""

import numpy as np
from numpy.typing import NDArray

from .beams import Geometry


def field_radius_mm(geometry: Geometry) -> float:
    """The radius of the disc that is seen from every direction."""
    return (max if geometry.is_offset_scan else min)(geometry.detector_reach_mm)


def field_mask(geometry: Geometry, radius_mm: float | None = None) -> NDArray[np.bool_]:
    """The pixels inside that disc, or inside one of `radius_mm`."""
    y, x = ((np.arange(n) - (n - 1) / 2) * mm for n, mm in zip(geometry.shape, geometry.spacing_mm, strict=True))
    return y[:, None] ** 2 + x**2 <= (radius_mm or field_radius_mm(geometry)) ** 2
