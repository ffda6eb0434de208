"""Beams and grids, what their angles cover, and choosing and merging views."""

from .beams import MAX_SIDE, FanBeam, Geometry, ParallelBeam, Window
from .cone import ConeBeam
from .settings import geometry_from_key, make_geometry

__all__ = [
    "MAX_SIDE",
    "ConeBeam",
    "FanBeam",
    "Geometry",
    "ParallelBeam",
    "Window",
    "geometry_from_key",
    "make_geometry",
]
