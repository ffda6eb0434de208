"""What an estimate leaves unexplained of each ray, and how far that ray can be believed."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..solvers.sums import TINY, problem_mean

# Blur is half a variance, in bins². The measurements of an object finer than the grid are sharper than the projection
# of its pixels' means, by about 0.07.
SHARPEST = -0.09
ALIASING = 1.5  # what such an object leaves unexplained of a view's second difference, per unit of negative blur
STARVED = 1000  # times its variance, for a ray without photons that the estimate darkens enough
OUTLIER = 30  # times the variance of a ray and of those beside it


class Residual(NamedTuple):
    """The last two are one number per problem."""

    rays: Tensor
    variance: Tensor
    blur: Tensor  # of the measurements, against the estimate's projection
    excess: Tensor  # the rays' mean square, in their variances


def _bend(views: Tensor, axis: int) -> Tensor:
    bend = torch.zeros_like(views)
    if views.shape[axis] > 2:
        bend.narrow(axis, 1, views.shape[axis] - 2).copy_(views.diff(n=2, dim=axis))
    return bend


def _beside(rays: Tensor) -> Tensor:
    """The mean of the two bins to each side."""
    padded = pad(rays, (2, 2))
    pairs = padded[..., 1:] + padded[..., :-1]
    return (pairs[..., 3:] + pairs[..., :-3]).div_(4)


def residual(sinogram: Tensor, predicted: Tensor, variance: Tensor, starved: Tensor) -> Residual:
    """Of (problems, [detector rows,] views, bins). What is only sharper in the measurements is taken out.

    Otherwise an image of the pixels' means would be pushed to overshoot at every edge.
    """
    rays = sinogram - predicted
    variance = variance.where(~starved | (rays > 0), variance * STARVED)
    for axis in (-3, -1) if sinogram.ndim == 4 else (-1,):
        bend = _bend(predicted.detach(), axis)
        weighted = bend / variance
        blur = problem_mean(weighted * rays) / (problem_mean(weighted * bend) + TINY)
        taken = blur.clamp(SHARPEST, 0)
        rays = rays - taken * bend
    squares, edges = rays.detach().square(), bend.square()
    aliasing = edges.lerp_(_beside(edges), 0.7).mul_((ALIASING * taken.detach()).square())
    variance = aliasing.add_(variance)
    variance += (squares - OUTLIER * _beside(squares).add_(variance)).clamp_(min=0).mul_(OUTLIER)
    return Residual(rays, variance, blur.detach(), problem_mean(squares.div_(variance)))
