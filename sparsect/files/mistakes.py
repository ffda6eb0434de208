"""The usual mistakes in a scan, each named from its angles or its values."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..geometry import ConeBeam, Geometry
from ..geometry.coverage import field_radius_mm
from ..stack import LazyStack, Slices, Views, read_part

DENSEST = 15  # times water, on average across the whole detector; steel is about as dense
IMPOSSIBLE_PITCH = 8  # scanners stay between 0.2 and 2, and radians make it 57 times that
SAMPLED = 48  # rows and views of a cone beam that stand for all of them
AIR_SHARE = 0.1  # of the mean line integral, below which the detector's sides count as air
LEAST_VARIATION = 0.1  # of the rows' sums from view to view, which noise and the cone's slant stay below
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


def _sides(profile: NDArray[np.float64]) -> tuple[float, float]:
    """The mean at each end of the detector."""
    rim = max(1, len(profile) // 32)
    return profile[:rim].mean(), profile[-rim:].mean()


def _check_logarithm(path: Path, values: Slices) -> None:
    """Air lets the most through, so counts peak at the detector's edges, where line integrals are lowest."""
    profile = values.mean((0, 1), dtype=np.float64)
    edges, middle = min(_sides(profile)), profile[len(profile) // 4 : -len(profile) // 4]
    if edges > 0.5 and values.min() >= 0 and middle.size and edges > 1.05 * middle.mean():
        raise InputError(f"{path} looks like raw counts or transmission; give line integrals, -ln(counts / flat).")


def _check_density(path: Path, values: Slices, geometry: Geometry, mu_water: float | None) -> None:
    width_mm = geometry.bins * geometry.axis_bin_mm
    if mu_water and values.mean((0, 1), dtype=np.float64).max() > DENSEST * mu_water * width_mm:
        raise InputError(
            f"{path} reaches {values.max():.4g}, too much for line integrals with mu_water {mu_water:g} per mm. "
            "It may hold raw counts, or lengths in another unit."
        )


def _check_slice_axes(path: Path, views: Slices) -> None:
    """Every view has about the same sum, and the bins do not."""
    by_view, by_bin = (views.sum(axis).std() for axis in (1, 0))
    if by_view > 5 * by_bin and by_view > 0.1 * abs(views.sum(1).mean()):
        raise InputError(f"The sinogram's axes in {path} look swapped: it should be (views, bins).")


def _variation(sinograms: Slices) -> float:
    """How much each row's sum changes from view to view, against the sums themselves."""
    sums = sinograms.sum(2, dtype=np.float64)
    return float(np.sqrt(sums.var(1).mean() / np.square(sums).mean()))


def _check_cone_axes(path: Path, sample: Slices, geometry: ConeBeam) -> None:
    """On a circle, an object that stays between the detector's sides gives a row the same sum in every view.

    Only its magnification changes. So the axes are swapped if that fails as they are, and holds in another order.
    """
    if np.ptp(geometry.source_heights_mm) > geometry.axis_row_mm or min(geometry.data_shape) <= 8 or sample.mean() <= 0:
        return
    variation = _variation(sample)
    if variation < max(LEAST_VARIATION, field_radius_mm(geometry) / geometry.source_origin_mm / np.sqrt(2)):
        return
    for order, held in SWAPS.items():
        other = sample.transpose(order)
        in_view = max(_sides(other.mean((0, 1), dtype=np.float64))) < AIR_SHARE * other.mean()
        if geometry.data_shape[order[1]] == geometry.views and in_view and _variation(other) < variation / 4:
            raise InputError(f"The sinogram's axes in {path} look swapped: it should be {CONE_AXES} and not {held}.")


def _spread(count: int) -> NDArray[np.intp]:
    return np.unique((np.arange(SAMPLED) + 0.5) * count // SAMPLED).astype(np.intp)


def checked_stack(path: Path, stack: LazyStack, geometry: Geometry, mu_water: float | None) -> LazyStack:
    """`stack`, whose values are checked now in part, and the others when they are read."""

    def read_slices(start: int, stop: int) -> Slices:
        _check_finite(path, slab := stack[start:stop])
        if geometry.views == geometry.bins > 8:
            _check_slice_axes(path, slab[0])
        _check_logarithm(path, slab)
        _check_density(path, slab, geometry, mu_water)
        return slab

    def read_cone(start: int, stop: int, views: Views) -> Slices:
        for row in (part := read_part(stack, start, stop, views)):
            _check_finite(path, row)
        return part

    if not isinstance(geometry, ConeBeam):
        read_slices(0, 1)
        return LazyStack(stack.shape, read_slices)
    # A few views of a helix, or a cone's outer rows, may look like anything. So the whole scan is sampled once.
    sample = np.concatenate([read_cone(row, row + 1, _spread(geometry.views)) for row in _spread(len(stack)).tolist()])
    for row in sample[:, None]:
        _check_logarithm(path, row)
        _check_density(path, row, geometry, mu_water)
    _check_cone_axes(path, sample, geometry)
    return LazyStack.by_views(stack.shape, read_cone)
