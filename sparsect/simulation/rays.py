"""Line integrals on a grid twice as fine, so that no method meets the very model that made its data."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from torch import Tensor
from torch.nn.functional import interpolate

from ..geometry import ConeBeam, Geometry
from ..operators import project
from ..stack import ALL, SLAB_VALUES, LazyStack, Slices, Views, mapped_part, scratch_file, slab_ranges

FINE = 2


def _finer(geometry: Geometry, parts: int) -> Geometry:
    grid = np.multiply(geometry.shape[-2:], parts), np.divide(geometry.spacing_mm[-2:], parts)
    fine = replace(geometry.with_split_bins(parts), image_size=grid[0], pixel_mm=grid[1])
    if not isinstance(fine, ConeBeam):
        return fine
    centre_row = (fine.centre_row + 0.5) * parts - 0.5
    rows = {"detector_rows": fine.detector_rows * parts, "row_mm": fine.row_mm / parts, "centre_row": centre_row}
    return replace(fine, slices=fine.slices * parts, slice_mm=fine.slice_mm / parts, **rows)


def measure(attenuation: Tensor, geometry: Geometry, finer: int = 1) -> Tensor:
    """What `project` gives, with each voxel and each detector element cut in two along every side.

    An object may have `finer` times the rows and columns of the geometry's image, and is then cut as often as that.
    """
    parts, dimensions = max(finer, FINE), len(geometry.shape)
    fine, batch = _finer(geometry, parts), attenuation.shape[:-dimensions]
    images = interpolate(attenuation.reshape(-1, 1, *attenuation.shape[-dimensions:]), fine.shape)
    rays = project(images.reshape(*batch, *fine.shape), fine).unflatten(-1, (-1, parts)).mean(-1)
    return rays.unflatten(-3, (-1, parts)).mean(-3) if isinstance(geometry, ConeBeam) else rays


class RaySums:
    """A cone beam's sinogram on disk, summed over blocks of slices, since a ray crosses many."""

    def __init__(self, geometry: ConeBeam, forward: Callable[[Tensor, Geometry], Tensor] = project) -> None:
        self.geometry, self.forward, self._file = geometry, forward, scratch_file()
        self._file.truncate(math.prod(geometry.data_shape) * np.float32().itemsize)

    def read(self, start: int, stop: int, views: Views = ALL) -> Slices:
        return mapped_part(self._file, 0, self.geometry.data_shape, np.float32, start, stop, views)

    def write(self, row: int, values: Slices, first_view: int = 0) -> None:
        self._file.seek((row * self.geometry.views + first_view) * self.geometry.bins * values.itemsize)
        self._file.write(values.tobytes())
        self._file.flush()

    def add(self, first_slice: int, block: Tensor) -> None:
        rows, views, part = self.geometry.window(slice(first_slice, first_slice + len(block)))
        numbers, step = np.arange(self.geometry.views)[views], max(1, SLAB_VALUES // (part.detector_rows * part.bins))
        for low in range(0, part.views, step):
            chosen = slice(low, low + step)
            first, last = numbers[chosen][[0, -1]].tolist()
            for row, rays in enumerate(self.forward(block, part.take(chosen)).cpu().numpy(), rows.start):
                sums = self.read(row, row + 1, slice(first, last + 1))[0]
                sums[numbers[chosen] - first] += rays
                self.write(row, sums, first)


def cone_sinogram(
    attenuation: Callable[[int, int], Tensor], geometry: ConeBeam, detect: Callable[[Slices, int], Slices]
) -> LazyStack:
    """The scan of the slices that `attenuation(start, stop)` gives. `detect(views, row)` adds a row's noise.

    The first read projects them all, and later ones only look rays up.
    """

    @cache
    def measured() -> RaySums:
        sums = RaySums(geometry, measure)
        for start, stop in slab_ranges(geometry.shape, 0, geometry.slices):
            sums.add(start, attenuation(start, stop))
        for row in range(geometry.detector_rows):
            sums.write(row, detect(sums.read(row, row + 1)[0], row))
        return sums

    return LazyStack.by_views(geometry.data_shape, lambda start, stop, views: measured().read(start, stop, views))
