"""Choosing, merging and interpolating views."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ..errors import InputError
from .beams import Geometry, ParallelBeam


def spread_views(angles_deg: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """The indices of `count` evenly spread views: every k-th by angle, where that gives `count`."""
    total = len(angles_deg)
    if not 1 <= count <= total:
        raise InputError(f"Cannot keep {count} views of a scan that has {total}.")
    # Of the steps that give `count`, the one whose last gap is most like the others.
    steps = [step for step in (math.ceil(total / count), total // count) if math.ceil(total / step) == count]
    ranks = np.arange(count) * steps[-1] if steps else np.arange(count) * total // count
    return np.argsort(angles_deg, kind="stable")[ranks]


def mirrors_at_half_turn(geometry: Geometry) -> bool:
    """Whether the view at θ + 180° is the view at θ with its bins reversed."""
    return isinstance(geometry, ParallelBeam) and abs(2 * geometry.centre_bin - geometry.bins + 1) < 1e-3


def merge_repeats(sinogram: Tensor, variance: Tensor, geometry: Geometry) -> tuple[Tensor, Tensor, Geometry]:
    """Average the views that measure the same rays, and sort them by angle."""
    period = 180 if mirrors_at_half_turn(geometry) else 360
    angles = np.round(geometry.angles_deg % 360, 6) % 360
    distinct, which, repeats = np.unique(np.round(angles % period, 6), return_inverse=True, return_counts=True)
    mirrored, group, count = (torch.as_tensor(a, device=sinogram.device) for a in (angles >= period, which, repeats))

    def mean(views: Tensor) -> Tensor:
        views = torch.where(mirrored[:, None], views.flip(-1), views)
        return (
            views.new_zeros(*views.shape[:-2], len(count), geometry.bins).index_add(-2, group, views) / count[:, None]
        )

    return mean(sinogram), mean(variance) / count[:, None], geometry.with_angles(distinct)


def interpolate_views(sinogram: Tensor, geometry: Geometry, angles_deg: ArrayLike) -> Tensor:
    """The views at `angles_deg`, linear in angle. Past 180° a parallel scan goes on with its detector flipped."""
    known = geometry.angles_deg
    if mirrors_at_half_turn(geometry):
        sinogram, known = torch.cat([sinogram, sinogram.flip(-1)], -2), np.concatenate([known, known + 180])
    known, first = np.unique(np.round(known % 360, 6) % 360, return_index=True)
    ring = np.concatenate([known[-1:] - 360, known, known[:1] + 360])
    place = np.interp(np.asarray(angles_deg) % 360, ring, np.arange(-1, len(known) + 1))
    before = np.floor(place).astype(int)
    share = torch.as_tensor(place - before, dtype=sinogram.dtype, device=sinogram.device)[:, None]
    return torch.lerp(
        sinogram[..., first[before % len(known)], :], sinogram[..., first[(before + 1) % len(known)], :], share
    )
