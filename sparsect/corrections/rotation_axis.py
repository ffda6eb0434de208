"""Finds the rotation axis from the data: its place, its tilt, and the direction of rotation."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..geometry import ConeBeam, Geometry
from ..geometry.angles import angular_coverage, distinct_angles
from ..stack import Slices
from .bad_rays import step_in_bins
from .opposite_rays import OppositeRays, Profile
from .tilt import STEEPEST_DEG, middle_row, row_aspect

WORST_MATCH = 0.35  # of opposite rays that still show an axis
CONSERVED = 0.02  # the deviation of the views' sums, up to which the object counts as staying in view
LEAST_DRIFT_BINS, CHANCE = 0.4, 0.005  # of the axis over the rows that were looked at, for a tilt to count
INTERPOLATION_ERROR = 0.15  # of a centre from opposite rays, over how far the object moves between views
OUTLYING = 3  # times the usual distance of a row's axis from the line through all
BETTER_LINE, ROUNDING_BINS = 0.6, 0.01  # how much better shifted rows must fit than turned pictures
WORTH_A_TRY = 0.1  # the chance of a drift, below which the pictures are turned on trial
TILT_ROUNDS, SETTLED = 4, 0.05  # trials at most, and the relative change that ends them
FLATTEST = 3  # times the steepest tilt, by which the centres of a flat object may drift
LIKELY_REVERSED, SURELY_REVERSED = 0.9, 0.4  # ratios of the two directions' mismatches


class Axis(NamedTuple):
    centre_bin: float  # in the middle row, or the row level with a cone's source
    bins_per_row: float = 0.0
    turned: bool = False  # whether the pictures are, or only shifted row by row


def _centre_of_mass(views: Slices, geometry: Geometry) -> float:
    """It circles the axis, if the object stays in view of a parallel beam. Otherwise the result is NaN."""
    rim = max(1, geometry.bins // 50)
    left, right = np.median(views[:, :rim]), np.median(views[:, -rim:])
    mass = views.sum(1, dtype=np.float64) - (left + right) / 2 * geometry.bins
    ends = max(views[:, :rim].mean(1).std(), views[:, -rim:].mean(1).std(), abs(left - right))
    if not (mass.std() < CONSERVED * mass.mean() and max(ends, left, right) < 0.1 * views.mean(0).max()):
        return math.nan
    angles = np.deg2rad(geometry.angles_deg)
    circle = np.column_stack([np.ones_like(angles), np.cos(angles), np.sin(angles)])
    return float(np.linalg.lstsq(circle, (views - (left + right) / 2) @ np.arange(geometry.bins) / mass)[0][0])


def _plane(geometry: Geometry) -> Geometry:
    return geometry.fan if isinstance(geometry, ConeBeam) else geometry


def _searchable(geometry: Geometry) -> bool:
    helical = isinstance(geometry, ConeBeam) and geometry.helix
    return not helical and geometry.bins >= 8 and len(distinct_angles(geometry.angles_deg).first) > 3


def _by_mass(geometry: Geometry) -> bool:
    """Half a turn has next to no opposite rays, and less has none."""
    return geometry.conserves_mass and not angular_coverage(geometry.angles_deg).complete


def centre_bins(sinograms: list[Slices], geometry: Geometry) -> Profile:
    """The bin that the axis projects to in each (views, bins), or NaN where that shows none."""
    if not _searchable(geometry):
        return np.full(len(sinograms), math.nan)
    plane = _plane(geometry)
    by_mass = _by_mass(plane)
    centres = np.array([_centre_of_mass(views, plane) if by_mass else math.nan for views in sinograms])
    if np.isnan(centres).any():
        rays = OppositeRays(plane)
        for number in np.flatnonzero(np.isnan(centres)):
            match = rays.match(sinograms[number])
            centres[number] = match.centre_bin if match.mismatch < WORST_MATCH else math.nan
    return centres


def _line(heights: Profile, centres: Profile) -> tuple[Any, float]:
    """The fit to all but outlying rows, and the usual distance of a row from it."""
    from scipy.stats import linregress, siegelslopes  # here, since it takes a third of a second to import

    slope, middle = siegelslopes(centres, heights)
    off = np.abs(centres - middle - slope * heights)
    usual = np.sort(off)[len(off) // 2 + 1]
    near = off <= max(OUTLYING * usual, LEAST_DRIFT_BINS / 4)
    return linregress(heights[near], centres[near]), float(usual)


def _unsteadiness(views: Slices) -> float:
    return float(views.sum(1, dtype=np.float64).std())


def _tilted(
    centres: Profile,
    heights: Profile,
    least: float,
    geometry: Geometry,
    upright: Callable[[Axis], tuple[Profile, bool]],
) -> Axis | None:
    """The axis through the rows' `centres`, if it drifts by `least`. `upright` gives them for turned pictures."""
    shifted, shifted_off = _line(heights, centres)
    line, spanned, turned = shifted, heights, False
    if shifted.pvalue > WORTH_A_TRY:
        return None
    # A turn also carries the object across the rows, so a row's centre is on the axis only if the object is a prism.
    trial, steepest = shifted, math.tan(math.radians(STEEPEST_DEG)) * row_aspect(geometry)
    for _ in range(TILT_ROUNDS * (abs(shifted.slope) < FLATTEST * steepest)):
        slope = float(np.clip(trial.slope, -steepest, steepest))
        moved, steady = upright(Axis(float(np.median(centres)), slope, True))
        levers = (centres - moved) / slope
        trial, off = _line(levers := np.where(np.isfinite(levers), levers, heights), centres)
        # The rows of a parallel beam may lie further apart than its bins, and then they are only shifted.
        turned = steady and abs(trial.slope) <= steepest and off < shifted_off / BETTER_LINE + ROUNDING_BINS
        line, spanned = (trial, levers) if turned else (shifted, heights)
        if abs(trial.slope / slope - 1) < SETTLED:
            break
    evident = line.pvalue < CHANCE and abs(line.slope) * np.ptp(spanned) > least
    return Axis(float(line.intercept), float(line.slope), bool(turned)) if evident else None


