"""FBP's filters along the detector."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Windows on the ramp, as functions of the frequency in cycles per bin.
WINDOWS: dict[str, Callable[[Any], Any]] = {
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda frequency: np.cos(math.pi * frequency),
    "hamming": lambda frequency: 0.54 + 0.46 * np.cos(2 * math.pi * frequency),
    "hann": lambda frequency: 0.5 + 0.5 * np.cos(2 * math.pi * frequency),
}
ROLL_OFF = 0.3  # cycles per bin, over which an oversampled ramp ends; a sudden end would ring
TYPICAL_FREQUENCY = 0.04  # of an interpolation error, in cycles per bin; the ramp is about one there


def ramp_response(bins: int, window: str = "ramp", arc_step: float = 0.0, oversampling: int = 1) -> NDArray[np.float64]:
    """The windowed ramp for unit bins, on a grid long enough that filtering does not wrap around.

    It is the transform of the sampled kernel: sampling |f| itself would shift all grey values.
    `arc_step` is the angle between the bins of an arc detector, in radians. With `oversampling` bins
    interpolated for each measured one, the response fades out around the detector's own highest frequency.
    """
    length = min(size for base in (2, 3) for n in range(1, 17) if (size := base << n) >= 2 * bins)
    lag = np.minimum(np.arange(length), length - np.arange(length))
    kernel = np.where(lag % 2, -1 / (math.pi * np.maximum(lag, 1)) ** 2, 0)
    kernel[0] = 0.25
    kernel /= np.sinc(np.minimum(lag, bins - 1) * arc_step / math.pi) ** 2
    frequency = np.arange(length // 2 + 1) * oversampling / length
    response = np.fft.rfft(kernel).real * WINDOWS[window](np.minimum(frequency, 0.5))
    if oversampling > 1:
        response *= np.cos(np.clip((frequency - 0.5) / ROLL_OFF + 0.5, 0, 1) * math.pi / 2) ** 2
    return response


def filter_views(sinogram: Tensor, response: Tensor) -> Tensor:
    """Filter each view with a real frequency `response`, such as `ramp_response` gives. It is its own adjoint."""
    length = 2 * (response.shape[-1] - 1)
    return torch.fft.irfft(torch.fft.rfft(sinogram, length) * response, length)[..., : sinogram.shape[-1]]


def as_fbp_sees_it(error: Tensor) -> Tensor:
    """A sinogram's error with its power weighted by the ramp, which is how much of it reaches the image."""
    mirrored = torch.cat([error, error.flip(-1)], -1).float()  # a patch's edge is not detail
    frequency = torch.fft.rfftfreq(mirrored.shape[-1], device=error.device)
    return filter_views(mirrored, (frequency / TYPICAL_FREQUENCY + 0.1).sqrt())
