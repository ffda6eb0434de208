"""Tells which way the rotation axis lies in the pictures."""

import numpy as np

from . import looks
from .frames import Frames

PAIRS = 12  # of neighbouring views
CLOSE_VIEWS = 60  # in a scan, below which neighbours have too little in common
CLEARLY = 3  # times more motion down the pictures than across them
LEAST_MOTION = 0.01  # of the picture's contrast
EVEN_SHARE = 0.8  # of all change, above which it is the same along each line
ONE_SIDED = 0.7  # the net change of the lines over their whole change, above which the object grows and does not move
AIR_PERCENTILE = 75


def _motion(change: looks.Thumbnails) -> tuple[float, float]:
    """The variance of each line's mean that alternate pixels of neighbouring views agree on, and all of it.

    They disagree on noise and flicker. The median over the pairs is safe from a faulty frame.
    """
    even, odd = change[0, ..., ::2].mean(-1), change[1, ..., 1::2].mean(-1)
    even, odd = even - even.mean(-1, keepdims=True), odd - odd.mean(-1, keepdims=True)
    return float(np.median((even * odd).mean(-1))), float(np.median((even * even).mean(-1)))


def _grows(change: looks.Thumbnails, shadow: looks.Thumbnails) -> bool:
    """A plate that is wider than the detector darkens its lines as it turns edge-on, and no others get brighter."""
    air = shadow >= np.percentile(shadow, AIR_PERCENTILE)
    lines = change.mean(-1) - np.median(change[..., air], axis=-1)[..., None]
    return bool(np.median(np.abs(lines.mean(-1))) > ONE_SIDED * np.median(np.abs(lines).mean(-1)))


def axis_is_horizontal(projections: Frames, flats: Frames | None) -> bool:
    """An object moves across its axis and never along it, so its sums across the axis stay the same in every view."""
    firsts = np.unique(projections.spread(PAIRS).clip(max=len(projections) - 2))
    steps = 0, int(len(projections) >= CLOSE_VIEWS)
    sample = np.stack([looks.thumbnails(projections, firsts + step) for step in steps])
    if min(sample.shape[2:]) < 2:
        return sample.shape[2] > sample.shape[3]  # a line detector lies across the axis
    logs = looks.logarithm(sample, level := looks.lit_level(sample))
    lit = [not any(looks.is_dark(frame, sample) for frame in pair) for pair in sample.swapaxes(0, 1)]
    logs = logs[:, lit] if any(lit) else logs
    shadow = logs.mean((0, 1))
    change = logs - shadow
    if flats:
        shadow = shadow - looks.logarithm(looks.thumbnails(flats, flats.spread(3)).mean(0), level)
    (down, with_noise), (across, _) = _motion(change), _motion(change.swapaxes(2, 3))
    if down <= max(CLEARLY * abs(across), with_noise / CLEARLY, LEAST_MOTION**2 * float(shadow.var())):
        return False
    # A synchrotron's stripes drift up and down too, but they are the same in the air as behind an upright object.
    level_change = change - change.mean((2, 3), keepdims=True)
    even = down > EVEN_SHARE * np.median(level_change.prod(0).mean((1, 2)))
    return not (even and shadow.mean(0).var() > shadow.mean(1).var()) and not _grows(change, shadow)