def find_axis(
    sinograms: dict[int, Slices], geometry: Geometry, rows: int, read: Callable[[int, Axis], Slices]
) -> Axis | None:
    """From the (views, bins) of some of the detector's `rows`, which hold the object.

    `read` gives a row of the pictures as they would be if an axis were set upright.
    """
    centres = centre_bins(list(sinograms.values()), geometry)
    numbers, centres = np.array(list(sinograms))[np.isfinite(centres)], centres[np.isfinite(centres)]
    if not centres.size:
        return None

    def upright(axis: Axis) -> tuple[Profile, bool]:
        """The centres, and whether the rows now keep their mass from view to view as well as before."""
        pictures = (read(row, axis) for row in numbers.tolist())
        turned = np.array([(centre_bins([views], geometry)[0], _unsteadiness(views)) for views in pictures])
        before = sum(_unsteadiness(sinograms[row]) for row in numbers.tolist())
        return turned[:, 0], not geometry.conserves_mass or turned[:, 1].sum() * BETTER_LINE <= before

    axis, least = Axis(float(np.median(centres))), LEAST_DRIFT_BINS
    if not _by_mass(geometry):
        least += INTERPOLATION_ERROR * step_in_bins(geometry)
    elif any(math.isnan(_centre_of_mass(sinograms[row], geometry)) for row in numbers.tolist()):
        least += step_in_bins(geometry)  # where half a turn meets its mirror image, the object has moved by as much
    if len(centres) >= 3 and np.ptp(np.percentile(centres, (10, 90))) > least / 2:
        axis = _tilted(centres, numbers - middle_row(geometry, rows), least, geometry, upright) or axis
    return axis._replace(centre_bin=min(max(axis.centre_bin, 0), geometry.bins - 1))


def find_direction(sinograms: dict[int, Slices], geometry: Geometry, stated: bool = False) -> Geometry:
    """`geometry`, or the same turning the other way if that fits better: by far, if the direction was `stated`.

    A parallel beam cannot tell, since the other direction gives the mirror image.
    """
    if geometry.conserves_mass or not _searchable(geometry) or not sinograms:
        return geometry
    # Off the source's plane, opposite rays of a cone do not meet.
    level = geometry.centre_row if isinstance(geometry, ConeBeam) else float(np.median(list(sinograms)))
    nearest = [sinograms[row] for row in sorted(sinograms, key=lambda row: abs(row - level))[:3]]
    ahead, back = (
        sum(match.detail_mismatch for match in map(OppositeRays(_plane(geometry).with_angles(angles)).match, nearest))
        for angles in (geometry.angles_deg, -geometry.angles_deg)
    )
    reverse = back < (SURELY_REVERSED if stated else LIKELY_REVERSED) * ahead
    return replace(geometry, angles_deg=-geometry.angles_deg) if reverse else geometry
