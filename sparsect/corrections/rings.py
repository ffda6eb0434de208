"""Rings, which come from an error in each bin's gain that stays the same in all views.

The mean view is these errors plus the object's own profile. That is smooth, except where a round object is centred on
the axis, and then it has the same bend on both sides of the axis.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solveh_banded
from scipy.ndimage import map_coordinates, maximum_filter1d, median_filter, uniform_filter1d

from ..geometry import Geometry
from ..quality.noise import FOURTH_DIFFERENCE_GAIN, NORMAL_MEDIAN, SECOND_DIFFERENCE_GAIN
from ..stack import Slices
from .bad_rays import FEWEST_BINS, FEWEST_VIEWS, largest_line_integral

Profile = NDArray[np.float64]

GROUPS = 32  # of consecutive views; the object moves from one to the next, and a stripe does not
EVIDENT = 2.0  # the median bend in standard errors, which is under 1 on a clean scan
LOPSIDED = 0.5  # the same, as a share of the median bend; errors in gain alone give 1
FAINTEST = 1e-4  # of the largest line integral
STRONG = 6.0  # a single stripe's bend, over the spread between the groups and over the usual bend
WIDEST_STRIPE = 17
NEARBY = 69  # bins whose gains vary alike
LAYERED = 0.45, 0.7  # how far the signs agree across the axis, from chance at most to a certain pattern
NARROWEST_ARC_DEG = 120  # over less, an edge of the object may stand still
STIFFNESS = 0.05  # the least bend that the object is allowed, over the gains' deviation
ROUNDS = 4


def _standing_bends(views: Slices) -> tuple[Profile, Profile, Profile]:
    """Each bin's second difference as far as it stays the same, its squared standard error, and its spread."""
    groups = np.stack([group.mean(0) for group in np.array_split(views, min(GROUPS, len(views)))])
    bends = np.diff(groups.astype(np.float64), 2)
    squares = np.square(bends - np.median(bends, 0))
    # A group counts for less where an edge of the object passes through it, or where its rays are noisy.
    roughness = uniform_filter1d(squares, 5).clip(min=0)
    spread = np.median(roughness, 0)
    weights = 1 / (roughness + 0.2 * spread + 1e-30)
    return (weights * bends).sum(0) / weights.sum(0), 1 / weights.sum(0), np.sqrt(spread)


def _likeliest(bends: Profile, bend_variance: Profile, gain_variance: Profile) -> Profile:
    """g = G Dᵀ (D G Dᵀ + V)⁻¹ bends, where D takes second differences."""
    left, middle, right = gain_variance[:-2], gain_variance[1:-1], gain_variance[2:]
    bands = np.stack([left + 4 * middle + right + bend_variance, -2 * (middle + right), right])
    return gain_variance * np.convolve(solveh_banded(bands, bends, lower=True, check_finite=False), [1, -2, 1])


def ring_offsets(views: Slices, geometry: Geometry, largest: float | None = None) -> Slices:
    """What to subtract from each bin of (views, bins), which are in order of angle. A clean scan gets zeros.

    `largest` is the largest line integral of the whole scan, by default that of these views.
    """
    none = np.zeros(views.shape[1], np.float32)
    if len(views) < FEWEST_VIEWS or views.shape[1] < FEWEST_BINS:
        return none
    faintest = FAINTEST * (largest_line_integral(views) if largest is None else largest) + 1e-12
    bends, error, spread = _standing_bends(views)
    mirror = 2 * (geometry.centre_bin - 1) - np.arange(len(bends))
    paired = (mirror >= 0) & (mirror <= len(bends) - 1)

    def opposite(profile: Profile, order: int = 1) -> Profile:
        return np.where(paired, map_coordinates(profile, [mirror], order=order, mode="nearest"), profile)

    # What differs across the axis is no round object. Nor is what the next bins do not share.
    detail = (
        np.diff(bends, 2, prepend=bends[1], append=bends[-2]) * (SECOND_DIFFERENCE_GAIN / FOURTH_DIFFERENCE_GAIN) ** 0.5
    )
    uneven = np.abs(detail)
    lopsided = np.where(paired, np.abs(bends - opposite(bends, 3)) / 2**0.5, uneven)
    evidence = min(np.median(size / np.sqrt(error + faintest**2)) for size in (uneven, lopsided))
    usual = np.minimum(*(median_filter(size, NEARBY, mode="mirror") for size in (uneven, lopsided))) / NORMAL_MEDIAN
    # Layers as fine as the bins, as in a wound battery, look lopsided once they are sampled. Their signs still agree.
    agreement = uniform_filter1d(np.where(paired, np.sign(detail * opposite(detail, 3)), 0), NEARBY)
    evidence *= np.median(lopsided) > LOPSIDED * np.median(np.abs(bends))
    usual *= np.interp(agreement, LAYERED, (1, 0))
    gain_variance = np.square(usual) / SECOND_DIFFERENCE_GAIN * (evidence > EVIDENT)
    size = np.abs(bends)
    lone = size > np.maximum(STRONG * (spread / 2 + usual + faintest), 3 * opposite(maximum_filter1d(size, 5)))
    lone &= np.ptp(geometry.angles_deg) >= NARROWEST_ARC_DEG
    gain_variance += maximum_filter1d(np.square(size) * lone, WIDEST_STRIPE) / SECOND_DIFFERENCE_GAIN
    if not gain_variance.any():
        return none
    gain_variance = np.pad(gain_variance, 1, "edge")
    base = error + np.square(STIFFNESS * usual) + faintest**2
    own = (np.square(size) - np.square(3 * usual)).clip(min=0)
    for _ in range(ROUNDS):
        shared = np.minimum(own, opposite(maximum_filter1d(own, 3)))
        offsets = _likeliest(bends, base + shared, gain_variance)
        own = np.square(bends - np.diff(offsets, 2))
    return offsets.astype(np.float32)
