"""Cuts a scan into the slabs that a method works on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .errors import InputError
from .geometry import ConeBeam, Geometry
from .geometry.coverage import covered_mask, field_mask
from .methods.material import scan_attenuation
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

    def parts(self, wanted: range) -> Iterator[Part]:
        geometry = self.geometry
        return self._blocks(geometry, wanted) if isinstance(geometry, ConeBeam) else self._slabs(geometry, wanted)

    def _slabs(self, geometry: Geometry, wanted: range) -> Iterator[Part]:
        """Each slice is read once and in order, which compressed files need. No slab spans a gap."""
        scan, context, covered = self.scan, self.method.context, field_mask(geometry)
        largest = max(math.prod(geometry.shape), math.prod(geometry.data_shape))
        # Methods that look far to each side get longer slabs, since they repeat the work on neighbours.
        size = self.size or max(1, SLAB_VALUES * min(1 + context // 2, 4) // largest)
        for run in scan.placement.runs():
            first, end = max(run.start, wanted.start), min(run.stop, wanted.stop)
            held, read_to = torch.empty(0, *geometry.data_shape), max(first - context, run.start)
            for start in range(first, end, size):
                stop = min(start + size, end)
                low, high = max(start - context, run.start), min(stop + context, run.stop)
                if high > read_to:
                    rows = slice(read_to, high)
                    held, read_to = torch.cat([held, _checked(scan.stack[rows], rows)]), high
                held = held[low - high :]
                own = range(start - low, stop - low)
                yield Part(self._slab(held, geometry, own, scan.mu_water, slice(low, high)), slice(None), covered)

    def _blocks(self, geometry: ConeBeam, wanted: range) -> Iterator[Part]:
        """FBP's blocks are exact. A method that fits the rays also gets a halo, and every slice that its rays cross."""
        scan, fitted = self.scan, self.method.fits_measurements
        # One scale for all blocks, or their seams would show.
        water = scan.mu_water or (scan_attenuation(scan) if fitted else None)
        most = self.size or max(
            FEWEST_SLICES, (BLOCK_VALUES if fitted else FBP_BLOCK_VALUES) // math.prod(geometry.shape[1:])
        )
        size = math.ceil(len(wanted) / math.ceil(len(wanted) / most))
        # No name here holds a block, so that each is freed before the next is read.
        return (self._block(geometry, start, min(start + size, wanted.stop), water) for start in wanted[::size])

    def _block(self, geometry: ConeBeam, start: int, stop: int, water: float | None) -> Part:
        halo = HALO if self.method.fits_measurements else 0
        rows, views, block = geometry.with_slices(start - halo, stop + halo).window(slice(None))
        below, above = block.missing_slices(self.radius_mm) if halo else (0, 0)
        block = block.with_slices(-below, block.slices + above)
        sinogram = _checked(self.scan.read(rows, views), rows)
        slab = self._slab(sinogram, block, range(block.slices), water, rows, views)
        kept = slice(below + halo, below + halo + stop - start)
        return Part(slab, kept, covered_mask(geometry.with_slices(start, stop)))
