"""A method that fits the measurements needs room for the whole object, even where less is wanted or seen."""

import math
from dataclasses import replace

import torch

from ..geometry import ConeBeam, Geometry
from ..geometry.coverage import field_radius_mm
from ..operators import project
from ..scan import Scan

SIGNAL = 0.05  # of a slice's largest line integral
TRUNCATED = 0.15  # the same, at the detector's ends
TRUNCATED_REACH = 1.6  # field radii, within which a truncated object is taken to lie


def _meets_object(samples: list[torch.Tensor], rays: torch.Tensor, level: float) -> bool:
    """Whether these (views, bins) meet something in any of the sample slices."""
    for views in samples if rays.any() else ():
        smooth = torch.nn.functional.avg_pool1d(views, 5, 1, 2, count_include_pad=False)
        # A slice of noise alone has no mean to speak of.
        if (
            views.mean() > 0.1 * views.std()
            and (torch.minimum(views, smooth)[rays] > level * smooth.max()).float().mean() > 0.02
        ):
            return True
    return False


def _is_truncated(samples: list[torch.Tensor], geometry: Geometry) -> bool:
    ends = torch.zeros(geometry.data_shape, dtype=torch.bool)
    far_end = -1 if geometry.centre_bin < geometry.bins / 2 else 0
    ends[:, [far_end] if geometry.is_offset_scan else [0, -1]] = True
    return _meets_object(samples, ends, TRUNCATED)


def working_grid(scan: Scan) -> tuple[Geometry, float]:
    """The scan's geometry, with pixels added if the object needs them, and the radius that the object may fill."""
    geometry = scan.geometry.fan if isinstance(scan.geometry, ConeBeam) else scan.geometry
    radius = field_radius_mm(scan.geometry)
    samples = [torch.tensor(views) for views in scan.samples]
    if _is_truncated(samples, geometry):
        radius *= TRUNCATED_REACH
    elif not _meets_object(samples, project(torch.ones(geometry.shape), geometry) == 0, SIGNAL):
        return scan.geometry, radius
    # The grid's corners have to stay clear of a fan's source.
    half_side = min(radius, 0.68 * geometry.source_radius_mm)
    sides = zip(geometry.shape, geometry.spacing_mm, strict=True)
    shape = tuple(side + 2 * max(0, math.floor(half_side / mm - side / 2)) for side, mm in sides)
    return replace(scan.geometry, image_size=shape), radius
