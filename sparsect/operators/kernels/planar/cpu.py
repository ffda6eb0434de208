"""Runs the Numba kernels: scratch memory, and the split over slices and threads."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..lanes import LANES
from ..memory import aligned_zeros
from ..threads import run_tasks
from . import numba_kernels
from .tables import RayTables

PROJECT_SLOTS, BACKPROJECT_SLOTS = 4, 8  # slices that share one pass
THREAD_WORTHY = 1_000_000  # pixel-views, below which waking a thread costs more than it saves


class _Packets(NamedTuple):
    """The rays that cross rows, or those that cross columns, laid out lane by lane."""

    table: NDArray[np.int64]  # first ray, rays, first line, end line, then the lowest ray's start and slope
    starts: NDArray[np.int32]
    slopes: NDArray[np.int32]


def _packets(tables: RayTables) -> dict[bool, _Packets]:
    steep, start, slope, _ = tables.rays
    table = numba_kernels.pack_rays(steep, start, slope, *tables.geometry.shape, tables.pixel_reach)
    members = table[:, :1] + np.minimum(np.arange(LANES), table[:, 1:2] - 1)
    starts, slopes = start.ravel()[members], slope.ravel()[members]
    ends = starts[:, [0, -1]] + slopes[:, [0, -1]] * table[:, 2:3].astype(np.int64)
    lowest = np.where(ends[:, 0] <= ends[:, 1], members[:, 0], members[:, -1])
    table = np.column_stack([table, start.ravel()[lowest], slope.ravel()[lowest]])
    sides = {side: steep.ravel()[lowest] == side for side in (True, False)}
    return {side: _Packets(table[kept], starts[kept].astype(np.int32), slopes[kept]) for side, kept in sides.items()}


def _padded_width(width: int, margin: int) -> int:
    """An odd number of cache lines, so that consecutive lines do not compete for one cache set."""
    return (math.ceil((width + 2 * margin) / 16) | 1) * 16


def _view_width(tables: RayTables) -> int:
    return _padded_width(tables.geometry.bins, math.ceil(2 * tables.bin_reach) + numba_kernels.VIEW_MARGIN)


def _padded_offsets(tables: RayTables) -> NDArray[np.int32]:
    spare = _view_width(tables) - tables.geometry.bins
    return np.pad(tables.offsets, ((0, 0), (0, 0), (spare // 2, spare - spare // 2)), "edge")


def _beam(tables: RayTables) -> tuple[np.float32 | None, bool | None]:
    return np.float32(tables.frame.source) if tables.frame.source else None, tables.arc or None


def _run_passes(
    work: Callable[[slice, tuple[int, ...], int, int], None], slices: int, slots: int, tables: RayTables
) -> None:
    """Call `work(slices, slots, part, parts)` until all slices are done, `slots` of them at a time."""
    size = slices * tables.geometry.views * math.prod(tables.geometry.shape)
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


def project(images: Tensor, tables: RayTables) -> Tensor:
    """(slices, rows, columns) to (slices, views, bins)."""
    values: NDArray[Any] = images.contiguous().numpy()
    sinograms = np.zeros((len(values), tables.geometry.views * tables.geometry.bins), values.dtype)
    sides, length_mm = tables.derived(_packets), tables.rays.length_mm.ravel()
    footprint = (
        (tables.directions, None, None, None)
        if tables.joseph
        else (tables.directions, tables.pixel_reach, *_beam(tables))
    )
    margin = 4 * LANES + 2 * tables.pixel_reach + 4

    def work(chosen: slice, slots: tuple[int, ...], part: int, parts: int) -> None:
        # The parts cut one list of both sides' packets, so that few of them need both copies of the image.
        total = sum(len(side.table) for side in sides.values())
        begin, end = total * part // parts, total * (part + 1) // parts
        for steep, side in sides.items():
            mine = [table[max(begin, 0) : max(end, 0)] for table in side]
            begin, end = begin - len(side.table), end - len(side.table)
            if len(mine[0]):
                width = _padded_width(tables.geometry.shape[steep], margin)
                band = np.zeros((numba_kernels.BAND, len(slots), width), values.dtype)
                totals = np.zeros((len(mine[0]), len(slots), LANES), values.dtype)
                numba_kernels.project(
                    values[chosen],
                    sinograms[chosen],
                    slots,
                    tables.frame,
                    steep,
                    *mine,
                    length_mm,
                    band,
                    totals,
                    *footprint,
                )

    _run_passes(work, len(values), PROJECT_SLOTS, tables)
    return torch.from_numpy(sinograms).unflatten(1, (tables.geometry.views, -1))


def backproject(sinograms: Tensor, tables: RayTables) -> Tensor:
    """(slices, views, bins) to (slices, rows, columns)."""
    values: NDArray[Any] = sinograms.contiguous().numpy()
    geometry = tables.geometry
    images = np.empty((len(values), *geometry.shape), values.dtype)
    length_mm, offsets = (tables.rays.length_mm, tables.derived(_padded_offsets)) if tables.joseph else (None, None)
    detector = geometry.bins, tables.bin_reach, tables.directions, offsets, *_beam(tables)

    def work(chosen: slice, slots: tuple[int, ...], part: int, parts: int) -> None:
        padded = np.zeros((geometry.views, len(slots), _view_width(tables)), values.dtype)
        numba_kernels.pad_views(values[chosen], padded, length_mm)
        totals = aligned_zeros(numba_kernels.TILE**2 * len(slots), values.dtype)
        bases = aligned_zeros(numba_kernels.VIEW_CHUNK * LANES, np.int32).reshape(-1, LANES)
        planes = aligned_zeros(numba_kernels.VIEW_CHUNK * 3 * LANES, np.float32).reshape(-1, 3, LANES)
        indices = aligned_zeros(LANES * LANES, np.int32)
        scratch = totals, bases, planes, indices, *np.empty((2, geometry.views), np.int64)
        numba_kernels.backproject(padded, images[chosen], slots, tables.frame, part, parts, *scratch, *detector)

    # An empty slot costs as much as a full one.
    slots = BACKPROJECT_SLOTS if len(values) > BACKPROJECT_SLOTS // 2 else BACKPROJECT_SLOTS // 2
    _run_passes(work, len(values), slots, tables)
    return torch.from_numpy(images)
