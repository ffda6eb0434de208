"""Angles on a circle, in degrees: which of them are the same, and how much of the circle they cover."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

SAME_ANGLE_DEG = 5e-4  # far above float32's rounding, and far below any scanner's step
WEDGE_RATIO = 3  # a gap this many times the next largest is a missing wedge, not sparse sampling
MOST_WEDGES, FEWEST_VIEWS_PER_ARC = 8, 12  # more gaps than that are a pattern of sampling


def fold_angles(angles_deg: ArrayLike, period: float = 360) -> NDArray[np.float64]:
    """The angles within one period. One that falls a rounding error short of the period stays next to zero."""
    folded = np.asarray(angles_deg, np.float64) % period
    return folded - period * (folded > period - SAME_ANGLE_DEG)


class DistinctAngles(NamedTuple):
    angles_deg: NDArray[np.float64]  # folded, and ascending
    first: NDArray[np.intp]  # for each of them, the first view that has it
    repeats: NDArray[np.intp]  # for each of them, how many views have it
    of_view: NDArray[np.intp]  # for each view, which of them it has

    def ring(self) -> NDArray[np.float64]:
        """A full turn's angles, with one more at each end from the turns before and after."""
        return np.r_[self.angles_deg[-1] - 360, self.angles_deg, self.angles_deg[0] + 360]


def distinct_angles(angles_deg: ArrayLike, period: float = 360) -> DistinctAngles:
    folded = fold_angles(angles_deg, period)
    ascending = np.sort(folded)
    lowest = ascending[np.diff(ascending, prepend=-np.inf) > SAME_ANGLE_DEG]
    of_view = np.searchsorted(lowest, folded, "right") - 1
    _, first, repeats = np.unique(of_view, return_index=True, return_counts=True)
    return DistinctAngles(lowest, first, repeats, of_view)


class AngularCoverage(NamedTuple):
    """How views divide a circle of directions."""

    shares: NDArray[np.float64]  # of each view; repeated views split theirs
    travelled: NDArray[np.float64]  # by each view, from the start of the covered arc
    directions: int  # distinct ones
    complete: bool  # no wedge is missing


def angular_coverage(angles_deg: ArrayLike, period: float = 360, bridge: bool = False) -> AngularCoverage:
    """With `bridge`, the views beside a wedge share it."""
    distinct, _, repeats, of_view = distinct_angles(angles_deg, period)
    gaps = np.diff(distinct, append=distinct[0] + period)
    widest = int(gaps.argmax())
    others = np.delete(gaps, widest)
    complete = bridge or not others.size or gaps[widest] <= WEDGE_RATIO * others.max() + SAME_ANGLE_DEG
    if not complete:
        gaps[widest] = np.median(others)
    shares = (gaps + np.roll(gaps, 1)) / 2 / repeats
    travelled = (distinct - distinct[(widest + 1) % distinct.size]) % period + gaps[widest] / 2
    return AngularCoverage(shares[of_view], travelled[of_view], distinct.size, bool(complete))


def missing_wedge_deg(angles_deg: ArrayLike) -> float:
    """How much of the half turn of directions the views leave out."""
    half_turn = angular_coverage(angles_deg, 180)
    return 0.0 if half_turn.complete else 180 - float(half_turn.shares.sum())


def covered_arcs(angles_deg: ArrayLike) -> NDArray[np.float64]:
    """(arcs, 2): where each stretch of views between missing wedges begins, and its length. A full turn has none."""
    angles = distinct_angles(angles_deg).angles_deg
    gaps = np.diff(angles, append=angles[0] + 360)
    widest = np.sort(gaps)[::-1][: min(MOST_WEDGES, len(gaps) // FEWEST_VIEWS_PER_ARC) + 1]
    if not (stands_out := np.flatnonzero(widest[:-1] > WEDGE_RATIO * widest[1:] + SAME_ANGLE_DEG)).size:
        return np.empty((0, 2))
    last, step = np.flatnonzero(gaps >= widest[stands_out[-1]]), np.median(gaps)
    begins = angles[(last + 1) % len(angles)]
    return np.column_stack([begins - step / 2, (angles[np.roll(last, -1)] - begins) % 360 + step])
