"""Image-quality phantoms made of discs, whose projections are known in closed form."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..geometry import ConeBeam, Geometry
from ..volume import MU_WATER

RAYS_PER_BIN = 16


class Disc(NamedTuple):
    """The section of a rod, which adds `contrast_hu` to what lies under it. x and y are as in a geometry."""

    x_mm: float
    y_mm: float
    radius_mm: float
    contrast_hu: float = 0.0


def project_discs(discs: Iterable[Disc], geometry: Geometry, mu_water: float = MU_WATER) -> NDArray[np.float64]:
    """The (views, bins) line integrals of discs in air, averaged over each bin's width. No pixel grid is involved."""
    if isinstance(geometry, ConeBeam):
        raise InputError("Discs are flat, and need a parallel or fan beam.")
    fan_angle, offset_mm = geometry.with_split_bins(RAYS_PER_BIN).rays()
    normal = np.deg2rad(geometry.angles_deg)[:, None] - fan_angle
    cos, sin, total = np.cos(normal), np.sin(normal), np.zeros_like(normal)
    for disc in discs:
        miss_mm = offset_mm - disc.x_mm * cos - disc.y_mm * sin
        hit = np.abs(miss_mm) < disc.radius_mm
        total[hit] += disc.contrast_hu * 2 * np.sqrt(disc.radius_mm**2 - miss_mm[hit] ** 2)
    return total.reshape(*geometry.data_shape, RAYS_PER_BIN).mean(-1) * (mu_water / 1000)


def ring(contrasts_hu: Iterable[float], distance_mm: float, radius_mm: float, first_deg: float = 0.0) -> list[Disc]:
    """A disc for each contrast, evenly spaced around the middle of `WATER`."""
    contrasts = list(contrasts_hu)
    angles = math.radians(first_deg) + np.arange(len(contrasts)) * (math.tau / len(contrasts))
    return [
        Disc(WATER.x_mm + distance_mm * math.cos(angle), WATER.y_mm + distance_mm * math.sin(angle), radius_mm, hu)
        for angle, hu in zip(angles, contrasts, strict=True)
    ]


# A little off the axis, as any real one is: dead centre, all views would sample its edge alike and leave rings.
WATER = Disc(2.3, -1.6, 100.0, 1000.0)
# The size and the materials are those of the ACR's accreditation phantom.
MATERIALS_HU = {"bone": 955.0, "polyethylene": -95.0, "air": -1000.0, "acrylic": 120.0, "water": 0.0}
ROD_RADIUS_MM, ROD_DISTANCE_MM, LOW_CONTRAST_HU = 12.5, 62.0, 30.0
MATERIAL_RODS = dict(zip(MATERIALS_HU, ring(MATERIALS_HU.values(), ROD_DISTANCE_MM, ROD_RADIUS_MM, 41), strict=True))
# In a section of their own, where no streak from bone or air crosses them.
LOW_CONTRAST_RODS = ring([LOW_CONTRAST_HU] * 8, ROD_DISTANCE_MM, ROD_RADIUS_MM, 13)
