"""How much of the noise to take out: all of it after a low dose, and little after a normal one.

The noise's size cannot tell the two apart, since a sharp kernel at full dose gives more than a smooth one at a quarter.
But kernels agree on coarse detail. So the noise in a blurred copy, scaled to slices of 1 mm, mostly shows the dose.
"""

import math

import numpy as np
import torch
from torch import Tensor

from sparsect.quality.image_noise import quiet_level
from sparsect.quality.metrics import SOFT_TISSUE_HU
from sparsect.restoration import STRONGEST, Verdict, Voxel

BLUR_MM = 1.0  # the Gaussian's standard deviation
THICKNESS_MM = (1.0, 3.0)  # beyond which a slice's stated thickness says little about its noise
CLINICAL_PIXEL_MM = (0.15, 1.5)  # the voxels of micro-CT and of resampled images say nothing about the dose
NEUTRAL_VOXEL_MM = (1.0, 1.0, 1.0)
NORMAL_DOSE_HU, LOW_DOSE_HU = 3.7, 4.7  # of coarse noise, between which the share rises to all
NOISE_PEAK = 4.0  # standard deviations; a larger change sharpens an edge, which a normal dose does not need
GENTLE_SHARE, GENTLE_HU = 0.5, 7.0  # the most that a slice of normal dose loses: of its noise, and RMS in soft tissue
STRONGEST_SHARE = 1.15  # the network leaves about a full dose's noise, so a little more still smooths
MEDIAN = 0.5


def _blurred(image: Tensor, pixel_mm: tuple[float, float]) -> Tensor:
    rows = torch.fft.fftfreq(image.shape[0], pixel_mm[0], device=image.device)
    columns = torch.fft.rfftfreq(image.shape[1], pixel_mm[1], device=image.device)
    response = torch.exp(-2 * (math.pi * BLUR_MM) ** 2 * (rows[:, None].square() + columns.square()))
    return torch.fft.irfft2(torch.fft.rfft2(image) * response, image.shape)


def coarse_noise(image: Tensor, noise: Tensor, voxel_mm: Voxel) -> float:
    """In HU. It about doubles when the dose falls to a quarter."""
    if not CLINICAL_PIXEL_MM[0] <= max(voxel_mm[1:]) <= CLINICAL_PIXEL_MM[1]:
        voxel_mm = NEUTRAL_VOXEL_MM
    level = quiet_level(_blurred(noise, voxel_mm[1:]), image)
    return float(level) * math.sqrt(np.clip(voxel_mm[0], *THICKNESS_MM))


def judge(image: Tensor, change: Tensor, voxel_mm: Voxel, strength: float) -> Verdict:
    """Strengths up to 1 scale the share that the dose calls for, and those above go on from it to `STRONGEST_SHARE`."""
    noise_hu = float(quiet_level(change, image, MEDIAN))
    normality = float(np.interp(coarse_noise(image, change, voxel_mm), (NORMAL_DOSE_HU, LOW_DOSE_HU), (1, 0)))
    limit_hu = NOISE_PEAK * noise_hu / normality if normality else math.inf
    soft = change[(image >= SOFT_TISSUE_HU[0]) & (image <= SOFT_TISSUE_HU[1])]
    change_hu = float((soft if len(soft) else change).clamp(-limit_hu, limit_hu).square().mean().sqrt())
    gentle = GENTLE_HU / max(change_hu, GENTLE_HU / GENTLE_SHARE)
    shares = 0, 1 - normality * (1 - gentle), STRONGEST_SHARE
    return Verdict(noise_hu, float(np.interp(strength, (0, 1, STRONGEST), shares)), limit_hu)
