"""Rings, which come from an error in each bin's gain that stays the same in all views.

The mean view is these errors plus the object's own profile. That is smooth, except where a round object is centred on
the axis, and then it has the same bend on both sides of the axis.
"""

import math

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
AIR, FEWEST_AIR_BINS = 0.02, 6  # of the largest line integral, and how many such bins tell what the gains are like
AIR_RATIO = 4  # by which the gains may vary more behind the object
RESPONSE = 0.01  # of a line integral, which a bin may be off by although its gain is right
STRONG = 6.0  # a single stripe's bend, over the spread between the groups and over the usual bend
LONE = 3.0  # the same, over the bend across the axis
WIDEST_STRIPE = 64
NEARBY = 69  # bins whose gains vary alike
LAYERED = 0.45, 0.7  # how far the signs agree across the axis, from chance at most to a certain pattern
NARROWEST_ARC_DEG = 120  # over less, an edge of the object may stand still
STIFFNESS = 0.03  # the least bend that the object is allowed, over the gains' deviation
BINNED = 3
ROUNDS = 6
# Inside a round edge, the squared bends fall with the cube of the distance. Less than all of them count, so that
# those which chance made alike on both sides fade from round to round.
TAIL = 0.4 * np.arange(1.0, 25) ** -3


def _standing_bends(groups: Profile) -> tuple[Profile, Profile, Profile]:
    """Each bin's second difference as far as it stays the same, its squared standard error, and its spread."""
    bends = np.diff(groups, 2)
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


def _bands(bends: Profile, lone: NDArray[np.bool_]) -> Profile:
    """Wide stripes, as from a module with another gain: a step up and a step down, where the bends are `lone`."""
    slopes, bands = np.r_[0, np.cumsum(bends)], np.zeros(len(bends) + 2)
    steps = slopes - median_filter(slopes, 5, mode="nearest")
    places = (1 + np.flatnonzero(lone[:-1] & lone[1:] & (np.abs(steps[1:-1]) > np.abs(np.diff(bends)) / 4))).tolist()
    while len(places) > 1:
        rise, fall = places[:2]
        if paired := fall - rise <= WIDEST_STRIPE and 0.5 < -steps[rise] / steps[fall] < 2:
            bands[rise + 1 : fall + 1] = np.linspace(steps[rise], -steps[fall], fall - rise)
        del places[: 1 + bool(paired)]
    return bands


def _opposite(profile: Profile, centre_bin: float, order: int = 1) -> Profile:
    """The values across the axis, for all bins but the first and last. Beyond the detector they are NaN."""
    return map_coordinates(profile, [2 * (centre_bin - 1) - np.arange(len(profile))], order=order, cval=np.nan)


def _usual_bend(
    bends: Profile, error: Profile, centre_bin: float, air: NDArray[np.bool_], response: float
) -> tuple[Profile, bool]:
    """The deviation of the bends that errors in gain make around each bin, and whether there evidently are such."""
    # A round object's bends are smooth, or the same across the axis.
    detail = (
        np.diff(bends, 2, prepend=bends[1], append=bends[-2]) * (SECOND_DIFFERENCE_GAIN / FOURTH_DIFFERENCE_GAIN) ** 0.5
    )
    uneven, lopsided = np.abs(detail), np.abs(bends - _opposite(bends, centre_bin, 3)) / 2**0.5
    lopsided = np.where(np.isnan(lopsided), uneven, lopsided)
    evident = all(np.median(size / np.sqrt(error)) > EVIDENT for size in (uneven, lopsided))
    nearby = min(NEARBY, len(bends))  # with a far longer window, SciPy's median reads past the array
    usual = np.minimum(*(median_filter(size, nearby, mode="mirror") for size in (uneven, lopsided))) / NORMAL_MEDIAN
    # Layers as fine as the bins, as in a wound battery, look lopsided once they are sampled. Their signs still agree.
    agreement = uniform_filter1d(np.nan_to_num(np.sign(detail * _opposite(detail, centre_bin, 3))), NEARBY)
    usual *= np.interp(agreement, LAYERED, (1, 0))
    if np.count_nonzero(air) >= FEWEST_AIR_BINS:
        # An error in gain shows in air too. One in the detector's `response` grows with the line integral.
        in_air = AIR_RATIO * np.median(uneven[air]) / NORMAL_MEDIAN
        usual = np.minimum(usual, in_air + SECOND_DIFFERENCE_GAIN**0.5 * response)
    return usual, bool(evident and np.median(lopsided) > LOPSIDED * np.median(np.abs(bends)))


