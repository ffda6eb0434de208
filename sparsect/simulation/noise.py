"""Photon noise: adding it, and telling how much a scan has."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ..checks import positive
from ..errors import InputError
from ..geometry import Geometry

STARVED_COUNT = 0.5  # stands in for zero photons, whose logarithm is infinite
MAX_PHOTONS = 1e15
MODEL_ERROR = 3e-4  # between two discretisations, relative to the sinogram's RMS
LEVELS = 8

Values = TypeVar("Values", Tensor, np.ndarray)


def add_poisson_noise(sinogram: Values, photons: float, seed: int | tuple[int, ...] = 0) -> Values:
    """Line integrals as measured with `photons` per ray before the object. A NumPy array gives a NumPy array."""
    if not 1 <= positive("photons", photons) <= MAX_PHOTONS:
        raise InputError(f"photons must be from 1 to {MAX_PHOTONS:g} per ray, not {photons:g}.")
    exact = sinogram.detach().cpu().double() if isinstance(sinogram, Tensor) else sinogram
    counts = np.random.default_rng(seed).poisson(photons * np.exp(-np.asarray(exact, np.float64)))
    noisy = np.log(photons / np.maximum(counts, STARVED_COUNT))
    # The input's type is kept unless it is an integer, which would round the noise away.
    if isinstance(sinogram, Tensor):
        return torch.as_tensor(noisy).to(sinogram.device, torch.result_type(sinogram, 1.0))
    return noisy.astype(np.result_type(np.asarray(sinogram), 1.0))


def slice_mean(values: Tensor) -> Tensor:
    """The mean over the last two axes, summed in float64 so that the batch around a slice does not show."""
    return values.mean((-2, -1), keepdim=True, dtype=torch.float64).to(values.dtype)


def ray_variance(sinogram: Tensor, geometry: Geometry, photons: float | None = None) -> Tensor:
    """How far each ray of (slices, views, bins) may be from the projection of the true image, as a variance."""
    # A ray's own noise must not set its weight, or rays that came out low would count for more.
    level = torch.nn.functional.avg_pool1d(sinogram, 5, 1, 2, count_include_pad=False)
    if photons:
        noise = 1 / (photons * torch.exp(-level)).clamp(min=STARVED_COUNT)
    else:
        estimates = [
            _estimate(*pair, geometry) for pair in zip(sinogram.cpu().numpy(), level.cpu().numpy(), strict=True)
        ]
        noise = torch.from_numpy(np.stack(estimates)).to(sinogram)
    return noise + MODEL_ERROR**2 * slice_mean(sinogram.square()) + 1e-20


def _estimate(views: np.ndarray, level: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Noise variance as a rising function of the line integral, from the finest detail along the detector."""
    if views[:, 4:].size < 8 * LEVELS:
        return np.zeros_like(views)
    detail = np.abs(np.diff(views, 4)).ravel() / 70**0.5
    inner = level[:, 2:-2].ravel()
    groups = np.array_split(np.argsort(inner), LEVELS)
    # 0.6745 is the median of |x| for a unit normal; medians ignore the object's edges.
    variances = np.array([np.median(detail[group]) / 0.6745 for group in groups]) ** 2
    variances = np.minimum.accumulate(variances[::-1])[::-1]
    noise = np.interp(level, [inner[group[len(group) // 2]] for group in groups], variances)
    if geometry.conserves_mass and len(views) >= 8:
        # All parallel views have the same sum but for noise, which tells fine texture from noise.
        noise *= min(1, 4 * views.sum(1, dtype=np.float64).var(ddof=1) / (noise.sum(1).mean() + 1e-30))
    return noise
