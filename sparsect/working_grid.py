"""A method that fits the measurements needs the whole object on its grid, even if less of it is wanted."""

import math
from dataclasses import replace

import torch

from .coverage import field_radius_mm
from .geometry import Geometry
from .operators import project
from .scan import Scan

SIGNAL = 0.05  # of a slice's largest line integral


def _overflows(scan: Scan) -> bool:
    """Whether rays that miss the image meet something, in the first, middle or last slice."""
    missing = project(torch.ones(scan.geometry.shape), scan.geometry) == 0
    for number in sorted({0, len(scan.stack) // 2, len(scan.stack) - 1}) if missing.any() else ():
        views = torch.nn.functional.avg_pool1d(torch.tensor(scan.stack[number : number + 1]), 9, 1, 4)[0]
        if (views[missing] > SIGNAL * views.max()).float().mean() > 0.01:
            return True
    return False


def working_geometry(scan: Scan) -> Geometry:
    """The scan's own, with pixels added all round if the object reaches beyond its image."""
    geometry = scan.geometry
    sides = zip(geometry.shape, geometry.spacing_mm, strict=True)
    shape = tuple(side + 2 * max(0, math.ceil(field_radius_mm(geometry) / mm - side / 2 - 1)) for side, mm in sides)
    return geometry if shape == geometry.shape or not _overflows(scan) else replace(geometry, image_size=shape)
