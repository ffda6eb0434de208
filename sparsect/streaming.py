"""Cuts a scan into the slabs that a method works on."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .errors import InputError
from .geometry import ConeBeam, Geometry
from .geometry.coverage import covered_mask, field_mask
from .methods.material import is_like_water, scan_attenuation
from .methods.method import Method, Slab
from .methods.working_grid import working_grid
from .scan import Scan
from .stack import ALL, SLAB_VALUES, Slices, Views, read_part

BLOCK_VALUES = 2**25  # voxels that are solved for together; the solvers keep about twenty numbers for each
FBP_BLOCK_VALUES = 2**26
FEWEST_SLICES = 16  # in a block, below which most of the work would go into its surroundings
HALO = 8  # slices on each side of a block, within which its ends fade from the image


class Part(NamedTuple):
    """A slab, which of the slices that the method returns for it are the result, and what the scan covers of those."""

    slab: Slab
    kept: slice
    covered: NDArray[np.bool_]


def _checked(values: Slices, rows: slice) -> Tensor:
    sinogram = torch.from_numpy(np.require(values, np.float32, ["C", "W", "O"]))
    if not all(views.isfinite().all() for views in sinogram):
        raise InputError(f"The sinogram holds NaN or infinity in rows {rows.start} to {rows.stop - 1}.")
    return sinogram


@dataclass
class Stream:
    """The parts of `scan`, on the grid that `method` needs. `size` is the number of the result's slices in each."""

    scan: Scan
    method: Method
    photons: float | None
    size: int | None

    def __post_init__(self) -> None:
        fitted = self.method.fits_measurements
        self.radius_mm: float | None
        self.geometry, self.radius_mm = working_grid(self.scan) if fitted else (self.scan.geometry, None)
        self._held = 0, torch.empty(0)  # the last slab's first slice, and its sinograms

    def _slab(
        self, sinogram: Tensor, geometry: Geometry, wanted: range, water: float | None, rows: slice, views: Views = ALL
    ) -> Slab:
        scan, exposure = self.scan, None
        if (
            scan.exposure is not None
            and (shares := read_part(scan.exposure, rows.start, rows.stop, views)).size
            and not (shares == 1).all()
        ):
            exposure = torch.from_numpy(np.require(shares, np.float32, ["C", "W"]))
        return Slab(sinogram, geometry, wanted, self.photons, water, self.radius_mm, exposure, scan.needs_extension)

    def blocks(self, wanted: range) -> list[range]:
        """The result's slices in each part. No slab of a 2D scan spans a gap."""
        geometry = self.geometry
        if isinstance(geometry, ConeBeam):
            voxels = BLOCK_VALUES if self.method.fits_measurements else FBP_BLOCK_VALUES
            most = self.size or max(FEWEST_SLICES, voxels // math.prod(geometry.shape[1:]))
            size, runs = math.ceil(len(wanted) / math.ceil(len(wanted) / most)), [wanted]
        else:
            largest = max(math.prod(geometry.shape), math.prod(geometry.data_shape))
            # Methods that look far to each side get longer slabs, since they repeat the work on neighbours.
            size = self.size or max(1, SLAB_VALUES * min(1 + self.method.context // 2, 4) // largest)
            runs = [range(max(run.start, wanted.start), min(run.stop, wanted.stop)) for run in self._runs]
        return [run[start : start + size] for run in runs for start in range(0, len(run), size)]

    def part(self, block: range) -> Part:
        """It is the same whichever blocks were read before it."""
        geometry = self.geometry
        return self._cone_part(geometry, block) if isinstance(geometry, ConeBeam) else self._planar_part(block)

    @cached_property
    def _runs(self) -> list[range]:
        return self.scan.placement.runs()

    @cached_property
    def _field(self) -> NDArray[np.bool_]:
        return field_mask(self.geometry)

    @cached_property
    def _water(self) -> float | None:
        """One scale for all of a cone beam's blocks, or their seams would show."""
        if not self.method.fits_measurements:
            return self.scan.mu_water
        main = scan_attenuation(self.scan)
        return self.scan.mu_water if is_like_water(main, self.scan.mu_water) else main

    def _sinograms(self, low: int, high: int) -> Tensor:
        """Blocks that come in order read each slice once, which compressed files need."""
        first, held = self._held
        held = held[low - first : high - first] if low >= first else held[:0]
        if (rows := slice(low + len(held), high)).start < high:
            fresh = _checked(self.scan.stack[rows], rows)
            held = torch.cat([held, fresh]) if len(held) else fresh
        self._held = low, held
        return held

    def _planar_part(self, block: range) -> Part:
        run, context = next(run for run in self._runs if block.start in run), self.method.context
        low, high = max(block.start - context, run.start), min(block.stop + context, run.stop)
        own = range(block.start - low, block.stop - low)
        slab = self._slab(self._sinograms(low, high), self.geometry, own, self.scan.mu_water, slice(low, high))
        return Part(slab, slice(None), self._field)

    def _cone_part(self, geometry: ConeBeam, wanted: range) -> Part:
        """FBP's blocks are exact. A method that fits the rays also gets a halo, and every slice that its rays cross."""
        start, stop, water = wanted.start, wanted.stop, self._water
        halo = HALO if self.method.fits_measurements else 0
        rows, views, block = geometry.with_slices(start - halo, stop + halo).window(slice(None))
        below, above = block.missing_slices(self.radius_mm) if halo else (0, 0)
        block = block.with_slices(-below, block.slices + above)
        sinogram = _checked(self.scan.read(rows, views), rows)
        slab = self._slab(sinogram, block, range(block.slices), water, rows, views)
        kept = slice(below + halo, below + halo + stop - start)
        return Part(slab, kept, covered_mask(geometry.with_slices(start, stop)))
