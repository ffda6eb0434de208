"""Matches the rays that run both ways along the same lines."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len, rfft
from scipy.ndimage import gaussian_filter1d

from ..geometry import Geometry
from ..geometry.angles import WEDGE_RATIO, distinct_angles, fold_angles
from ..stack import Slices

Profile = NDArray[np.float64]

COMPARED_DIRECTIONS = 48
EXTRAPOLATED = 1.05  # steps beyond the last view, so that half a turn meets its own mirror image
LONGEST_STEP_DEG = 3.1  # that is extrapolated
SMOOTHING_BINS = 1.5
LEAST_OVERLAP = 0.04  # of the detector


class Match(NamedTuple):
    """Where opposite rays agree best. `mismatch` is 0 if they are equal, and 1 if they are unrelated."""

    centre_bin: float
    mismatch: float
    detail_mismatch: float


def _between_views(geometry: Geometry, angles_deg: Profile) -> tuple[NDArray[np.intp], NDArray[np.intp], Profile]:
    """The two views from which to interpolate each angle, and the second's share. That is NaN in a missing wedge."""
    distinct = distinct_angles(geometry.angles_deg)
    known, count = np.concatenate([distinct.angles_deg + turn for turn in (-360, 0, 360)]), len(distinct.first)
    gaps, wanted = np.diff(known), fold_angles(angles_deg)
    before = np.searchsorted(known, wanted, "right") - 1
    usual = np.median(gaps)
    in_wedge = gaps[before] > max(WEDGE_RATIO * usual, np.percentile(gaps, 90, method="lower") * 1.01)
    before = before + in_wedge * np.where(wanted - known[before] < gaps[before] / 2, -1, 1)
    share = (wanted - known[before]) / gaps[before]
    share[in_wedge & (np.abs(share - 0.5) > 0.5 + EXTRAPOLATED * (usual <= LONGEST_STEP_DEG))] = np.nan
    return distinct.first[before % count], distinct.first[(before + 1) % count], share


class OppositeRays:
    """Pairs the rays that run both ways along the same lines, so that any axis is a shift between two pictures."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry, angles = geometry, distinct_angles(geometry.angles_deg).angles_deg
        fan_deg = np.rad2deg(geometry.rays()[0])
        # Halfway between views, both rays of a pair are interpolated alike.
        directions = angles + np.median(np.diff(angles)) / 2
        some = fan_deg[:: math.ceil(len(fan_deg) / 8)]
        ours, theirs = (_between_views(geometry, directions[:, None] + turn)[2] for turn in (some, 180 - some))
        directions = directions[np.isfinite(ours + theirs).any(1)]
        directions = directions[:: math.ceil(len(directions) / COMPARED_DIRECTIONS) or 1, None]
        self._sides = [
            _between_views(geometry, directions + turn + (fan_deg if fan_deg.any() else 0)) for turn in (0, 180)
        ]
        self._length = next_fast_len(2 * geometry.bins)
        self._seen = [np.isfinite(share) * np.ones(geometry.bins) for *_, share in self._sides]
        self._masks = [rfft(seen, self._length) for seen in self._seen]
        self._count = self._paired(*self._masks).round()

    def _paired(self, ours: Profile, theirs: Profile) -> Profile:
        """From two spectra, the sum of products over all pairs, for an axis at each half bin."""
        return irfft((ours * theirs).sum(0), self._length)[: 2 * self.geometry.bins - 1]

    def _mismatch(self, ours: Profile, theirs: Profile) -> Profile:
        count, (own, other) = self._count.clip(min=1), self._masks
        ours, theirs = ours * self._seen[0], theirs * self._seen[1]
        a, b, aa, bb = (rfft(values, self._length) for values in (ours, theirs, ours**2, theirs**2))
        squares = (self._paired(aa, other) + self._paired(own, bb)) / count
        means = (self._paired(a, other) + self._paired(own, b)) / count
        floor = 2e-3 * ours[self._seen[0] > 0].var() + 1e-30  # keeps air from being a perfect match for air
        mismatch = (squares - 2 * self._paired(a, b) / count + floor) / (squares - means**2 / 2 + floor)
        return np.where(self._count >= max(8, LEAST_OVERLAP * self._count.max()), mismatch, np.inf)

    def match(self, views: Slices) -> Match:
        if not self._count.any():
            return Match(math.nan, math.inf, math.inf)
        bins = np.arange(views.shape[1])
        sides = [
            views[before, bins] + np.nan_to_num(share) * (views[after, bins] - views[before, bins])
            for before, after, share in self._sides
        ]
        smooth = [gaussian_filter1d(side, SMOOTHING_BINS, mode="nearest") for side in sides]
        coarse = self._mismatch(*smooth)
        # Slopes are not misled by an uneven beam.
        fine = self._mismatch(np.gradient(smooth[0], axis=1), -np.gradient(smooth[1], axis=1))
        near = np.abs(np.arange(len(fine)) - coarse.argmin()) <= 4 + len(fine) / 50
        curve = np.where(near, fine, np.inf) if fine[near].min() < 0.8 else coarse
        best = int(curve.argmin())
        low, middle, high = np.pad(curve, 1, constant_values=np.inf)[best : best + 3]
        between = (low - high) / (2 * (low - 2 * middle + high) + 1e-30) if np.isfinite(low + high) else 0
        return Match(float(best + between) / 2, float(coarse.min()), float(fine[near].min()))
