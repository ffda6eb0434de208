"""The usual mistakes in a scan, each named from its angles or its values."""

import math
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..geometry import ConeBeam, Geometry
from ..geometry.coverage import field_radius_mm
from ..stack import LazyStack, Slices, Views, read_part, spread_numbers

DENSEST = 15  # times water, on average across the whole detector; steel is about as dense
IMPOSSIBLE_PITCH = 8  # scanners stay between 0.2 and 2, and radians make it 57 times that
SAMPLED = 48  # rows and views of a cone beam that stand for all of them
CLASSIFIED_ROWS = 9
AIR_SHARE = 0.1  # of the mean line integral, below which the detector's sides count as air
LEAST_VARIATION = 0.1  # of the rows' sums from view to view, which noise and the cone's slant stay below
CONTRAST = 0.05  # between the detector's ends and its middle
TRANSMISSION_OF_AIR, MOST_ABSORBED = 0.1, 30  # how far the first may be from 1, and the largest line integral
NEGATED = 3  # how much further the values must reach below zero than above it
CONE_AXES = "(detector rows, views, bins)"
# The order that puts each mistake right, and what the file then holds.
SWAPS = {
    (1, 0, 2): "(views, detector rows, bins)",
    (0, 2, 1): "(detector rows, bins, views)",
    (2, 1, 0): "(bins, views, detector rows), as when the rotation axis lies across the pictures",
}


def check_angles(path: Path, angles: NDArray[np.float64], shape: tuple[int, ...], cone: bool) -> None:
    if angles.size != shape[1]:
        if angles.size in (shape[0], shape[2]):
            raise InputError(
                f"The sinogram's axes in {path} look swapped: it has {angles.size} angles, "
                f"so it should be ({'detector rows' if cone else 'slices'}, {angles.size}, bins) and not {shape}."
            )
        raise InputError(f"{path} has {shape[1]} views but {angles.size} angles.")
    if angles.size > 2 and np.ptp(angles) < 2 * np.pi + 0.3:
        raise InputError(
            f"The angles for {path} span only {np.ptp(angles):.2f}, so they look like radians; give degrees."
        )


def check_turns(path: Path, angles: NDArray[np.float64], heights_mm: NDArray[np.float64], detector_mm: float) -> None:
    """In radians, the many turns of a helix pass for degrees. `detector_mm` is the detector's height at the axis."""
    if heights_mm.size != angles.size:
        return
    travelled = np.abs(np.diff(np.unwrap(angles[np.argsort(heights_mm, kind="stable")], period=360))).sum()
    turns = max(travelled, np.ptp(angles)) / 360
    if np.ptp(heights_mm) > max(IMPOSSIBLE_PITCH * turns, 1) * detector_mm:
        raise InputError(
            f"The source in {path} moves {np.ptp(heights_mm):.4g} mm in {turns:.2g} turns, a pitch that leaves gaps. "
            "The angles may be radians, or source_z_mm and row_mm may differ in unit."
        )


def _check_finite(path: Path, values: Slices) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"The sinogram in {path} holds NaN or infinity; replace those rays first.")


