"""The one path from a scan to images, which every interface takes."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from .corrections import corrected
from .devices import Device, choose_device
from .errors import InputError
from .geometry import ConeBeam
from .methods.method import Method
from .methods.plausibility import check_scan
from .methods.referee import Referee, doubts
from .quality.misfit import Fit
from .scan import Scan
from .stack import LazyStack, Slices
from .streaming import Part, Stream
from .volume import Volume, to_hu

log = logging.getLogger(__name__)


class Piece(NamedTuple):
    """Consecutive slices of the result, in the scan's unit."""

    values: Slices
    error: Slices | None


class Tally(NamedTuple):
    """What one block adds to the residual and the warnings."""

    fits: list[Fit]
    replaced: int  # slices that went to the method's fallback
    rays: int
    unmeasured: int


@dataclass
class Reconstruction:
    """Iterate over this to stream `scan` through `method`. Memory does not depend on the scan's length.

    With `fall_back`, a slice that the method gets badly wrong is left to the method's `fallback`, if it has one.
    `warnings` is complete once the iteration has ended, and each of them is logged too.
    """

    scan: Scan
    method: Method
    device: Device = None  # a GPU if there is one
    slab_size: int | None = None
    fall_back: bool = True
    slices: slice = field(default_factory=lambda: slice(None))
    warnings: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.device = choose_device(self.device)
        if self.slab_size is not None and self.slab_size < 1:
            raise InputError(f"A slab needs at least one slice, not {self.slab_size}.")
        if not self.wanted or self.wanted.step != 1:
            count = self.scan.shape[0]
            raise InputError(f"slices must be FIRST:END with at least one slice between them; the scan has {count}.")
        if isinstance(self.scan.geometry, ConeBeam) and not self.method.takes_cone_beams:
            raise InputError(f"{self.method.name} is for 2D scans. The methods cascade, tv and fbp take a cone beam.")
        self.method.check(self.scan)
        self.scan = corrected(self.scan)
        if isinstance(self.method, torch.nn.Module):
            self.method.to(self.device).eval()
        self._photons, self._doubts = check_scan(self.scan, self.method)
        self._warn(self._doubts)
        self._tallies: list[Tally] = []

    def _warn(self, messages: list[str]) -> None:
        self.warnings += messages
        for message in messages:
            log.warning("%s", message)

    @property
    def residual(self) -> float:
        """‖projected image − measurements‖ / ‖measurements‖, over the slices done so far."""
        return Fit.pooled(self._fits).residual

    @property
    def unmeasured(self) -> float:
        """The share of the rays that were left out, over the slices done so far."""
        return sum(tally.unmeasured for tally in self._tallies) / max(sum(tally.rays for tally in self._tallies), 1)

    @property
    def wanted(self) -> range:
        """The scan's numbers of the result's slices."""
        return range(self.scan.shape[0])[self.slices]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the result: (slices, rows, columns)."""
        return len(self.wanted), *self.scan.shape[1:]

    def volume(self, stack: Slices | None = None) -> Volume:
        """The result with these values. Without any it only describes the result, as writers need."""
        scan = self.scan
        origin = "simulated" if scan.simulated else "supplied"
        description = f"sparsect {self.method.name}, {origin} {scan.geometry.views}-view scan"
        values = LazyStack(self.shape, lambda a, b: self.collect().values[a:b]) if stack is None else stack
        placement = replace(scan.placement, centres_mm=scan.placement.centres_mm[self.slices])
        return Volume(values, scan.geometry.spacing_mm[-2:], placement, scan.unit, description, scan.study, scan.notes)

    def collect(self) -> Piece:
        """Run it all, into memory."""
        shape = self.shape
        whole = Piece(np.empty(shape, np.float32), np.empty(shape, np.float32) if self.method.estimates_error else None)
        done = 0
        for piece in self:
            for target, source in zip(whole, piece, strict=True):
                if target is not None:
                    target[done : done + len(piece.values)] = source
            done += len(piece.values)
        return whole

    def stream(self) -> Stream:
        return Stream(self.scan, self.method, self._photons, self.slab_size)

    def solver(self, stream: Stream) -> Callable[[range], tuple[Piece, Tally]]:
        """Reconstructs any of the stream's blocks. Those may be shared among processes, whose tallies `conclude`."""
        referee = Referee(self.method, self.fall_back)
        return lambda block: self._solve(referee, stream.part(block))

    def __iter__(self) -> Iterator[Piece]:
        stream = self.stream()
        self._tallies = []
        for piece, tally in map(self.solver(stream), stream.blocks(self.wanted)):
            self._tallies.append(tally)
            yield piece
            del piece  # before the next is made
        self.conclude(self._tallies)

    def conclude(self, tallies: Iterable[Tally]) -> None:
        """Set `residual`, `unmeasured` and `warnings` from the tallies of all blocks, in any order."""
        self._tallies, self.warnings = list(tallies), list(self._doubts)
        # Of a truncated object, only a fitted image can explain the measurements.
        if self.method.fits_measurements or not self.scan.needs_extension:
            self._warn(doubts(self.method, self._fits, sum(tally.replaced for tally in self._tallies)))

    @property
    def _fits(self) -> list[Fit]:
        return [fit for tally in self._tallies for fit in tally.fits]

    @torch.no_grad()
    def _solve(self, referee: Referee, part: Part) -> tuple[Piece, Tally]:
        slab, mu_water = part.slab.with_rays(lambda rays: rays.to(self.device)), self.scan.mu_water
        unmeasured = 0 if slab.exposure is None else int((slab.as_problems(slab.exposure) == 0).sum())
        (attenuation, error), fits, replaced = referee.reconstruct(slab, part.kept)
        sides = zip(attenuation.shape[1:], self.shape[1:], strict=True)
        rows, columns = (slice((side - kept) // 2, (side + kept) // 2) for side, kept in sides)
        values = attenuation[..., rows, columns].cpu().numpy() * part.covered[..., rows, columns]
        deviation = (
            None if error is None else error[..., rows, columns].cpu().numpy() * (1000 / mu_water if mu_water else 1)
        )
        tally = Tally(fits, replaced, slab.as_problems(slab.sinogram).numel(), unmeasured)
        return Piece(to_hu(values, mu_water) if mu_water else values, deviation), tally
