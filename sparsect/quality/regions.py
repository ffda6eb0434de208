"""Regions of interest. A place is (x, y) in mm from the image's middle, with y towards row 0."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError

Array = NDArray[np.floating]
Spacing = float | tuple[float, float]  # of pixels in mm: one number, or for rows and columns
Place = Sequence[float]  # what follows x and y is ignored, so that a `Disc` is a place


def pixel_sides(spacing_mm: Spacing) -> tuple[float, float]:
    height, width = np.broadcast_to(spacing_mm, 2).tolist()
    return height, width


def pixel_centres(shape: tuple[int, ...], spacing_mm: Spacing) -> tuple[Array, Array]:
    """x of each column, and y of each row."""
    sides = zip(shape[-2:], pixel_sides(spacing_mm), strict=True)
    down, right = ((np.arange(side) - (side - 1) / 2) * mm for side, mm in sides)
    return right, -down


def distance_mm(shape: tuple[int, ...], spacing_mm: Spacing, place: Place = (0, 0)) -> Array:
    """Of each pixel from `place`."""
    x, y = pixel_centres(shape, spacing_mm)
    return np.hypot(x - place[0], y[:, None] - place[1])


def patches(images: Array, spacing_mm: Spacing, places: Sequence[Place], reach_mm: float) -> Array:
    """(places, ..., rows, columns): the pixel nearest to each place, and those up to `reach_mm` to each side."""
    x, y = pixel_centres(images.shape, spacing_mm)
    rows, columns = (int(reach_mm / mm) for mm in pixel_sides(spacing_mm))
    cut = []
    for place in places:
        row, column = np.abs(y - place[1]).argmin(), np.abs(x - place[0]).argmin()
        if not (rows <= row < len(y) - rows and columns <= column < len(x) - columns):
            raise InputError(f"The region at x = {place[0]:g}, y = {place[1]:g} mm reaches beyond the image.")
        cut.append(images[..., row - rows : row + rows + 1, column - columns : column + columns + 1])
    return np.stack(cut)


def repeated_scans(images: ArrayLike) -> Array:
    """Noise is what differs between scans of one object, so measuring it takes at least two."""
    stack = np.asarray(images)
    if stack.ndim != 3 or len(stack) < 2:
        raise InputError(f"This needs two or more scans of one object as (scans, rows, columns), not {stack.shape}.")
    return stack
