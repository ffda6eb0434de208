"""Tells which way the rotation axis lies in the pictures."""

import numpy as np

from . import looks
from .frames import Frames

PAIRS = 12  # of neighbouring views
CLEARLY = 3  # times more motion down the pictures than across them
LEAST_MOTION = 0.02  # of the picture's contrast
EVEN_SHARE = 0.8  # of all change, above which it is the same along each line


def axis_is_horizontal(projections: Frames, flats: Frames | None) -> bool:
    """An object moves across its axis and never along it, so its sums across the axis stay the same in every view.

    Motion is what neighbouring views agree on, which leaves out noise and flicker.
    """
    firsts = np.unique(projections.spread(PAIRS).clip(max=len(projections) - 2))
    sample = np.stack([looks.thumbnails(projections, firsts + step) for step in (0, 1)])
    logs = looks.logarithm(sample, level := looks.lit_level(sample))
    still = logs.mean((0, 1))
    change = logs - still
    change -= change.mean((2, 3), keepdims=True)
    down, across = (float(change.mean(axis).prod(0).mean()) for axis in (3, 2))
    if flats:
        still = still - looks.logarithm(looks.thumbnails(flats, flats.spread(3)).mean(0), level)
    # A synchrotron's stripes drift up and down too, but they are the same in the air as behind an upright object.
    drifts = down > EVEN_SHARE * change.prod(0).mean() and still.mean(0).var() > still.mean(1).var()
    return bool(down > CLEARLY * abs(across) and down > LEAST_MOTION**2 * still.var() and not drifts)