def _sides(views: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean at each end of the detector, of one view or several."""
    rim = max(1, views.shape[-1] // 32)
    return views[..., :rim].mean(-1), views[..., -rim:].mean(-1)


def kind_of_values(values: Slices) -> str:
    """Of (rows, views, bins): "line integrals", "counts", which includes transmission, or "negated".

    Air lets the most through, so counts peak at the detector's edges, where line integrals are lowest.
    """
    values = values[:, spread_numbers(values.shape[1], SAMPLED)]
    values = np.where(
        np.isfinite(values), values, np.median(values[np.isfinite(values)]) if np.isfinite(values).any() else 0
    )
    low, high = np.percentile(values, (5, 95))
    if values.mean() < low / 10 < 0 and high < -low / NEGATED:
        return "negated"
    views = values.mean(0, dtype=np.float64)
    middle = views[:, views.shape[1] // 4 : -views.shape[1] // 4]
    if not middle.size or low < 0:
        return "line integrals"
    dim, bright = sorted(_sides(views), key=np.mean)
    level = middle.mean() + 1e-30
    contrast, noise = dim.mean() / level - 1, dim.std() / level / math.sqrt(len(dim))
    # A weak absorber leaves little contrast, but its air is at 1, or far above any line integral.
    is_air = abs(dim.mean() - 1) < TRANSMISSION_OF_AIR or dim.mean() > MOST_ABSORBED
    peaks = contrast > (min(CONTRAST, 4 * noise + 1e-4) if is_air else CONTRAST)
    # An offset detector has air on one side only, which stays the same from view to view.
    one_sided = (
        bright.mean() > (1 + CONTRAST) * middle.mean()
        and bright.std() < dim.std() / 4
        and dim.mean() > bright.mean() / 50
    )
    return "counts" if bright.mean() > 0.5 and (peaks or one_sided) else "line integrals"


def _check_logarithm(path: Path, values: Slices) -> None:
    if (kind := kind_of_values(values)) == "counts":
        raise InputError(f"{path} looks like raw counts or transmission; give line integrals, -ln(counts / flat).")
    if kind == "negated":
        raise InputError(
            f"The sinogram in {path} is negative, as if a minus sign were missing; give -ln(counts / flat)."
        )


def _check_density(path: Path, values: Slices, geometry: Geometry, mu_water: float | None) -> None:
    width_mm = geometry.bins * geometry.axis_bin_mm
    if mu_water and values.mean((0, 1), dtype=np.float64).max() > DENSEST * mu_water * width_mm:
        raise InputError(
            f"{path} reaches {values.max():.4g}, too much for line integrals with mu_water {mu_water:g} per mm. "
            "It may hold raw counts, or lengths in another unit."
        )


def _spread_of(values: NDArray[np.float64]) -> float:
    """Without the few that bad frames or bins make."""
    return float(np.ptp(np.percentile(values, (10, 90))))


def _check_slice_axes(path: Path, views: Slices) -> None:
    """Every view has about the same sum, and the bins do not."""
    by_view, by_bin = (views.mean(axis, dtype=np.float64) for axis in (1, 0))
    if min(views.shape) > 8 and _spread_of(by_view) > max(
        5 * _spread_of(by_bin), 0.15 * abs(float(by_view.mean())), float(views.std()) / 2
    ):
        raise InputError(f"The sinogram's axes in {path} look swapped: it should be (views, bins).")


def _variation(sinograms: Slices) -> float:
    """How much each row's sum changes from view to view, against the sums themselves."""
    sums = sinograms.sum(2, dtype=np.float64)
    return float(np.sqrt(sums.var(1).mean() / np.square(sums).mean()))


def _check_stack_axes(path: Path, sample: Slices, geometry: Geometry, counted: bool) -> None:
    """On a circle, an object that stays between the detector's sides gives a row the same sum in every view.

    Only its magnification changes. So the axes are swapped if that fails as they are, and holds in another order.
    """
    rising = isinstance(geometry, ConeBeam) and np.ptp(geometry.source_heights_mm) > geometry.axis_row_mm
    if rising or min(sample.shape) <= 8 or sample.mean() <= 0:
        return
    variation = _variation(sample)
    if variation < max(LEAST_VARIATION, field_radius_mm(geometry) / geometry.source_radius_mm / np.sqrt(2)):
        return
    for order, held in SWAPS.items():
        other = sample.transpose(order)
        in_view = np.max(_sides(other.mean((0, 1), dtype=np.float64))) < AIR_SHARE * other.mean()
        possible = not counted or geometry.data_shape[order[1]] == geometry.views
        if possible and in_view and _variation(other) < variation / 4:
            raise InputError(f"The sinogram's axes in {path} look swapped: it should be {CONE_AXES} and not {held}.")


def sample_of(stack: LazyStack, rows: int = SAMPLED) -> Slices:
    """Evenly spread rows and views."""
    views = spread_numbers(stack.shape[1], SAMPLED)
    return np.concatenate([read_part(stack, row, row + 1, views) for row in spread_numbers(len(stack), rows).tolist()])


def check_axes(path: Path, stack: LazyStack, geometry: Geometry, counted: bool) -> None:
    """Of line integrals. If the angles were `counted`, only axes of the same length can be swapped."""
    if isinstance(geometry, ConeBeam):
        _check_stack_axes(path, np.nan_to_num(sample_of(stack)), geometry, counted)
    elif geometry.views == geometry.bins or not counted:
        _check_slice_axes(path, (middle := np.nan_to_num(stack[len(stack) // 2 : len(stack) // 2 + 1]))[0])
        if not counted and middle.any() and _variation(middle) > LEAST_VARIATION:
            _check_stack_axes(path, np.nan_to_num(sample_of(stack)), geometry, counted)


def checked_stack(path: Path, stack: LazyStack, geometry: Geometry, mu_water: float | None, strict: bool) -> LazyStack:
    """`stack`, whose values are checked now in part, and the others when they are read.

    Only a `strict` file, which promises line integrals, must be finite and free of counts.
    """

    @cache
    def check_whole() -> None:
        _check_logarithm(path, sample_of(stack, CLASSIFIED_ROWS))

    def check(values: Slices) -> None:
        # A row of air alone may be a little below zero, or brighter at its ends.
        if strict and kind_of_values(values) != "line integrals":
            check_whole()
        _check_density(path, values, geometry, mu_water)

    def read(start: int, stop: int, views: Views) -> Slices:
        part = read_part(stack, start, stop, views)
        for row in part[:, None] if strict else ():
            _check_finite(path, row)
            if not cone:
                check(row)
        return part

    # A few views of a helix, or a cone's outer rows, may look like anything. So the whole scan is sampled once.
    cone, checked = isinstance(geometry, ConeBeam), LazyStack.by_views(stack.shape, read)
    for row in sample_of(checked, SAMPLED if cone else 1)[:, None]:
        check(row)
    return checked
