"""Applies the corrections of the detector to a stack of sinograms, each row when it is first read."""

from dataclasses import dataclass, field, replace
from itertools import filterfalse, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..geometry import ConeBeam, Geometry
from ..stack import ALL, LazyStack, Slices, Stack, Views, empty_part, read_part
from .air import Air
from .bad_rays import Mask, find_bad_frames, find_bad_rays, interpolate_rays
from .rings import progress, ring_offsets
from .tilt import middle_row

KEPT_RAYS = 2**29  # whose findings are remembered in 2D. A cone's blocks come back to any row.
UNLIT_SHARE = 0.95  # of a row's rays
WIDEST_BLANK = 2  # rows of a cone beam that hold one value, and are dead if those around do not


class Findings(NamedTuple):
    """What is wrong with one row. That is far less to keep than the row itself."""

    air: Slices | None  # (views, 1), to subtract
    rings: Slices  # as `ring_offsets` gives them
    rays: NDArray[np.intp]  # the unmeasured ones, as view × bins + bin
    values: Slices  # that stand in for them
    unlit: bool = False
    blank: bool = False


def view_order(geometry: Geometry) -> NDArray[np.intp]:
    """The views along the source's path."""
    if isinstance(geometry, ConeBeam) and geometry.helix:
        return geometry.helix.order
    return np.argsort(geometry.angles_deg, kind="stable")


