"""What a real tube and detector do to line integrals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from .noise import STARVED_COUNT

Rays = NDArray[np.float64]
SCATTER_WIDTH = 0.2  # of the detector


def hardened(sinogram: Rays, loss: float) -> Rays:
    """As a spectrum measures it: the thickest ray comes out too low by the share `loss`."""
    return sinogram * (1 - loss * sinogram / max(sinogram.max(), np.finfo(float).tiny))


def scattered(sinogram: Rays, ratio: float) -> Rays:
    """With a smooth haze, which on the darkest ray is up to `ratio` times the direct beam."""
    direct = np.exp(-sinogram)
    haze = gaussian_filter1d(direct * sinogram.clip(0), SCATTER_WIDTH * sinogram.shape[-1], truncate=2)
    return -np.log(direct + haze * (ratio * direct.min() / max(haze.max(), np.finfo(float).tiny)))


@dataclass(frozen=True)
class Detector:
    """Widths are in bins. Without `photons` there is no noise."""

    photons: float | None = None
    blur: float = 0.0  # before the photons are counted, as by the focal spot
    glare: float = 0.0  # afterwards, as in a scintillator, so that it smooths the noise too
    gain_error: float = 0.0  # of each bin, which makes rings
    flicker: float = 0.0  # of each view
    wobble: float = 0.0  # of the axis, partly alike in all views
    electronic_noise: float = 0.0  # in photons
    outliers: float = 0.0  # the share of the rays that are dead, saturated or off by anything between

    def __call__(self, sinogram: Rays, random: np.random.Generator) -> Rays:
        """The (rows, views, bins) line integrals as it reports them."""
        rows, views, bins = sinogram.shape
        if self.wobble:
            shifts = self.wobble * (random.normal() + random.normal(0, random.random(), (views, 1)))
            sinogram = sinogram + shifts * np.gradient(sinogram, axis=-1)
        light = np.exp(-sinogram)
        light = gaussian_filter1d(light, self.blur, mode="nearest") if self.blur else light
        light *= random.normal(1, self.gain_error, (rows, 1, bins)) * random.normal(1, self.flicker, (views, 1))
        if self.photons:
            light = random.poisson(self.photons * light) / self.photons
        light = gaussian_filter1d(light, self.glare, mode="nearest") if self.glare else light
        if self.photons and self.electronic_noise:
            light += random.normal(0, self.electronic_noise / self.photons, light.shape)
        hit = random.integers(light.size, size=random.poisson(self.outliers * light.size))
        light.flat[hit] *= np.exp(random.normal(0, 1, hit.size) * 10 ** random.uniform(-1.5, 0.7, hit.size))
        return -np.log(light.clip(STARVED_COUNT / self.photons if self.photons else np.finfo(float).tiny))
