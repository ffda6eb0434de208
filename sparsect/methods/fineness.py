"""Whether an object is finer than its pixels, so that a fitted image overshoots at edges, or the detector blurs it."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from ..quality.noise import FOURTH_DIFFERENCE_GAIN, SECOND_DIFFERENCE_GAIN
from ..solvers.sums import TINY, problem_mean

BLUR = 0.06  # half a variance, in pixels²: by this much a grid's projection blurs the pixels' means of such an object
MATTER, CELL = 0.5, 3
# Its signs. Each counts not at all below its first value, and fully from its second.
SHARPNESS = (1.85, 2.05)  # the RMS of the views' fourth differences over that of their second, both without noise
# Pixels across. A CT image with a sharp kernel looks the same, and in a scan this fine the detector's blur prevails.
WIDTH = (384, 288)
CLARITY = (0.3, 1.5)  # the energy of those fourth differences over that of their noise
# The lower quartile of the steps between cells of matter. A flat phantom is as sharp whether it is finer or not.
TEXTURE = (0.006, 0.012)

# A detector's blur, and its signs: the same ratio, and the energy of the second differences over that of their noise.
DETECTOR_BLUR, SOFTNESS, SOFT_CLARITY = 0.05, (1.85, 1.55), (0.5, 2)


def _share(sign: Tensor, ends: tuple[float, float]) -> Tensor:
    return ((sign.nan_to_num() - ends[0]) / (ends[1] - ends[0])).clamp(0, 1)


def _differences(sinogram: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The energies of the views' second and fourth differences without their noise, and that of the noise."""
    weights = 1 / (variance + problem_mean(variance))
    noise = problem_mean(variance * weights)
    second = problem_mean(sinogram.diff(n=2).square_() * weights[..., 1:-1]) - SECOND_DIFFERENCE_GAIN * noise
    fourth = problem_mean(sinogram.diff(n=4).square_() * weights[..., 2:-2]) - FOURTH_DIFFERENCE_GAIN * noise
    return second, fourth, noise


def _blurred(images: Tensor, blur: Tensor) -> Tensor:
    padded = pad(images, (1, 1, 1, 1), "replicate")
    return images + blur * (padded[:, 1:-1].diff(n=2, dim=2) + padded[..., 1:-1].diff(n=2, dim=1))


def sharpness(sinogram: Tensor, variance: Tensor, width: int) -> Tensor:
    """From 0 to 1 for each of (slices, views, bins): how surely it holds detail too fine for an image this wide."""
    second, fourth, noise = _differences(sinogram, variance)
    clarity = fourth / (FOURTH_DIFFERENCE_GAIN * noise)
    coarse = _share(noise.new_tensor(width), WIDTH)
    return _share((fourth / (second + TINY)).sqrt(), SHARPNESS) * _share(clarity, CLARITY) * coarse


def _texture(image: Tensor) -> Tensor:
    cells = avg_pool2d(image[None], CELL, ceil_mode=True)[0]
    steps = torch.hypot(cells.diff(dim=0)[:, :-1], cells.diff(dim=1)[:-1])[cells[:-1, :-1] > MATTER]
    return steps.kthvalue(len(steps) // 4 + 1).values if len(steps) else image.new_zeros(())


def as_pixel_means(images: Tensor, sinogram: Tensor, variance: Tensor) -> Tensor:
    """(slices, rows, columns) in units of the main material, blurred by as much as fitting these rays sharpens them."""
    sharp = sharpness(sinogram, variance, max(images.shape[1:]))
    if not sharp.any():
        return images
    blur = BLUR * sharp * _share(torch.stack([_texture(image) for image in images]), TEXTURE)[:, None, None]
    return _blurred(images, blur)


def without_detector_blur(images: Tensor, sinogram: Tensor, variance: Tensor) -> Tensor:
    """Small images of pixel means, sharpened a little where their views are too soft to be any object's own."""
    second, fourth, noise = _differences(sinogram, variance)
    soft = _share((fourth.clamp(min=0) / (second + TINY)).sqrt(), SOFTNESS)
    return _blurred(images, -DETECTOR_BLUR * soft * _share(second / (SECOND_DIFFERENCE_GAIN * noise), SOFT_CLARITY))
