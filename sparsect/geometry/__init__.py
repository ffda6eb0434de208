"""Beams and grids, what their angles cover, and choosing and merging views."""

from .beams import MAX_SIDE, FanBeam, Geometry, ParallelBeam, geometry_from_key, make_geometry

__all__ = ["MAX_SIDE", "FanBeam", "Geometry", "ParallelBeam", "geometry_from_key", "make_geometry"]
