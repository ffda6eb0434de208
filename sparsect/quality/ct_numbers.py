"""The accuracy and uniformity of CT numbers, and the artefacts that repeat from scan to scan."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .regions import Array, Place, Spacing, distance_mm, repeated_scans

UNIFORMITY_RADIUS = 0.1  # of the phantom's, so that a region has 1% of its area
PERIPHERY = 1 - 3 * UNIFORMITY_RADIUS  # which leaves a region's diameter to the edge


def mean_hu(images: Array, spacing_mm: Spacing, place: Place, radius_mm: float) -> float:
    """In a round region, over all of (..., rows, columns)."""
    return float(images[..., distance_mm(images.shape, spacing_mm, place) <= radius_mm].mean(dtype=np.float64))


def uniformity(images: Array, spacing_mm: Spacing, centre: Place, radius_mm: float) -> float:
    """The largest difference in HU between the middle of a uniform phantom and 12, 3, 6 or 9 o'clock."""
    reach = PERIPHERY * radius_mm
    middle, *periphery = (
        mean_hu(images, spacing_mm, (centre[0] + x, centre[1] + y), UNIFORMITY_RADIUS * radius_mm)
        for x, y in [(0, 0), (0, reach), (reach, 0), (0, -reach), (-reach, 0)]
    )
    return max(abs(value - middle) for value in periphery)


def artefact_level(images: ArrayLike, uniform: NDArray[np.bool_]) -> float:
    """The standard deviation that endless averaging of these scans would leave where the object is `uniform`."""
    values = repeated_scans(images)[:, uniform].astype(np.float64)
    return math.sqrt(max(values.mean(0).var() - values.var(0, ddof=1).mean() / len(values), 0))
