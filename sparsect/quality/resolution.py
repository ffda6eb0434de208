"""The task MTF, which AAPM TG-233 calls the task transfer function, from the edge of a rod."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import make_interp_spline
from scipy.signal.windows import tukey

from ..errors import InputError
from .intervals import bootstrap_weights, student_interval
from .regions import Array, Place, Spacing, distance_mm, pixel_sides, repeated_scans

BINS_PER_PIXEL = 10
REACH = 0.6  # of the rod's radius, to each side of its edge
TAPER = 0.5  # the share of the line spread function that fades out, since its tails are mostly noise
FREQUENCIES = np.linspace(0, 1, 101)  # per pixel: a round edge is sampled finely enough to go beyond Nyquist's
LEAST_CNR = 15  # of all scans together, below which TG-233 does not trust the curve


class TaskMtf(NamedTuple):
    frequency: Array  # per mm
    mtf: Array
    mtf50: float  # per mm; infinite if the curve never falls that far
    mtf50_interval: tuple[float, float]
    mtf10: float
    contrast_hu: float  # as it is in the images
    total_cnr: float  # contrast over noise in the mean of all rods and scans


def falls_to(level: float, frequency: Array, mtf: Array) -> float:
    """The first frequency at which `mtf` does."""
    after = int(np.argmax(mtf <= level))
    return float(np.interp(level, mtf[[after, after - 1]], frequency[[after, after - 1]])) if after else math.inf


def _edge_spread(values: Array, offset_mm: Array, grid_mm: Array) -> Array:
    """(scans, grid) from (scans, pixels) at these distances from the edge."""
    bins = np.rint((offset_mm - grid_mm[0]) / (grid_mm[1] - grid_mm[0])).astype(int)
    counts = np.bincount(bins)
    # A bin stands at the mean distance of its pixels, and some bins have none.
    distances, *means = (np.bincount(bins, row)[counts > 0] / counts[counts > 0] for row in (offset_mm, *values))
    return make_interp_spline(distances, means, k=1, axis=1)(grid_mm.clip(distances[0], distances[-1]))


def task_mtf(images: ArrayLike, spacing_mm: Spacing, centres: Sequence[Place], radius_mm: float) -> TaskMtf:
    """From repeated (scans, rows, columns) of like rods at these `centres`. The interval is over the scans."""
    stack, pixel_mm, reach_mm = repeated_scans(images), min(pixel_sides(spacing_mm)), REACH * radius_mm
    offsets = np.stack([distance_mm(stack.shape, spacing_mm, centre) for centre in centres]) - radius_mm
    rod, row, column = np.nonzero(np.abs(offsets) <= reach_mm)
    offset_mm, values = offsets[rod, row, column], stack[:, row, column].astype(np.float64)
    inside, outside = offset_mm < -reach_mm / 2, offset_mm > reach_mm / 2
    if not (inside.any() and outside.any()):
        raise InputError(f"No rod of radius {radius_mm:g} mm lies in the image at these centres.")

    grid_mm, step_mm = np.linspace(-reach_mm, reach_mm, round(2 * reach_mm * BINS_PER_PIXEL / pixel_mm), retstep=True)
    line_spread = np.diff(_edge_spread(values, offset_mm, grid_mm)) * tukey(len(grid_mm) - 1, TAPER)
    frequency = FREQUENCIES / pixel_mm
    # Binning and differencing each blur by one step.
    transform = np.exp(-2j * math.pi * np.outer(grid_mm[1:], frequency)) / np.sinc(frequency * step_mm) ** 2
    spectra = np.abs(bootstrap_weights(len(stack)) @ (line_spread @ transform))
    with np.errstate(invalid="ignore"):  # an image without the rod has no MTF
        mtf, *resampled = spectra / spectra[:, :1]

    contrast = values[:, inside].mean() - values[:, outside].mean()
    noise = math.sqrt(values[:, outside].var(0, ddof=1).mean() / (len(stack) * len(centres)))
    mtf50, mtf10 = (falls_to(level, frequency, mtf) for level in (0.5, 0.1))
    interval = student_interval(mtf50, np.array([falls_to(0.5, frequency, curve) for curve in resampled]), len(stack))
    cnr = abs(contrast) / noise if noise else math.inf if contrast else 0.0
    return TaskMtf(frequency, mtf, mtf50, interval, mtf10, contrast, cnr)
