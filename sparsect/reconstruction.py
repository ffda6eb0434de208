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
from .geometry.coverage import field_mask
from .methods.method import Method, Slab
from .methods.plausibility import check_scan
from .methods.referee import Referee
from .methods.working_grid import working_grid
from .scan import Scan
from .stack import SLAB_VALUES, LazyStack, Slices
from .volume import Volume, to_hu

log = logging.getLogger(__name__)


class Piece(NamedTuple):
    """Consecutive slices of the result, in the scan's unit."""

    values: Slices
    error: Slices | None


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass
class Reconstruction:
    """Iterate over this to stream `scan` through `method`. Memory does not depend on the scan's length.

    With `fall_back`, a slice that the method gets badly wrong is left to the method's `fallback`, if it has one.
    `warnings` is complete once the iteration has ended, and each of them is logged too.
    """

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
        self._photons, self._doubts = check_scan(self.scan, self.method)
        self._warn(self._doubts)
        self._referee: Referee | None = None

    def _warn(self, messages: list[str]) -> None:
        self.warnings += messages
        for message in messages:
            log.warning("%s", message)

    @property
    def residual(self) -> float:
        """‖projected image − measurements‖ / ‖measurements‖, over the slices done so far."""
        return self._referee.residual if self._referee else 0.0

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
        covered = torch.from_numpy(field_mask(geometry)).to(self.device)
        self._referee, self.warnings = Referee(self.method, geometry, self.fall_back), list(self._doubts)
        for slab in self._slabs(geometry, radius_mm):
            with torch.no_grad():
                attenuation, error = self._referee.reconstruct(slab)
            attenuation = attenuation * covered
            if scan.mu_water:
                attenuation = to_hu(attenuation, scan.mu_water)
                error = None if error is None else error * (1000 / scan.mu_water)
            yield Piece(attenuation[wanted].cpu().numpy(), None if error is None else error[wanted].cpu().numpy())
        self._warn(self._referee.warnings())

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
                    self._photons,
                    scan.mu_water,
                    radius_mm,
                )
