"""FBP of parallel views by way of the Fourier plane, and its adjoint."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft
from torch import Tensor

from ....geometry.coverage import field_mask
from ...back_ends import empty
from ...filters import ramp_response
from ...view_filter import ViewFilter
from ..planar.tables import RayTables
from ..threads import run_tasks
from . import numba_kernels
from .tables import TILE, Axis, band_weights, plane_side, strongest_bands, tile_runs, view_period, window_table

CACHED_CELLS = 2**16  # transformed in one go, so that they stay in cache
ROW_PADDING = 8  # cells, a cache line, so that a column's cells do not compete for one cache set


class _Scratch(NamedTuple):
    spectra: NDArray[Any]  # (views, frequencies)
    plane: NDArray[Any]  # (x, y): half of the Fourier plane, or of the image while only x is transformed


def _in_blocks(work: Callable[[slice], None], lines: int, length: int, threads: int) -> None:
    step = max(1, CACHED_CELLS // length)
    run_tasks(work, ((slice(first, min(first + step, lines)),) for first in range(0, lines, step)), threads)


class _Gridding:
    """FBP of one slice: `view_filter` with `window`, then the map that `tables` stand for.

    The views' means go straight to the image: they are so strong that the gridding's ripple would show.
    """

    def __init__(self, tables: RayTables, view_filter: ViewFilter, window: str, real: np.dtype[Any]) -> None:
        self.view_filter, self.window = view_filter, window
        geometry, self.complex = tables.geometry, np.result_type(real, np.complex64)
        self.views, self.bins, self.period = geometry.views, geometry.bins, view_period(geometry.bins)
        self.y, self.x = y, x = [Axis(pixels, plane_side(pixels)) for pixels in geometry.shape]
        bands = strongest_bands(ramp_response(geometry.bins, window), self.period)
        self.runs = tile_runs(tables, bands, self.period, x, y)
        self.weights = band_weights(bands, self.period, geometry.centre_bin).astype(self.complex)
        self.table = window_table().astype(real)
        self.phases = x.phases()[: x.cells // 2 + 1].astype(self.complex), y.phases().astype(self.complex)
        self.x_gain, self.y_gain = x.gain().astype(real), y.gain().astype(real)
        self.outside = ~field_mask(geometry, tables.fbp_radius_mm)

    def scratch(self) -> _Scratch:
        shapes = (self.views, self.period // 2 + 1), (self.x.cells // 2 + 1, self.y.cells + ROW_PADDING)
        return _Scratch(*(np.empty(shape, self.complex) for shape in shapes))

    def _on_tile(self, kernel: Any, scratch: _Scratch, corner: tuple[int, int], runs: NDArray[Any]) -> None:
        cells, samples = np.empty(numba_kernels.TILE_SHAPE, self.complex), np.empty_like(scratch.spectra[0])
        down, across = (phases[first : first + TILE] for phases, first in zip(self.phases, corner, strict=True))
        kernel(*scratch, *corner, down, across, runs, self.weights, self.table, cells, samples)

    def to_image(self, views: NDArray[Any], image: NDArray[Any], scratch: _Scratch, threads: int) -> None:
        (spectra, plane), x, y = scratch, self.x, self.y

        def along_bins(chosen: slice) -> None:
            filtered = self.view_filter(torch.from_numpy(views[chosen]), self.window, chosen)
            spectra[chosen] = fft.rfft(filtered.numpy(), self.period)

        def along_y(chosen: slice) -> None:
            lines = fft.ifft(plane[chosen, : y.cells], norm="forward", overwrite_x=True)
            np.multiply(lines[:, : y.pixels], self.y_gain, out=plane[chosen, : y.pixels])

        def along_x(chosen: slice) -> None:
            lines = fft.irfft(plane[:, chosen].T, x.cells, norm="forward")
            rows = np.multiply(lines[:, : x.pixels], self.x_gain, out=image[chosen])
            rows += mean
            rows[self.outside[chosen]] = 0

        _in_blocks(along_bins, self.views, self.period, threads)
        mean = spectra[:, 0].real.sum() / self.period
        run_tasks(self._on_tile, ((numba_kernels.spread, scratch, *tile) for tile in self.runs.items()), threads)
        _in_blocks(along_y, len(plane), y.cells, threads)
        _in_blocks(along_x, y.pixels, x.cells, threads)

    def to_views(self, image: NDArray[Any], views: NDArray[Any], scratch: _Scratch, threads: int) -> None:
        (spectra, plane), x, y = scratch, self.x, self.y
        row_sums = np.empty_like(self.y_gain)

        def along_x(chosen: slice) -> None:
            rows = np.where(self.outside[chosen], 0, image[chosen])
            row_sums[chosen] = rows.sum(1)
            plane[:, chosen] = fft.rfft(rows * self.x_gain, x.cells).T

        def along_y(chosen: slice) -> None:
            plane[chosen, : y.cells] = fft.fft(plane[chosen, : y.pixels] * self.y_gain, y.cells)

        def gather(first: int, end: int) -> None:
            spectra[first:end] = 0
            for corner, runs in self.runs.items():
                mine = slice(*np.searchsorted(runs["view"], [first, end]))
                self._on_tile(numba_kernels.gather, scratch, corner, runs[mine])

        def along_bins(chosen: slice) -> None:
            filtered = fft.irfft(spectra[chosen], self.period, norm="forward")[:, : self.bins]
            views[chosen] = self.view_filter.adjoint(torch.from_numpy(filtered), self.window, chosen).numpy()

        _in_blocks(along_x, y.pixels, x.cells, threads)
        _in_blocks(along_y, len(plane), y.cells, threads)
        # A real inverse transform counts all but its two end frequencies twice.
        plane[[0, -1], : y.cells] /= 2
        # Each thread has its own views, so that no two add to one spectrum.
        run_tasks(
            gather, ((self.views * n // threads, self.views * (n + 1) // threads) for n in range(threads)), threads
        )
        spectra[:, -1] *= 2
        spectra[:, 0] = row_sums.sum() / self.period
        _in_blocks(along_bins, self.views, self.period, threads)


def _each_slice(
    direction: Callable[..., None], values: Tensor, shape: tuple[int, ...], tables: RayTables, *filtering: Any
) -> Tensor:
    result = empty((len(values), *shape), values)
    sources, targets = values.numpy(), result.numpy()
    gridding, threads = tables.derived(_Gridding, *filtering, sources.dtype), torch.get_num_threads()

    def work(chosen: slice, threads: int) -> None:
        scratch = gridding.scratch()
        for source, target in zip(sources[chosen], targets[chosen], strict=True):
            direction(gridding, source, target, scratch, threads)

    # Threads take whole slices, and share those that cannot be dealt out evenly.
    dealt = len(values) - len(values) % threads
    run_tasks(work, ((slice(first, dealt, threads), 1) for first in range(min(threads, dealt))), threads)
    work(slice(dealt, None), threads)
    return result


def fbp(sinograms: Tensor, tables: RayTables, view_filter: ViewFilter, window: str) -> Tensor:
    """(slices, views, bins) to (slices, rows, columns)."""
    return _each_slice(_Gridding.to_image, sinograms, tables.geometry.shape, tables, view_filter, window)


def fbp_adjoint(images: Tensor, tables: RayTables, view_filter: ViewFilter, window: str) -> Tensor:
    return _each_slice(_Gridding.to_views, images, view_filter.geometry.data_shape, tables, view_filter, window)
