"""An image that fits the measurements of an object finer than its pixels overshoots at every edge. This undoes that."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..solvers.sums import TINY, problem_mean

BLUR = 0.06  # half a variance, in pixels²: by this much a grid's projection blurs the pixels' means of such an object
MATTER = 0.5
# Two signs of such an object. Each counts not at all below its first value, and fully from its second.
SHARPNESS = (2.1, 2.3)  # the RMS of the views' fourth differences over that of their second
# The lower quartile of the slopes in matter. A flat phantom is as sharp, but total variation leaves it no overshoot.
TEXTURE = (0.003, 0.006)


def _texture(image: Tensor) -> Tensor:
    slopes = torch.hypot(image.diff(dim=0)[:, :-1], image.diff(dim=1)[:-1])[image[:-1, :-1] > MATTER]
    return slopes.kthvalue(len(slopes) // 4 + 1).values if len(slopes) else image.new_zeros(())


def _share(sign: Tensor, ends: tuple[float, float]) -> Tensor:
    return ((sign - ends[0]) / (ends[1] - ends[0])).clamp(0, 1)


def without_overshoot(images: Tensor, views: Tensor) -> Tensor:
    """(slices, rows, columns) in units of the main material, whose projections are `views`."""
    sharpness = (problem_mean(views.diff(n=4).square()) / (problem_mean(views.diff(n=2).square()) + TINY)).sqrt()
    texture = torch.stack([_texture(image) for image in images])[:, None, None]
    padded = pad(images, (1, 1, 1, 1), "replicate")
    laplacian = padded[:, 1:-1].diff(n=2, dim=2) + padded[..., 1:-1].diff(n=2, dim=1)
    return images + laplacian * (BLUR * _share(texture, TEXTURE) * _share(sharpness.nan_to_num_(), SHARPNESS))
