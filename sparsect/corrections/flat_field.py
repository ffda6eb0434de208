"""From counts to line integrals. A ray that measured nothing becomes NaN."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from ..errors import InputError
from ..stack import LazyStack, Slices, Stack, Views, read_part, spread_numbers
from .ray_kernels import WIDEST_ZINGER

DEAD_SHARE = 0.02  # of the usual flat field, below which a bin measures nothing
LIT_PERCENTILE = 90  # of a flat field, which is in the beam however narrow the collimator leaves it
WHITE_PERCENTILE = 99  # of smoothed counts
FAULTY_FLAT = 0.2  # how far one frame of a flat field may be from the median of all
LEAST_TRANSMISSION = 1e-5
UNLIT, UNLIT_SHARE = 0.005, 0.95  # a row in which so many rays get so little through is behind a collimator
SAMPLED_ROWS = 9


def mean_field(frames: Slices) -> Slices:
    """The mean of (frames, bins) less their dark field, without zingers and frames that got no beam."""
    levels = np.nanmean(frames, 1)
    lit = frames[levels >= min(levels.max() / 2, levels.max())]
    # The lower median, since a fault in a lit frame is nearly always too bright.
    usual = np.sort(lit, 0)[(len(lit) - 1) // 2]
    return np.mean(lit, 0, where=~(np.abs(lit - usual) > FAULTY_FLAT * np.abs(usual)))


def _short_runs(marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Those of the marked rays that are not within a longer run along the detector."""
    bins, long = marked.shape[1] - WIDEST_ZINGER, np.zeros_like(marked)
    starts = np.logical_and.reduce([marked[:, shift : shift + max(bins, 0)] for shift in range(WIDEST_ZINGER + 1)])
    for shift in range(WIDEST_ZINGER + 1):
        long[:, shift : shift + max(bins, 0)] |= starts
    return marked & ~long


def line_integrals(counts: Slices, beam: Slices, dark: Slices | float = 0.0, lit_level: float = 0.0) -> Slices:
    """-ln((counts - dark) / beam) of (views, bins). A bin is dead if its `beam` is far below the usual or `lit_level`.

    Counts at or below the dark field are unmeasured too, unless many lie side by side, as behind something opaque.
    """
    alive = beam > DEAD_SHARE * max(lit_level, float(np.nanmedian(beam)), 0)
    values = np.subtract(counts, dark, dtype=np.float32)
    values *= 1 / np.where(alive, beam, np.nan).astype(np.float32)
    if (values[:: math.ceil(len(values) / 32)] > UNLIT).mean() < 1 - UNLIT_SHARE:
        return np.full_like(values, np.nan)
    if (starved := np.flatnonzero((values <= 0).any(1))).size:
        views = values[starved]
        values[starved] = np.where(_short_runs(views <= 0), np.nan, views)
    # A starved ray stands for half a count, if the values are counts at all.
    np.maximum(values, np.where(beam > 100, 0.5 / beam.clip(min=1), LEAST_TRANSMISSION).astype(np.float32), out=values)
    return np.negative(np.log(values, out=values), out=values)


def normalised(
    counts: Stack, flats: Stack | None = None, darks: Stack | None = None, white_level: float | None = None
) -> LazyStack:
    """The `line_integrals` of (rows, views, bins), from (rows, frames, bins) fields.

    Without flats, air has the `white_level`, or else the counts of the brightest patches.
    """

    def dark(row: int) -> Slices:
        return np.zeros(counts.shape[2], np.float32) if darks is None else np.median(darks[row : row + 1][0], 0)

    def beam(row: int) -> Slices:
        if flats is None:
            return np.full(counts.shape[2], level, np.float32)
        return mean_field(flats[row : row + 1][0] - dark(row))

    rows, views = spread_numbers(len(counts), SAMPLED_ROWS), spread_numbers(counts.shape[1], 48)
    if flats is not None:
        level = max(float(np.nanpercentile(beam(row), LIT_PERCENTILE)) for row in rows)
    else:
        some = (np.nan_to_num(read_part(counts, row, row + 1, views)[0] - dark(row)) for row in rows)
        level = white_level or max(float(np.percentile(uniform_filter(one, 3), WHITE_PERCENTILE)) for one in some)
    if not level > 0:
        raise InputError("The flat field is no brighter than the dark field; they may be swapped.")

    def read(start: int, stop: int, views: Views) -> Slices:
        part = np.array(read_part(counts, start, stop, views), copy=None if isinstance(counts, LazyStack) else True)
        for row, values in enumerate(part, start):
            values[:] = line_integrals(values, beam(row), dark(row), level)
        return part

    return LazyStack.by_views(counts.shape, read)
