"""Forward projection, backprojection and FBP of parallel and fan beams, on plain (slices, height, width) tensors."""

import math
from collections.abc import Iterable
from functools import cached_property
from itertools import product

from torch import Tensor

from ..geometry import Geometry
from ..geometry.coverage import field_radius_mm
from .back_ends import empty, kernels_for
from .crossover import gridding_pays
from .kernels.planar.tables import RayTables
from .sampling import rays_per_bin
from .view_filter import ViewFilter

CACHED_RAYS = 2**17  # filtered in one go on a CPU, so that the spectra stay in cache


def _cached_blocks(sinograms: Tensor) -> Iterable[tuple[slice, slice]]:
    """Several slices at a time, or some views of one."""
    slices, views, bins = sinograms.shape
    lines = slices * views if sinograms.is_cuda else max(1, CACHED_RAYS // bins)
    steps = (slices, max(1, lines // views)), (views, lines)
    return product(*([slice(first, first + step) for first in range(0, count, step)] for count, step in steps))


class PlanarOperators:
    """One geometry's operators and their adjoints, with the tables that they have needed so far."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self._rays_per_bin = rays_per_bin(geometry.axis_bin_mm / min(geometry.spacing_mm), geometry.bins)
        self.rays = math.prod(geometry.data_shape) * self._rays_per_bin

    @cached_property
    def _joseph_tables(self) -> RayTables:
        return RayTables(self.geometry.with_split_bins(self._rays_per_bin) if self._rays_per_bin > 1 else self.geometry)

    def project(self, images: Tensor) -> Tensor:
        rays = kernels_for("planar", images).project(images, self._joseph_tables)
        return rays.unflatten(-1, (-1, self._rays_per_bin)).mean(-1) if self._rays_per_bin > 1 else rays

    def backproject(self, sinograms: Tensor) -> Tensor:
        if self._rays_per_bin > 1:
            sinograms = sinograms.repeat_interleave(self._rays_per_bin, -1) / self._rays_per_bin
        return kernels_for("planar", sinograms).backproject(sinograms, self._joseph_tables)

    @cached_property
    def _view_filter(self) -> ViewFilter:
        return ViewFilter(self.geometry)

    @cached_property
    def _fbp_tables(self) -> RayTables:
        return RayTables(self._view_filter.widened, field_radius_mm(self.geometry))

    @cached_property
    def uses_gridding(self) -> bool:
        """Whether FBP on a CPU goes by way of the Fourier plane."""
        return gridding_pays(self._fbp_tables)

    def fbp(self, sinograms: Tensor, window: str) -> Tensor:
        if self.uses_gridding and sinograms.is_cpu:
            return kernels_for("fourier", sinograms).fbp(sinograms, self._fbp_tables, self._view_filter, window)
        filtered = empty((len(sinograms), *self._view_filter.widened.data_shape), sinograms)
        for slices, views in _cached_blocks(filtered):
            filtered[slices, views] = self._view_filter(sinograms[slices, views], window, views)
        return kernels_for("planar", sinograms).backproject(filtered, self._fbp_tables)

    def fbp_adjoint(self, images: Tensor, window: str) -> Tensor:
        if self.uses_gridding and images.is_cpu:
            return kernels_for("fourier", images).fbp_adjoint(images, self._fbp_tables, self._view_filter, window)
        return self._view_filter.adjoint(kernels_for("planar", images).project(images, self._fbp_tables), window)
