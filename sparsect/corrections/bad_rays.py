"""Rays that measured nothing of the object: zingers, dead bins, and blank or blocked frames."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import find_objects, label, median_filter

from ..geometry import ConeBeam, Geometry
from ..stack import Slices
from .ray_kernels import SUPPORT, WIDEST_ZINGER, fill_gaps, find_spikes

Mask = NDArray[np.bool_]

FEWEST_VIEWS, FEWEST_BINS = 6, 16  # to tell a fault from the object
# Heights, as shares of the object's largest line integral. Thin plates, seen edge on, make dark spikes of their own.
BRIGHT_SPIKE, DARK_SPIKE, IMPOSSIBLE_SPIKE = 0.03, 0.15, 0.4
OPAQUE = 2.5  # a line integral that no object a bin or two wide has
STUCK_SHARE, STUCK_CONTRAST = 0.04, 6  # of the views in which a bin spikes, and over the count of the bins beside it
FRAME_SHARE, FRAME_DEVIATIONS = 0.15, 12  # of the usual sum of a view, and in its median deviations
MOST_SPIKES = 1 / 32  # of the rays


def largest_line_integral(views: Slices) -> float:
    """Of the object in (views, bins), whatever a few bad rays, bins or frames hold."""
    some = np.abs(views[:: math.ceil(len(views) / 32)])
    return float(np.median(np.percentile(some, 95, axis=1)))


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


def _has_mirror_image(view: Slices, first: int, end: int, height: float, centre_bin: float) -> bool:
    step = end - first + 1
    places = np.arange(2 * centre_bin - end, 2 * centre_bin - first + 1.5).round()
    places = places[(places >= 0) & (places < len(view))]
    before, there, after = (np.interp(places + away, np.arange(len(view)), view) for away in (-step, 0, step))
    return bool(((there - (before + after) / 2) / height > SUPPORT).any())


def _stuck_bins(views: Slices, spikes: NDArray[np.float64], centre_bin: float, largest: float) -> Mask:
    """The bins that spike again and again. A real detail wanders, or has its mirror image across the axis."""
    numbers, first, end = spikes[:, :3].astype(int).T
    starts, stuck = np.bincount(first, minlength=views.shape[1]), np.zeros(views.shape[1], bool)
    beside = np.maximum(np.r_[0, starts[:-1]], np.r_[starts[1:], 0])
    for start in np.flatnonzero(
        (starts >= max(4, STUCK_SHARE * len(views))) & (starts > STUCK_CONTRAST * beside)
    ).tolist():
        own = np.flatnonzero(first == start)
        typical = own[np.argsort(spikes[own, 3])[len(own) // 2]]
        stop, height = end[typical], spikes[typical, 3]
        impossible = height > max(OPAQUE, largest / 2) or height < -IMPOSSIBLE_SPIKE * largest
        mirrored = _has_mirror_image(
            views[numbers[own[:: 1 + len(own) // 32]]].mean(0), start, stop, height, centre_bin
        )
        stuck[start:stop] |= not mirrored or (impossible and stop - start <= WIDEST_ZINGER)
    return stuck


def find_bad_rays(views: Slices, geometry: Geometry, largest: float | None = None) -> Mask:
    """Zingers and dead or partly dead bins in finite (views, bins), which are in order of angle.

    `largest` is the largest line integral of the whole scan, by default that of these views.
    """
    bad = np.zeros(views.shape, bool)
    largest = largest_line_integral(views) if largest is None else largest
    if len(views) < FEWEST_VIEWS or views.shape[1] < FEWEST_BINS or not largest:
        return bad
    spikes = np.empty((math.ceil(MOST_SPIKES * views.size) + len(views), 5))
    reach = math.ceil(step_in_bins(geometry)) + 1
    spikes = spikes[: find_spikes(np.ascontiguousarray(views), BRIGHT_SPIKE * largest, reach, spikes)]
    # An object that just fills the field falls off as suddenly at the detector's ends.
    numbers, first, end = spikes[:, :3].astype(int).T
    falls = ((first == 0) | (end == views.shape[1])) & (spikes[:, 3] < 0) & (views[numbers, first] > spikes[:, 3] / 2)
    _, first, end, height, shown = (spikes := spikes[~falls]).T
    # A bead crosses the rows of a cone beam, so it may show in this one for a single view.
    darkest = max(DARK_SPIKE * largest, OPAQUE * isinstance(geometry, ConeBeam))
    zingers = (end - first <= WIDEST_ZINGER) & ((height < 0) | (height > darkest)) & (shown == 0)
    for number, start, stop in spikes[zingers, :3].astype(int):
        bad[number, start:stop] = True
    bad[:, _stuck_bins(views, spikes, geometry.centre_bin, largest)] = True
    return bad


def interpolate_rays(views: Slices, bad: Mask, geometry: Geometry) -> None:
    """Replace the `bad` rays of (views, bins) in place, from the nearest good ones."""
    numbers, places = np.divmod(np.flatnonzero(bad), views.shape[1])
    # Most of an object lies well inside the field's rim.
    fill_gaps(views, bad, numbers, places, max(1.0, step_in_bins(geometry) / 2))
