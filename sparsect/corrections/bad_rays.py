"""Rays that measured nothing of the object: zingers, dead bins, and blank or blocked frames."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import find_objects, label, median_filter, minimum_filter1d

from ..geometry import ConeBeam, Geometry
from ..geometry.angles import angular_coverage
from ..stack import Slices
from .ray_kernels import SUPPORT, WIDEST_ZINGER, fill_gaps, find_spikes

Mask = NDArray[np.bool_]
Spikes = NDArray[np.float64]  # as `find_spikes` lists them

FEWEST_VIEWS, FEWEST_BINS = 6, 16  # to tell a fault from the object
# Heights, as shares of the object's largest line integral. Thin plates, seen edge on, make dark spikes of their own.
BRIGHT_SPIKE, DARK_SPIKE = 0.03, 0.15
OPAQUE = 7.0  # a line integral that no object a bin or two wide has
AS_BRIGHT_AS_AIR = 0.05  # of its depth. No round hole lets a ray through so freely.
LINGERING = 0.7  # of the views
NEAR_AXIS = 2.5  # bins
SUM_DEVIATIONS = 3  # by which a view's sum must miss a spike, for that to be real
STUCK_SHARE, STUCK_CONTRAST = 0.04, 6  # of the views in which a bin spikes, and over the count of the bins beside it
STUCK_AT_A_LEVEL = 0.3  # the same share, for a value that an object could give, without opposite views
FRAME_SHARE, FRAME_DEVIATIONS = 0.15, 12  # of the usual sum of a view, and in its median deviations
MOST_SPIKES = 1 / 32  # of the rays


def largest_line_integral(views: Slices) -> float:
    """Of the object in (views, bins), whatever a few bad rays, bins or frames hold."""
    some = np.abs(views[:: math.ceil(len(views) / 32)])
    # A few dense details in air are the object too, unless they are as narrow as a zinger.
    wide = minimum_filter1d(some, WIDEST_ZINGER + 1).max(1)
    return float(max(np.median(np.percentile(some, 95, axis=1)), min(np.median(wide), OPAQUE / 2)))


def step_in_bins(geometry: Geometry) -> float:
    """How far the rim of the field moves from one view to the next."""
    steps = np.diff(np.unique(geometry.angles_deg))
    return (geometry.bins + abs(geometry.off_centre_bins)) / 2 * math.radians(np.median(steps) if steps.size else 90)


def find_bad_frames(views: Slices) -> Mask:
    """The views whose sum jumps away from that of those around, and back. They are in order of angle."""
    means, bad = views.mean(1, dtype=np.float64), np.zeros(len(views), bool)
    if len(views) < FEWEST_VIEWS:
        return bad
    usual = median_filter(means, max(7, len(views) // 6 * 2 + 1), mode="mirror")
    off, jumps = np.abs(means - usual), np.abs(np.diff(means, prepend=np.inf, append=np.inf))
    limit = np.maximum(FRAME_SHARE * np.abs(usual), FRAME_DEVIATIONS * max(np.median(off), np.median(jumps) / 2))
    for (run,) in find_objects(label(off > limit)[0]):
        # A long object that is wider than the detector makes a peak too, but with gentle flanks.
        bad[run] = min(jumps[run.start], jumps[run.stop]) > max(limit[run].max() / 2, off[run].min() / 1.5)
    return bad


def _impossible(value: Any, height: Any, largest: float) -> Any:
    """Whether a spike is as dark as a dead bin, or as bright as air in the middle of the object."""
    dead = (value > OPAQUE) & (height > max(OPAQUE / 3, largest / 2))
    return dead | ((height < -largest / 2) & (value < -AS_BRIGHT_AS_AIR * height))


def _has_mirror_image(view: Slices, first: int, end: int, height: float, centre_bin: float) -> bool:
    if end - first > WIDEST_ZINGER:  # the object's own curve would pass for so wide a spike, but not for its wall
        end, height = first + 1, height / 2
    step = end - first + 1
    places = np.arange(2 * centre_bin - end, 2 * centre_bin - first + 1.5).round()
    places = places[(places >= 0) & (places < len(view))]
    before, there, after = (np.interp(places + away, np.arange(len(view)), view) for away in (-step, 0, step))
    return bool(((there - (before + after) / 2) / height > SUPPORT).any())


def _stuck_bins(views: Slices, spikes: Spikes, geometry: Geometry, largest: float) -> Mask:
    """The bins that spike again and again. A real detail wanders, or has its mirror image across the axis."""
    numbers, first, end = spikes[:, :3].astype(int).T
    starts, stuck = np.bincount(first, minlength=views.shape[1]), np.zeros(views.shape[1], bool)
    beside = np.maximum(np.r_[0, starts[:-1]], np.r_[starts[1:], 0])
    often = (starts >= max(4, STUCK_SHARE * len(views))) & (starts > STUCK_CONTRAST * beside)
    sums = views.sum(1, dtype=np.float64) if often.any() else np.empty(0)
    centre_bin, helical = geometry.centre_bin, isinstance(geometry, ConeBeam) and geometry.helix
    full_turn = often.any() and not helical and angular_coverage(geometry.angles_deg).complete
    for start in np.flatnonzero(often).tolist():
        own = np.flatnonzero(first == start)
        typical = own[np.argsort(spikes[own, 3])[len(own) // 2]]
        stop, height = end[typical], spikes[typical, 3]
        some = numbers[own[:: 1 + len(own) // 32]]
        view, opposite = views[some].mean(0), views[some - len(views) // 2].mean(0)
        impossible = _impossible(view[start:stop].min(), height, largest)
        # A detail that only lingers here adds as much to the other views.
        lingers = len(own) < LINGERING * len(views) and np.ptp(np.percentile(sums, (2, 98))) < abs(height) / 2
        on_axis = abs((start + stop - 1) / 2 - centre_bin) <= NEAR_AXIS
        at_end = start <= 1 or stop >= len(view) - 1  # where only one side tells a spike from an edge
        doubtful = on_axis or at_end or _has_mirror_image(view, start, stop, height, centre_bin)
        narrow = stop - start <= WIDEST_ZINGER
        if impossible:
            stuck[start:stop] |= not lingers and (not doubtful or narrow or at_end)
        else:
            unseen = full_turn and not _has_mirror_image(opposite, start, stop, height, centre_bin)
            persists = unseen or len(own) > STUCK_AT_A_LEVEL * len(views)
            stuck[start:stop] |= bool(persists) and narrow and not (lingers or doubtful)
    return stuck


def _zingers(views: Slices, spikes: Spikes, largest: float, cone: bool) -> Mask:
    """The narrow spikes that show in one view alone."""
    _, first, end, height, shown = spikes.T
    value, bad = views[tuple(spikes[:, :2].astype(int).T)], np.zeros(views.shape, bool)
    # Nothing lets more through than air.
    below_air = (height < 0) & (value < np.maximum(height / 2, -DARK_SPIKE * largest))
    certain = below_air | ((height > 0) & _impossible(value, height, largest) & (shown < 2))
    alone = shown <= (np.abs(height) > DARK_SPIKE * largest)  # a faint spike is given the benefit of one view
    # A bead crosses the rows of a cone beam, so it may show in this one for a single view.
    likely = alone & ((height < 0) | ((height > DARK_SPIKE * largest) & (not cone)))
    kept = below_air | ((end - first <= WIDEST_ZINGER) & (certain | likely))
    chosen = spikes[kept]
    if not len(chosen):
        return bad
    numbers, first, end = chosen[:, :3].astype(int).T
    flanks = (views[numbers, place.clip(0, views.shape[1] - 1)] for place in (first - 1, end))
    inside = (views[numbers, np.minimum(first + step, end - 1)] * (first + step < end) for step in range(WIDEST_ZINGER))
    excess = np.bincount(numbers, sum(inside) - sum(flanks) / 2 * (end - first), len(views))
    # A plate or a crack, seen edge on, is a spike too. But it belongs to the view's sum, which a zinger upsets.
    without = views.sum(1, dtype=np.float64) - excess
    off = without - median_filter(without, 7, mode="mirror")
    regular = SUM_DEVIATIONS * np.median(np.abs(np.diff(without)))
    real = np.abs(off) > np.maximum(2 * np.abs(off + excess), regular)
    real = real[numbers] & ~certain[kept]
    for number, start, stop in chosen[~real, :3].astype(int):
        bad[number, start:stop] = True
    return bad


def find_bad_rays(views: Slices, geometry: Geometry, largest: float | None = None) -> Mask:
    """Zingers and dead or partly dead bins in finite (views, bins), which are in order of angle.

    `largest` is the largest line integral of the whole scan, by default that of these views.
    """
    largest = largest_line_integral(views) if largest is None else largest
    if len(views) < FEWEST_VIEWS or views.shape[1] < FEWEST_BINS or not largest:
        return np.zeros(views.shape, bool)
    spikes = np.empty((math.ceil(MOST_SPIKES * views.size) + len(views), 5))
    reach = math.ceil(step_in_bins(geometry)) + 1
    spikes = spikes[: find_spikes(np.ascontiguousarray(views), BRIGHT_SPIKE * largest, reach, spikes)]
    # An object that just fills the field falls off as suddenly at the detector's ends.
    numbers, first, end = spikes[:, :3].astype(int).T
    falls = (
        ((first == 0) | (end == views.shape[1]))
        & (spikes[:, 3] < 0)
        & (views[numbers, first] > -BRIGHT_SPIKE * largest)
    )
    bad = _zingers(views, spikes[~falls], largest, isinstance(geometry, ConeBeam))
    bad[:, _stuck_bins(views, spikes[~falls], geometry, largest)] = True
    return bad


def interpolate_rays(views: Slices, bad: Mask, geometry: Geometry) -> None:
    """Replace the `bad` rays of (views, bins) in place, from the nearest good ones."""
    numbers, places = np.divmod(np.flatnonzero(bad), views.shape[1])
    # Most of an object lies well inside the field's rim.
    fill_gaps(views, bad, numbers, places, max(1.0, step_in_bins(geometry) / 2))