def _stripes(groups: Profile, centre_bin: float, largest: float, bold: bool) -> Profile:
    """What all the `groups` of views share, and the object cannot explain.

    Only if `bold` does that include single stripes, and those that do not show in air.
    """
    faintest, level = FAINTEST * largest + 1e-12, np.abs(groups.mean(0))
    bends, error, spread = _standing_bends(groups)
    size, error = np.abs(bends), error + faintest**2
    strong = STRONG * (spread / 2 + faintest)
    if np.median(size / np.sqrt(error)) < EVIDENT and not (bold and (size > strong).any()):
        return np.zeros(groups.shape[1])  # as for most clean scans, which this spares the rest
    air = maximum_filter1d(level, 5)[1:-1] < AIR * largest
    usual, evident = _usual_bend(bends, error, centre_bin, air, RESPONSE * level.max() * bold)
    lone = size > strong + STRONG * usual
    lone &= size > LONE * _opposite(maximum_filter1d(size, 5), centre_bin)
    lone &= bold
    if not (evident or lone.any()):
        return np.zeros(groups.shape[1])
    bend_variance = np.square(usual) * evident + maximum_filter1d(np.square(size) * lone, 5)
    gain_variance, bands = np.pad(bend_variance, 1, "edge") / SECOND_DIFFERENCE_GAIN, _bands(bends, lone)
    bends, least = bends - np.diff(bands, 2), error + np.square(STIFFNESS * usual)
    # The object may bend as much as it is left to on both sides of the axis.
    own, before_axis = np.square(size), np.arange(1, len(size) + 1) < centre_bin
    for _ in range(ROUNDS):
        own = np.where(before_axis, np.convolve(own, TAIL)[: len(own)], np.convolve(own, TAIL[::-1])[-len(own) :])
        shared = np.fmin(own, _opposite(maximum_filter1d(own, 3), centre_bin))
        offsets = _likeliest(bends, least + shared, gain_variance)
        own = np.square(bends - np.diff(offsets, 2))
    return bands + offsets


def _at_two_scales(groups: Profile, centre_bin: float, largest: float, bold: bool) -> Profile:
    """A scintillator's flaws span several bins, and look like errors in gain once those are binned."""
    fine, count = _stripes(groups, centre_bin, largest, bold), groups.shape[1] // BINNED
    if not fine.any() or count < 2 * FEWEST_BINS:
        return fine
    binned = groups[:, : count * BINNED].reshape(len(groups), count, BINNED).mean(2)
    coarse = _stripes(binned, (centre_bin + 0.5) / BINNED - 0.5, largest, False)
    wide = map_coordinates(coarse, [(np.arange(groups.shape[1]) + 0.5) / BINNED - 0.5], mode="nearest")
    return wide + _stripes(groups - wide, centre_bin, largest, bold) if coarse.any() else fine


def progress(views: int) -> Slices:
    """(views, 1): from -1 at the start of a scan to 1 at its end."""
    return np.linspace(1 / views - 1, 1 - 1 / views, views, dtype=np.float32)[:, None]


def ring_offsets(views: Slices, geometry: Geometry, largest: float | None = None) -> Slices:
    """(2, bins): each bin's error in (views, bins) halfway through, and its drift with `progress`.

    The views are in order of angle, and a clean scan gets zeros. `largest` is the largest line integral of the whole
    scan, by default that of these views.
    """
    offsets = np.zeros((2, views.shape[1]), np.float32)
    if len(views) < FEWEST_VIEWS or views.shape[1] < FEWEST_BINS:
        return offsets
    largest = largest_line_integral(views) if largest is None else largest
    size = math.ceil(len(views) / GROUPS)
    groups, times = (
        each[: len(views) // size * size].reshape(-1, size, each.shape[1]).mean(1).astype(np.float64)
        for each in (views, progress(len(views)))
    )
    bold = bool(np.ptp(geometry.angles_deg) >= NARROWEST_ARC_DEG)
    offsets[0] = _at_two_scales(groups, geometry.centre_bin, largest, bold)
    if offsets.any():
        late, early = groups[::-1][: len(groups) // 3], groups[: len(groups) // 3]
        offsets[1] = _at_two_scales((late - early) / (-2 * times[: len(early)]), geometry.centre_bin, largest, False)
    return offsets
