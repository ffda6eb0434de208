"""How the last view of a scan stands to its first."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ..stack import Slices
from .opposite_rays import SMOOTHING_BINS


def _distances(views: Slices, pairs: list[tuple[int, int]]) -> list[float]:
    return [
        float(np.square(gaussian_filter1d(views[one] - views[other], SMOOTHING_BINS)).mean()) for one, other in pairs
    ]


def closes_turn(views: Slices) -> bool:
    """Whether the last of (views, bins) runs on into the first, as it does after 360° and not after 180°."""
    across, before, after, halfway = _distances(views, [(-1, 0), (-2, -1), (0, 1), (0, len(views) // 2)])
    return across < 2 * max(before, after) < halfway / 4


def repeats_first_view(views: Slices) -> bool:
    """Whether the last of (views, bins) is the first again, as many scanners end a turn.

    The two are then alike, and each is one step from the other's neighbour.
    """
    across, before, after, *swapped = _distances(views, [(-1, 0), (-2, -1), (0, 1), (0, -2), (-1, 1)])
    return across < 0.6 * min(before, after) and sum(swapped) < 1.5 * (before + after)