@dataclass
class DetectorRows:
    """Rays that are not finite in `stack` are always unmeasured. The rest is looked for as far as it is switched on.

    `largest` is the scan's largest line integral. `frames` are the bad ones in `view_order`, if all rows share them.
    """

    stack: Stack
    geometry: Geometry
    largest: float = 0.0
    bad_rays: bool = False
    rings: bool = False
    air: Air | None = None
    frames: Mask | None = None
    bins_per_row: float = 0.0
    _known: dict[int, Findings] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._order = view_order(self.geometry)
        cone, rays = isinstance(self.geometry, ConeBeam), self.geometry.views * self.geometry.bins
        self._kept_rows = len(self.stack) if cone else max(1, KEPT_RAYS // rays)
        self._dead: dict[int, bool] = {}  # never forgotten, since each unlit row looks past all the others
        self._progress = progress(len(self._order))[np.argsort(self._order)]

    def _geometry_at(self, row: int) -> Geometry:
        if not self.bins_per_row:
            return self.geometry
        shift = self.bins_per_row * (row - middle_row(self.geometry, len(self.stack)))
        return replace(self.geometry, centre_bin=np.clip(self.geometry.centre_bin + shift, 0, self.geometry.bins - 1))

    def _subtract(self, values: Slices, rings: Slices, views: Views) -> None:
        values -= rings[0]
        if rings[1].any():
            values -= self._progress[views] * rings[1]

    def _examine(self, row: int, given: Slices) -> Findings:
        views, geometry, order = given[self._order], self._geometry_at(row), self._order
        bad, rings, air = ~np.isfinite(views), np.zeros((2, geometry.bins), np.float32), None
        unlit = bool(np.count_nonzero(bad) > UNLIT_SHARE * bad.size)
        blank = bool(views[0, 0] == views[-1, -1] and not np.ptp(views))
        if unlit or blank:
            return Findings(air, rings, np.empty(0, np.intp), rings[0, :0], unlit, blank)

        def leave_out(more: Mask) -> bool:
            if found := bool(more.any()):
                interpolate_rays(views, np.logical_or(bad, more, out=bad), geometry)
            return found

        leave_out(bad)
        if self.air:
            air = self.air.level(views)
            views -= air
            air = air[np.argsort(order)]
        again = False
        if self.bad_rays:
            leave_out((find_bad_frames(views) if self.frames is None else self.frames)[:, None])
            again = leave_out(find_bad_rays(views, geometry, self.largest))
        if self.rings and (rings := ring_offsets(views, geometry, self.largest)).any():
            self._subtract(views, rings, order)
            again = self.bad_rays
        if again:  # the first faults hid others
            bad |= find_bad_rays(views, geometry, self.largest)
        leave_out(bad)
        numbers, places = np.divmod(np.flatnonzero(bad), geometry.bins)
        return Findings(air, rings, order[numbers] * geometry.bins + places, views[numbers, places])

    def findings(self, row: int, views: Slices | None = None) -> Findings:
        """`views` spares reading the row, if all of it is at hand."""
        if row not in self._known:
            if len(self._known) >= self._kept_rows:
                del self._known[next(iter(self._known))]
            self._known[row] = self._examine(row, read_part(self.stack, row, row + 1)[0] if views is None else views)
        return self._known[row]

    def is_dead(self, row: int) -> bool:
        if row not in self._dead:
            self._dead[row] = self._looks_dead(row)
        return self._dead[row]

    def _looks_dead(self, row: int) -> bool:
        found = self.findings(row)
        if found.blank and self.bad_rays and isinstance(self.geometry, ConeBeam):
            below, above = range(max(row - WIDEST_BLANK, 0), row), range(len(self.stack))[row + 1 :][:WIDEST_BLANK]
            beside = ([self.findings(other) for other in side] for side in (below, above))
            return all(any(not (other.blank or other.unlit) for other in side) for side in beside)
        return found.unlit

    def _unmeasured(self, found: Findings, views: Views) -> tuple[tuple[NDArray[np.intp], NDArray[np.intp]], Slices]:
        """Where those rays lie among these views, and their values."""
        numbers, places = np.divmod(found.rays, self.geometry.bins)
        chosen, position = np.arange(self.geometry.views)[views], np.full(self.geometry.views, -1)
        position[chosen] = np.arange(len(chosen))
        among = position[numbers] >= 0
        return (position[numbers[among]], places[among]), found.values[among]

    def _between_rows(self, row: int, views: Views) -> Slices | float:
        sides = range(row - 1, -1, -1), range(row + 1, len(self.stack))
        near = [other for side in sides for other in islice(filterfalse(self.is_dead, side), 1)]
        weights = 1 / np.abs(np.subtract(near, row))
        return sum(
            float(weight / weights.sum()) * self.read(other, other + 1, views)[0]
            for other, weight in zip(near, weights, strict=True)
        )

    def read(self, start: int, stop: int, views: Views = ALL) -> Slices:
        return self.corrected(read_part(self.stack, start, stop, views), start, views)

    def corrected(self, given: Slices, start: int, views: Views = ALL) -> Slices:
        """`given` holds these views of the rows from `start` on."""
        part = given
        whole = isinstance(views, slice) and views.indices(self.geometry.views) == (0, self.geometry.views, 1)
        for number, row in enumerate(range(start, start + len(given))):
            found = self.findings(row, given[number] if whole else None)
            dead = self.is_dead(row)
            if not (dead or found.air is not None or found.rings.any() or found.rays.size):
                continue
            part = given.copy() if part is given else part  # a stack may hand out its own memory
            self._subtract(part[number], found.rings, views)
            if found.air is not None:
                part[number] -= found.air[views]
            where, values = self._unmeasured(found, views)
            part[number][where] = values
            if dead:
                part[number] = self._between_rows(row, views)
        return part

    def measured(self, start: int, stop: int, views: Views = ALL) -> Slices:
        """One for each ray that was measured. In 2D a dead row counts, or its slice would have no image."""
        part = empty_part(self.stack.shape, start, stop, views)
        for row, rays in enumerate(part, start):
            rays[:] = not (isinstance(self.geometry, ConeBeam) and self.is_dead(row))
            rays[self._unmeasured(self.findings(row), views)[0]] = 0
        return part

    def stacks(self) -> tuple[LazyStack, LazyStack]:
        """The corrected line integrals, and `measured`."""
        return LazyStack.by_views(self.stack.shape, self.read), LazyStack.by_views(self.stack.shape, self.measured)
