"""Photon noise."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ..checks import positive
from ..errors import InputError

STARVED_COUNT = 0.5  # stands in for zero photons, whose logarithm is infinite
MAX_PHOTONS = 1e15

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
