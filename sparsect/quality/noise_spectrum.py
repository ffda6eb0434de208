"""The noise power spectrum, after AAPM TG-233, with a Hann taper on each region."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.signal.windows import hann

from .regions import Array, Place, Spacing, patches, pixel_sides, repeated_scans


class NoiseSpectrum(NamedTuple):
    frequency: Array  # per mm, up to Nyquist's
    nps: Array  # HU² mm², averaged over directions
    nps_2d: Array  # with zero frequency in the middle
    noise_hu: float  # the root of its integral, which is a pixel's standard deviation
    peak_frequency: float
    mean_frequency: float


def noise_power_spectrum(
    images: ArrayLike, spacing_mm: Spacing, centres: Sequence[Place] = ((0, 0),), side_mm: float = 50.0
) -> NoiseSpectrum:
    """From repeated (scans, rows, columns) of one object, in square regions at these `centres`.

    The scans' mean is taken out, and with it the object and any streak that repeats.
    """
    regions = patches(repeated_scans(images), spacing_mm, centres, side_mm / 2).astype(np.float64)
    (height, width), (scans, rows, columns) = pixel_sides(spacing_mm), regions.shape[1:]
    # A region's sharp edges would leak power into the low frequencies, where FBP has little.
    taper = np.outer(hann(rows + 2)[1:-1], hann(columns + 2)[1:-1])
    power = np.abs(np.fft.fft2((regions - regions.mean(1, keepdims=True)) * taper)) ** 2
    nps_2d = power.mean((0, 1)) * (scans / (scans - 1)) * (height * width) / np.square(taper).sum()

    radial = np.hypot(np.fft.fftfreq(rows, height)[:, None], np.fft.fftfreq(columns, width)).ravel()
    step = 1 / min(rows * height, columns * width)
    rings, kept = np.rint(radial / step).astype(int), int(0.5 / max(height, width) / step) + 1
    frequency, nps = (np.bincount(rings, each)[:kept] / np.bincount(rings)[:kept] for each in (radial, nps_2d.ravel()))

    noise = math.sqrt(nps_2d.mean() / (height * width))
    mean = float(frequency @ nps / nps.sum()) if noise else math.nan
    return NoiseSpectrum(frequency, nps, np.fft.fftshift(nps_2d), noise, float(frequency[nps.argmax()]), mean)
