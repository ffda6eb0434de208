"""Runs the Numba kernels: scratch memory, and the split over slices and threads."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..lanes import LANES
from ..threads import run_tasks
from . import numba_kernels
from .plan import Plan

TRACE_SLOTS, SMEAR_SLOTS = 4, 8  # slices that share one pass
THREAD_WORTHY = 1_000_000  # pixel-views, below which waking a thread costs more than it saves


class _Bundles(NamedTuple):
    """The rays that cross rows, or those that cross columns, laid out lane by lane."""

    table: NDArray[np.int64]  # first ray, rays, first line, end line, then the lowest ray's start and slope
    starts: NDArray[np.int32]
    slopes: NDArray[np.int32]


@lru_cache(maxsize=8)
def _bundles(plan: Plan) -> dict[bool, _Bundles]:
    steep, start, slope, _ = plan.rays
    table = numba_kernels.bundle_rays(steep, start, slope, *plan.geometry.shape, plan.pixel_reach)
    members = table[:, :1] + np.minimum(np.arange(LANES), table[:, 1:2] - 1)
    starts, slopes = start.ravel()[members], slope.ravel()[members]
    ends = starts[:, [0, -1]] + slopes[:, [0, -1]] * table[:, 2:3].astype(np.int64)
    lowest = np.where(ends[:, 0] <= ends[:, 1], members[:, 0], members[:, -1])
    table = np.column_stack([table, start.ravel()[lowest], slope.ravel()[lowest]])
    sides = {side: steep.ravel()[lowest] == side for side in (True, False)}
    return {side: _Bundles(table[kept], starts[kept].astype(np.int32), slopes[kept]) for side, kept in sides.items()}


def _padded_width(width: int, margin: int) -> int:
    """An odd number of cache lines, so that consecutive lines do not compete for one cache set."""
    return (math.ceil((width + 2 * margin) / 16) | 1) * 16


def _view_width(plan: Plan) -> int:
    return _padded_width(plan.geometry.bins, math.ceil(2 * plan.bin_reach) + 3 * LANES)


@lru_cache(maxsize=8)
def _padded_offsets(plan: Plan) -> NDArray[np.int32]:
    spare = _view_width(plan) - plan.geometry.bins
    return np.pad(plan.offsets, ((0, 0), (0, 0), (spare // 2, spare - spare // 2)), "edge")


def _beam(plan: Plan) -> tuple[np.float32 | None, bool | None]:
    return np.float32(plan.frame.source) if plan.frame.source else None, plan.arc or None


def _share(work: Callable[[slice, tuple[int, ...], int, int], None], slices: int, slots: int, plan: Plan) -> None:
    """Call `work(slices, slots, part, parts)` until all slices are done, `slots` of them at a time."""
    size = slices * plan.geometry.views * math.prod(plan.geometry.shape)
    threads = max(1, min(torch.get_num_threads(), size // THREAD_WORTHY))
    # Passes that cannot be dealt out evenly are cut into parts.
    dealt = slices - slices % (slots * threads)
    tasks = (
        (slice(first, first + slots), (0,) * (1 if first == slices - 1 else slots), part, parts)
        for first in range(0, slices, slots)
        for parts in [1 if first < dealt else threads]
        for part in range(parts)
    )
    run_tasks(work, tasks, threads)


def trace(images: Tensor, plan: Plan) -> Tensor:
    """(slices, rows, columns) to (slices, views, bins)."""
    values: NDArray[Any] = images.contiguous().numpy()
    sinograms = np.zeros((len(values), plan.geometry.views * plan.geometry.bins), values.dtype)
    sides, length_mm = _bundles(plan), plan.rays.length_mm.ravel()
    footprint = (
        (plan.directions, None, None, None) if plan.joseph else (plan.directions, plan.pixel_reach, *_beam(plan))
    )
    margin = 4 * LANES + 2 * plan.pixel_reach + 4

    def work(chosen: slice, slots: tuple[int, ...], part: int, parts: int) -> None:
        # The parts cut one list of both sides' bundles, so that few of them need both copies of the image.
        total = sum(len(side.table) for side in sides.values())
        begin, end = total * part // parts, total * (part + 1) // parts
        for steep, side in sides.items():
            mine = [table[max(begin, 0) : max(end, 0)] for table in side]
            begin, end = begin - len(side.table), end - len(side.table)
            if len(mine[0]):
                width = _padded_width(plan.geometry.shape[steep], margin)
                band = np.zeros((numba_kernels.BAND, len(slots), width), values.dtype)
                totals = np.zeros((len(mine[0]), len(slots), LANES), values.dtype)
                numba_kernels.trace(
                    values[chosen],
                    sinograms[chosen],
                    slots,
                    plan.frame,
                    steep,
                    *mine,
                    length_mm,
                    band,
                    totals,
                    *footprint,
                )

    _share(work, len(values), TRACE_SLOTS, plan)
    return torch.from_numpy(sinograms).unflatten(1, (plan.geometry.views, -1))


def smear(sinograms: Tensor, plan: Plan) -> Tensor:
    """(slices, views, bins) to (slices, rows, columns)."""
    values: NDArray[Any] = sinograms.contiguous().numpy()
    geometry = plan.geometry
    images = np.empty((len(values), *geometry.shape), values.dtype)
    length_mm, offsets = (plan.rays.length_mm, _padded_offsets(plan)) if plan.joseph else (None, None)
    detector = geometry.bins, plan.bin_reach, plan.directions, offsets, *_beam(plan)

    def work(chosen: slice, slots: tuple[int, ...], part: int, parts: int) -> None:
        padded = np.zeros((geometry.views, len(slots), _view_width(plan)), values.dtype)
        numba_kernels.pad_views(values[chosen], padded, length_mm)
        totals = np.empty(numba_kernels.TILE**2 * len(slots), values.dtype)
        per_view = np.empty(geometry.views, np.float32), *np.empty((2, geometry.views), np.int64)
        numba_kernels.smear(padded, images[chosen], slots, plan.frame, part, parts, totals, *per_view, *detector)

    # An empty slot costs as much as a full one.
    _share(work, len(values), SMEAR_SLOTS if len(values) > SMEAR_SLOTS // 2 else SMEAR_SLOTS // 2, plan)
    return torch.from_numpy(images)
