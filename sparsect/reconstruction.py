"""The one path from a scan to images, which every interface takes."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from .errors import InputError
from .geometry import Geometry
from .geometry.angles import angular_coverage
from .geometry.coverage import field_mask
from .methods.method import Method, Slab
from .methods.working_grid import working_grid
from .operators import project
from .scan import Scan
from .stack import SLAB_VALUES, LazyStack, Slices
from .volume import Volume, to_hu

log = logging.getLogger(__name__)

AGREEMENT_VIEWS = 48  # projecting all of a dense scan would take longer than its FBP


class Piece(NamedTuple):
    """Consecutive slices of the result, in the scan's unit."""

    values: Slices
    error: Slices | None


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass
class Reconstruction:
    """Iterate over this to stream `scan` through `method`. Memory does not depend on the scan's length."""

    scan: Scan
    method: Method
    device: torch.device | str = field(default_factory=default_device)
    slab_size: int | None = None
    fall_back: bool = True
    warnings: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if self.slab_size is not None and self.slab_size < 1:
            raise InputError(f"A slab needs at least one slice, not {self.slab_size}.")
        self.method.check(self.scan)
        if isinstance(self.method, torch.nn.Module):
            self.method.to(self.device).eval()
        half_turn = angular_coverage(self.scan.geometry.angles_deg, 180)
        if not half_turn.complete and half_turn.shares.sum() < 170:
            log.warning(
                "The views cover only %.0f°, so edges along the missing directions are lost.", half_turn.shares.sum()
            )
        self._missed = self._measured = 0.0

    @property
    def residual(self) -> float:
        """‖projected image − measurements‖ / ‖measurements‖, over the slices done so far."""
        return math.sqrt(self._missed / self._measured) if self._measured else 0.0

    def volume(self, stack: Slices | None = None) -> Volume:
        """The result with these values. Without any it only describes the result, as writers need."""
        scan = self.scan
        origin = "simulated" if scan.simulated else "supplied"
        description = f"sparsect {self.method.name}, {origin} {scan.geometry.views}-view scan"
        unread = LazyStack((len(scan.stack), *scan.geometry.shape), lambda a, b: self.collect().values[a:b])
        values = unread if stack is None else stack
        return Volume(values, scan.geometry.spacing_mm, scan.placement, scan.unit, description, scan.study)

    def collect(self) -> Piece:
        """Run it all, into memory."""
        shape = len(self.scan.stack), *self.scan.geometry.shape
        whole = Piece(np.empty(shape, np.float32), np.empty(shape, np.float32) if self.method.estimates_error else None)
        done = 0
        for piece in self:
            for target, source in zip(whole, piece, strict=True):
                if target is not None:
                    target[done : done + len(piece.values)] = source
            done += len(piece.values)
        return whole

    def __iter__(self) -> Iterator[Piece]:
        scan = self.scan
        geometry, radius_mm = working_grid(scan) if self.method.fits_measurements else (scan.geometry, None)
        sides = zip(geometry.shape, scan.geometry.shape, strict=True)
        wanted = slice(None), *(slice((side - kept) // 2, (side + kept) // 2) for side, kept in sides)
        self._missed = self._measured = 0.0
        covered = torch.from_numpy(field_mask(geometry)).to(self.device)
        every = math.ceil(geometry.views / AGREEMENT_VIEWS)
        checked = geometry.take(slice(None, None, every))
        for slab in self._slabs(geometry, radius_mm):
            with torch.no_grad():
                attenuation, error = self.method.reconstruct(slab)
                measured = slab.sinogram[slab.wanted.start : slab.wanted.stop, ::every]
                missed = float((project(attenuation, checked) - measured).double().square().sum())
            if not math.isfinite(missed):
                raise InputError(f"{self.method.name} gave values that are not finite; check the scan and the weights.")
            self._missed += missed
            self._measured += float(measured.double().square().sum())
            attenuation = attenuation * covered
            if scan.mu_water:
                attenuation = to_hu(attenuation, scan.mu_water)
                error = None if error is None else error * (1000 / scan.mu_water)
            yield Piece(attenuation[wanted].cpu().numpy(), None if error is None else error[wanted].cpu().numpy())

    def _slabs(self, geometry: Geometry, radius_mm: float | None) -> Iterator[Slab]:
        """Each slice is read once and in order, which compressed files need. No slab spans a gap."""
        scan, context = self.scan, self.method.context
        largest = max(math.prod(geometry.shape), geometry.views * geometry.bins)
        # Methods that look far to each side get longer slabs, since they repeat the work on neighbours.
        size = self.slab_size or max(1, SLAB_VALUES * min(1 + context // 2, 4) // largest)
        for run in scan.placement.runs():
            held, read_to = torch.empty(0, geometry.views, geometry.bins), run.start
            for start in run[::size]:
                stop = min(start + size, run.stop)
                low, high = max(start - context, run.start), min(stop + context, run.stop)
                if high > read_to:
                    fresh = torch.tensor(np.ascontiguousarray(scan.stack[read_to:high]), dtype=torch.float32)
                    if not fresh.isfinite().all():
                        raise InputError(f"The sinogram holds NaN or infinity in slices {read_to} to {high - 1}.")
                    held, read_to = torch.cat([held, fresh]), high
                held = held[low - high :]
                yield Slab(
                    held.to(self.device),
                    geometry,
                    range(start - low, stop - low),
                    scan.photons,
                    scan.mu_water,
                    radius_mm,
                )
