"""A method that fits the measurements needs room for the whole object, even where less is wanted or seen."""

import math
from dataclasses import replace

import numpy as np
import torch

from ..corrections.truncation import is_truncated, meets_object
from ..geometry import ConeBeam, Geometry
from ..geometry.coverage import field_radius_mm
from ..operators import project
from ..scan import Scan

SIGNAL = 0.05  # of a slice's largest line integral
# In field radii. A truncated object is taken to lie within the first, or up to the second if the image reaches there.
TRUNCATED_REACH = (1.6, 2.2)


def with_room(geometry: Geometry, radius_mm: float) -> Geometry:
    """With pixels added on all sides, out to this distance from the axis."""
    # The grid's corners have to stay clear of a fan's source.
    half_side = min(radius_mm, 0.68 * geometry.source_radius_mm)
    sides = zip(geometry.shape[-2:], geometry.spacing_mm[-2:], strict=True)
    shape = tuple(side + 2 * max(0, math.floor(half_side / mm - side / 2)) for side, mm in sides)
    return replace(geometry, image_size=shape)


def working_grid(scan: Scan) -> tuple[Geometry, float]:
    """The scan's geometry, with pixels added if the object needs them, and the radius that the object may fill."""
    geometry = scan.geometry.fan if isinstance(scan.geometry, ConeBeam) else scan.geometry
    radius = field_radius_mm(scan.geometry)
    if is_truncated(scan.samples, geometry):
        half_side = np.multiply(geometry.shape, geometry.spacing_mm).max() / 2
        radius *= float(np.clip(half_side / radius, *TRUNCATED_REACH))
    elif not meets_object(scan.samples, project(torch.ones(geometry.shape), geometry) == 0, SIGNAL):
        return scan.geometry, radius
    return with_room(scan.geometry, radius), radius
