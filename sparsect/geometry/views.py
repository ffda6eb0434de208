"""Choosing, merging and interpolating views."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ..errors import InputError
from .angles import distinct_angles, fold_angles
from .beams import Geometry

GUESS_WEIGHT = 1e-6  # of an unmeasured ray, which counts only where no view measured it


def spread_views(angles_deg: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """The indices of `count` evenly spread views: every k-th by angle, where that gives `count`."""
    total = len(angles_deg)
    if not 1 <= count <= total:
        raise InputError(f"Cannot keep {count} views of a scan that has {total}.")
    # Of the steps that give `count`, the one whose last gap is most like the others.
    steps = [step for step in (math.ceil(total / count), total // count) if math.ceil(total / step) == count]
    ranks = np.arange(count) * steps[-1] if steps else np.arange(count) * total // count
    return np.argsort(angles_deg, kind="stable")[ranks]


def merge_repeats(
    sinogram: Tensor, variance: Tensor, geometry: Geometry, measured: Tensor | None = None
) -> tuple[Tensor, Tensor, Geometry, Tensor | None]:
    """Average the views that measure the same rays, and sort them by angle. Rays that were `measured` come first."""
    period = 180 if geometry.mirrors_at_half_turn else 360
    distinct = distinct_angles(geometry.angles_deg, period)
    half_turn_on = fold_angles(geometry.angles_deg) - fold_angles(geometry.angles_deg, period) > 90
    mirrored, group, count = (
        torch.as_tensor(array, device=sinogram.device) for array in (half_turn_on, distinct.of_view, distinct.repeats)
    )

    def mean(views: Tensor) -> Tensor:
        views = torch.where(mirrored[:, None], views.flip(-1), views)
        return (
            views.new_zeros(*views.shape[:-2], len(count), geometry.bins).index_add(-2, group, views) / count[:, None]
        )

    merged = geometry.with_angles(distinct.angles_deg)
    if measured is None:
        return mean(sinogram), mean(variance) / count[:, None], merged, None
    weights = measured + GUESS_WEIGHT
    share = mean(weights)
    variance = mean(variance * weights.square()) / (count[:, None] * share.square())
    return mean(sinogram * weights) / share, variance, merged, mean(measured.to(sinogram)) > 0


def interpolate_views(sinogram: Tensor, geometry: Geometry, angles_deg: ArrayLike) -> Tensor:
    """The views at `angles_deg`, linear in angle. Past 180° a parallel scan goes on with its detector flipped."""
    known = geometry.angles_deg
    if geometry.mirrors_at_half_turn:
        sinogram, known = torch.cat([sinogram, sinogram.flip(-1)], -2), np.concatenate([known, known + 180])
    distinct = distinct_angles(known)
    count = len(distinct.first)
    place = np.interp(fold_angles(angles_deg), distinct.ring(), np.arange(-1, count + 1))
    before = np.floor(place).astype(int)
    share = torch.as_tensor(place - before, dtype=sinogram.dtype, device=sinogram.device)[:, None]
    earlier, later = (sinogram[..., distinct.first[rank % count], :] for rank in (before, before + 1))
    return torch.lerp(earlier, later, share)


def catmull_rom(away: Any) -> Any:
    """The weight of a sample that is up to two steps `away`, in an array or a tensor."""
    near, far = (1.5 * away - 2.5) * away**2 + 1, ((2.5 - 0.5 * away) * away - 4) * away + 2
    return near * (away < 1) + far * (away >= 1)
