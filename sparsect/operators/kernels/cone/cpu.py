"""Runs the Numba kernels: scratch memory, and the split over threads."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..lanes import LANES
from ..threads import run_tasks
from . import numba_kernels
from .layout import LINE, MARGIN, inside, zero_columns
from .numba_kernels import TILE, VIEW_GROUP, Columns, new_scratch
from .tables import Frame, Tables, WedgeTables

CACHED_VALUES = 2**17  # handled in one go, so that they stay in cache
THREAD_WORTHY = 2**21  # voxel-views, below which waking a thread costs more than it saves
TASKS_PER_THREAD = 8  # evens out the load
NARROWEST_STRIP = 24  # columns, since a slanting ray leaves a narrower one anyway


def _run(work: Callable[..., None], tasks: Iterable[tuple[Any, ...]], size: int) -> None:
    run_tasks(work, tasks, max(1, min(torch.get_num_threads(), size // THREAD_WORTHY)))


def _runs(count: int, length: int) -> list[tuple[int, int]]:
    return [(first, min(first + length, count)) for first in range(0, count, length)]


def _shares(count: int) -> list[tuple[int, int]]:
    return _runs(count, math.ceil(count / (TASKS_PER_THREAD * torch.get_num_threads())))


def _for_parts(work: Callable[[slice], None], shape: tuple[int, ...]) -> None:
    depth, count, width = shape
    parts = _runs(count, max(1, CACHED_VALUES // (depth * width)))
    _run(work, [(slice(*part),) for part in parts], math.prod(shape) * LINE)


def to_columns(part: Callable[[slice], Tensor], shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Columns of the array of `shape` whose `[:, chosen]` is `part(chosen)`."""
    columns = zero_columns(shape, like)

    def work(chosen: slice) -> None:
        values = part(chosen)
        values = values if values.stride(2) == 1 else values.contiguous()
        numba_kernels.transpose_planes(values.numpy(), inside(columns, shape[0], chosen).numpy().transpose(2, 1, 0))

    _for_parts(work, shape)
    return columns


def read_columns(columns: Tensor, depth: int, chosen: slice) -> Tensor:
    """`array[:, chosen]` of the array that `columns` hold."""
    held = inside(columns, depth, chosen).numpy()
    values = np.empty(held.shape, held.dtype)
    numba_kernels.transpose_planes(held.transpose(2, 1, 0), values)
    return torch.from_numpy(values)


def assemble(part: Callable[[slice], Tensor], result: Tensor) -> None:
    """Set each `result[:, chosen]` to `part(chosen)`."""
    values = result.numpy()

    def work(chosen: slice) -> None:
        values[:, chosen] = part(chosen).numpy()

    _for_parts(work, values.shape)


def _flat(columns: Tensor, length: int) -> Columns:
    return Columns(columns.numpy().ravel(), columns.shape[2], length)


def _operands(volume: Tensor, data: Tensor, frame: Frame) -> tuple[Columns, Columns, Frame]:
    return _flat(volume, frame.slices), _flat(data, frame.detector_rows), frame


def _with_spare_lanes(table: NDArray[np.float64]) -> NDArray[np.float64]:
    return table.take(np.arange(table.shape[1] + LANES), 1, mode="clip")


def joseph(volume: Tensor, data: Tensor, tables: Tables, adjoint: bool) -> None:
    """Add the volume's projection to the views, or with `adjoint` their backprojection to the volume."""
    frame, views = tables.frame, tables.views.shape[1]
    operands, beam = _operands(volume, data, frame), (tables.views, tables.bins)
    seen_slices = min(frame.slices, 2 * frame.detector_rows / frame.zoom)
    strip = max(NARROWEST_STRIP, int(CACHED_VALUES / LANES / (seen_slices + LINE)))
    lines = {True: frame.rows, False: frame.columns}

    def work(chosen: tuple[int, int], sides: dict[bool, tuple[int, int]]) -> None:
        rays = np.empty((VIEW_GROUP * frame.bins, 6))
        for steep, crossed in sides.items():
            numba_kernels.joseph(
                *operands, new_scratch(tables.frame), *beam, chosen, steep, crossed, strip, rays, adjoint or None
            )

    size = views * frame.rows * frame.columns * math.ceil(seen_slices)
    if adjoint:
        # A ray adds to a line and no other, so threads may share the rays of one side, but not those of both.
        for steep, count in lines.items():
            _run(work, [((0, views), {steep: band}) for band in _runs(count, LANES)], size)
    else:
        groups = _runs(views, min(VIEW_GROUP, math.ceil(views / (2 * torch.get_num_threads()))))
        _run(work, [(group, {steep: (0, count) for steep, count in lines.items()}) for group in groups], size)


def _run_tiles(work: Callable[..., None], frame: Frame, views: int, adjoint: bool) -> None:
    """Call `work(views, tiles)`, with whichever it adds to divided between the threads."""
    tiles = math.ceil(frame.rows / TILE) * math.ceil(frame.columns / TILE)
    if adjoint:
        tasks = [(group, (0, tiles)) for group in _runs(views, LANES)]
    else:
        tasks = [((0, views), share) for share in _shares(tiles)]
    _run(work, tasks, views * frame.slices * frame.rows * frame.columns)


def feldkamp(volume: Tensor, data: Tensor, tables: Tables, adjoint: bool) -> None:
    """Add FDK's backprojection of filtered views to the volume, or its `adjoint` to the views."""
    operands, views = _operands(volume, data, tables.frame), _with_spare_lanes(tables.views)

    def work(*share: tuple[int, int]) -> None:
        numba_kernels.feldkamp(
            *operands, new_scratch(tables.frame), *share, tables.covered, tables.arc, views, adjoint or None
        )

    _run_tiles(work, tables.frame, tables.views.shape[1], adjoint)


def weighted(volume: Tensor, data: Tensor, tables: WedgeTables, adjoint: bool) -> None:
    """The same for the filtered wedges of a helix."""
    frame, operands = tables.frame, _operands(volume, data, tables.frame)
    helix = tables.arc, _with_spare_lanes(tables.directions), tables.path, tables.lead, tables.half_turn / math.pi
    row_weights = np.pad(tables.row_weights, MARGIN).astype(operands[0].values.dtype)
    wedges = tables.covered, helix, (tables.directions.shape[1], tables.half_turn), row_weights

    def work(*share: tuple[int, int]) -> None:
        sums = _flat(zero_columns((frame.slices, 0, LANES), volume), frame.slices)
        numba_kernels.weighted(*operands, new_scratch(tables.frame), *share, *wedges, sums, adjoint or None)

    _run_tiles(work, frame, tables.half_turn, adjoint)
