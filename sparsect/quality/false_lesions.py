"""How often an image shows a lesion, be it there or not."""

from typing import NamedTuple

import numpy as np

from .intervals import rate_interval
from .regions import Array, Spacing, distance_mm

SURROUND = (0.75, 1.25)  # lesion diameters from its middle, which is clear of its blurred edge
SHOWN = 0.5  # of the lesion's true contrast


class Rate(NamedTuple):
    rate: float
    interval: tuple[float, float]


def contrast_weights(shape: tuple[int, ...], spacing_mm: Spacing, lesion_mm: float) -> Array:
    """They take the mean of a disc of this diameter in the middle of a patch, less that of a ring around it."""
    distance = distance_mm(shape, spacing_mm) / lesion_mm
    disc, surround = distance <= 0.5, (SURROUND[0] <= distance) & (distance <= SURROUND[1])
    return disc / disc.sum() - surround / surround.sum()


def lesion_contrast(patches: Array, spacing_mm: Spacing, lesion_mm: float) -> Array:
    """In the middle of each of (..., rows, columns)."""
    return np.tensordot(patches, contrast_weights(patches.shape, spacing_mm, lesion_mm))


def shown_rate(patches: Array, spacing_mm: Spacing, lesion_mm: float, contrast_hu: float) -> Rate:
    """The share of (sites, scans, rows, columns) with half of this lesion's contrast or more, in its direction."""
    shown = lesion_contrast(patches, spacing_mm, lesion_mm) / contrast_hu >= SHOWN
    return Rate(float(shown.mean()), rate_interval(shown))
