"""How densely a scan samples one slice."""

from typing import NamedTuple

from .beams import Geometry
from .cone import ConeBeam


class Sampling(NamedTuple):
    views: float  # that see a point of it
    directions: float  # those of them that show something that no other does
    rows: float  # of the detector, that cross it in each of those views


def slice_sampling(geometry: Geometry) -> Sampling:
    if not isinstance(geometry, ConeBeam):
        return Sampling(geometry.views, geometry.directions, 1)
    rows = geometry.slice_mm / geometry.axis_row_mm
    if not (helix := geometry.helix):
        return Sampling(geometry.views, geometry.fan.directions, rows)
    views = min(geometry.views, helix.views_per_turn / helix.pitch)
    return Sampling(views, min(views, geometry.fan.directions), rows)
