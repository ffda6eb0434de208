"""Tells apart the passes over the body that one DICOM series may hold, such as the phases of a contrast study."""

from collections.abc import Callable, Iterable
from itertools import combinations, compress, groupby, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from natsort import natsorted

SAME_POSITION_MM = 1e-3
STEP_TOLERANCE = 0.1  # of the usual step; headers round their positions
MAX_SEAM = 0.25  # the share of their length by which two stretches of one pass may overlap
MAX_RETAKEN = 1 / 3  # of all slices; more would be another pass
GAP_STEPS = 1.5


class Frame(NamedTuple):
    """One slice: where it is stored, where its first pixel lies, and how its values become HU."""

    path: str
    number: int
    position_mm: list[float]
    slope: float
    intercept: float
    acquisition: str
    instance: str = ""
    thickness_mm: float = 0.0  # if it is stated


class Slice(NamedTuple):
    height_mm: float  # along the series' normal
    frame: Frame


def _heights(slices: Iterable[Slice]) -> Any:
    return np.sort([item.height_mm for item in slices])


def _evenly_spaced(slices: list[Slice]) -> bool:
    steps = np.diff(_heights(slices))
    return not steps.size or bool(steps.min() > SAME_POSITION_MM and np.ptp(steps) <= STEP_TOLERANCE * steps.min())


def _in_time(slices: list[Slice], *fields: str) -> list[list[Slice]]:
    """The groups that agree in `fields`, in the order in which they were taken."""
    key = attrgetter(*(f"frame.{name}" for name in fields))
    return [list(group) for _, group in groupby(natsorted(slices, key), key)]


class _Sweep:
    """Slices, and the stretch of the body that they span."""

    def __init__(self, slices: Iterable[Slice] = ()) -> None:
        self.slices: list[Slice] = []
        self.low, self.high = np.inf, -np.inf
        self.extend(slices)

    def extend(self, slices: Iterable[Slice]) -> None:
        for item in slices:
            self.slices.append(item)
            self.low = min(self.low, item.height_mm - SAME_POSITION_MM)
            self.high = max(self.high, item.height_mm + SAME_POSITION_MM)

    def overlaps(self, other: "_Sweep") -> bool:
        shared = min(self.high, other.high) - max(self.low, other.low)
        return shared > MAX_SEAM * min(self.high - self.low, other.high - other.low)


def _sweeps(groups: list[list[Slice]]) -> list[list[Slice]]:
    """Chain groups that continue one another. One that goes over covered ground starts another sweep."""
    stretches = list(map(_Sweep, groups))
    sweeps = [current := _Sweep(groups[0])]
    for before, stretch in pairwise(stretches):
        current = next((sweep for sweep in (current, *sweeps) if not sweep.overlaps(stretch)), _Sweep())
        if not current.slices:
            sweeps.append(current)
        current.extend(stretch.slices)
        if stretch.overlaps(before):
            current = sweeps[0]  # the table stands still for all phases, which start again at its next position
    first, *others = (sweep.slices for sweep in sweeps)
    # A lone slice is a retake, or fills a gap.
    return [first + [sweep[0] for sweep in others if not sweep[1:]], *(sweep for sweep in others if sweep[1:])]


def _interleaved(sweeps: list[list[Slice]]) -> bool:
    """They alternate over more than a seam. One that merely fills another's gap is entered once and left once."""
    owners = sorted((item.height_mm, number) for number, sweep in enumerate(sweeps) for item in sweep)
    changes = sum(one[1] != other[1] for one, other in pairwise(owners))
    return changes > 2 and any(one.overlaps(other) for one, other in combinations(map(_Sweep, sweeps), 2))


def split_passes(slices: list[Slice]) -> list[list[Slice]]:
    """The passes in the order in which they were taken."""
    acquisitions = _in_time(slices, "acquisition")
    if 1 < len(acquisitions) < len(slices) and _interleaved(sweeps := _sweeps(acquisitions)):
        return [part for sweep in sweeps for part in split_passes(sweep)]
    if _evenly_spaced(slices):
        return [slices]
    # Numbers that count single images can be in any order, so they are believed only if they give regular stacks.
    sweeps = _sweeps(_in_time(slices, "acquisition", "instance", "number"))
    return sweeps if _interleaved(sweeps) and all(map(_evenly_spaced, sweeps)) else [slices]


def _covers(acquisition: list[Slice], heights: Any) -> Any:
    """Which of `heights` lie on one of its slices, or between two with no gap."""
    own = _heights(acquisition)
    reach = GAP_STEPS * np.median(np.diff(own)) if len(own) > 1 else 0
    bounds = np.r_[-np.inf, own, np.inf]
    below = bounds[np.searchsorted(bounds, heights + SAME_POSITION_MM) - 1]
    above = bounds[np.searchsorted(bounds, heights - SAME_POSITION_MM)]
    return above - below <= reach


def without_retakes(slices: list[Slice]) -> list[Slice]:
    """Leave out slices at places that an earlier acquisition covers, if they are few. `slices` are sorted."""
    if _evenly_spaced(slices):
        return slices
    heights, covered = _heights(slices), np.zeros(len(slices), bool)
    names, retaken = np.array([item.frame.acquisition for item in slices]), np.zeros(len(slices), bool)
    for acquisition in _in_time(slices, "acquisition"):
        retaken |= covered & (names == acquisition[0].frame.acquisition)
        covered |= _covers(acquisition, heights)
    return list(compress(slices, ~retaken)) if retaken.mean() < MAX_RETAKEN else slices


def same_position(one: Slice, other: Slice) -> bool:
    return abs(one.height_mm - other.height_mm) < SAME_POSITION_MM


def without_copies(slices: list[Slice], fingerprint: Callable[[Slice], bytes]) -> list[Slice]:
    """Sorted by height, and with each image once. Pixels are looked at only where positions repeat."""
    places: list[list[Slice]] = []
    for item in sorted(slices):
        if not places or not same_position(places[-1][0], item):
            places.append([])
        places[-1].append(item)
    kept = [here[0] for here in places if not here[1:]]
    for here in (here for here in places if here[1:]):
        latest_first = natsorted(here, attrgetter("frame.acquisition"), reverse=True)
        kept += {fingerprint(item): item for item in latest_first}.values()
    return sorted(kept)
