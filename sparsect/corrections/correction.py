"""Puts the corrections together, and says what they found."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..geometry import ConeBeam, Geometry
from ..scan import Scan
from ..stack import LazyStack, Stack, read_part
from .air import Air
from .detector_rows import DetectorRows
from .rotation_axis import Axis, find_direction
from .survey import Survey
from .tilt import middle_row, tilt_deg, upright
from .truncation import is_truncated

NOTHING_FOUND = "Found no bad rays, rings or tilt to correct."
SAME_PLACE_BINS = 0.2
FAINTEST_RINGS = 5e-5  # that are worth a line


class AxisNotFoundError(InputError):
    """The data do not show the rotation axis."""


class Unknown(NamedTuple):
    """What the source of a scan leaves open."""

    centre: bool = False  # the place of the axis, which is `centre_hint` if the data do not show another
    centre_hint: float | None = None
    direction: bool = False  # if so, less evidence reverses the angles
    air: bool = False  # its level, in the scan as a whole and in each view
    row_air: bool = False  # and in each row, as when there are no flats


ALL_KNOWN = Unknown()


def _air_notes(air: Air | None) -> list[str]:
    notes = []
    if air and air.offset and not air.by_row:
        notes.append(f"Air was at {np.exp(-air.offset):.0%} of the flat field, and was set to 100%.")
    if air and air.drift.any():
        notes.append(f"Evened out the beam's strength, which varied by {air.drift.std():.1%} from view to view.")
    return notes


def _detector_notes(rows: DetectorRows, survey: Survey) -> list[str]:
    (_, views, bins), notes = rows.stack.shape, []
    found = [rows.findings(row, views) for row, views in survey.given.items()]
    among = f"in {len(found)} of {len(rows.stack)} rows" if len(found) < len(rows.stack) else "in all rows"
    if count := sum(len(one.rays) for one in found):
        dead = sum(int((np.bincount(one.rays % bins) == views).sum()) for one in found)
        frames = {view for one in found for view in np.flatnonzero(np.bincount(one.rays // bins) == bins).tolist()}
        kinds = [
            f"{number} {kind}{'s' * (number > 1)}"
            for number, kind in ((dead, "dead bin"), (len(frames), "blank or blocked frame"))
            if number
        ]
        including = f", including {' and '.join(kinds)}" * bool(kinds)
        notes.append(
            f"Left out {count} bad ray{'s' * (count > 1)} {among} ({count / len(found) / views / bins:.3%}){including}."
        )
    if survey.unlit:
        notes.append(f"Unlit detector rows, such as row {survey.unlit[0]}, were filled in from the nearest lit ones.")
    if found and (size := np.sqrt(np.mean([np.square(one.rings[0]).mean() for one in found]))) > FAINTEST_RINGS:
        notes.append(f"Removed rings: {among}, the bins' gains were off by {size:.2%} RMS.")
    return notes


def _product(one: Stack | None, other: LazyStack) -> LazyStack:
    if one is None:
        return other
    return LazyStack.by_views(other.shape, lambda *part: read_part(one, *part) * read_part(other, *part))


def _locate(survey: Survey, geometry: Geometry, hint: float | None) -> tuple[Axis, str]:
    axis = survey.axis(geometry)
    hint = geometry.centre_bin if hint is None and not survey.solid else hint  # without an object, any place will do
    if axis and (hint is None or abs(axis.centre_bin - hint) > SAME_PLACE_BINS):
        return axis, f"Estimated the rotation axis at bin {axis.centre_bin:.2f}; --centre-bin overrides it."
    if hint is None:
        subject = "a helix" if isinstance(geometry, ConeBeam) and geometry.helix else "this scan"
        raise AxisNotFoundError(f"The rotation axis cannot be found from {subject}; give it with --centre-bin.")
    finding = "The data agree with a rotation axis" if axis else "The data do not show the rotation axis, so it stays"
    return (axis or Axis(hint))._replace(centre_bin=hint), f"{finding} at bin {hint:.2f}."


def correct(
    scan: Scan,
    unknown: Unknown = ALL_KNOWN,
    *,
    bad_rays: bool = True,
    rings: bool = True,
    tilt: bool = True,
    direction: bool = True,
    truncation: bool = True,
) -> Scan:
    """The scan with those of these faults corrected that it has, and a line on each in its `notes`.

    Rays that are not finite count as unmeasured. Rows are corrected as they are read.
    """
    geometry, count, centre, notes = scan.geometry, len(scan.stack), unknown.centre, []
    survey = Survey(scan.stack, geometry, persistent=centre or unknown.air)
    if not survey.lit:
        raise InputError("The sinogram holds nothing but NaN, infinity or unlit rays.")
    frames = survey.shared_frames() if bad_rays and isinstance(geometry, ConeBeam) else None
    if unknown.air:
        survey.find_air(unknown.row_air)
    tilt &= len(survey.solid) >= 3
    direction &= not geometry.conserves_mass
    if direction and (turned := find_direction(survey.mended, geometry, not unknown.direction)) is not geometry:
        geometry = turned
        notes.append("Reversed the angles, since the object turns the other way.")
    if centre:
        axis, note = _locate(survey, geometry, unknown.centre_hint)
        geometry = replace(geometry, centre_bin=axis.centre_bin)
        notes.append(note)
    else:
        axis = (tilt and survey.axis(geometry)) or Axis(geometry.centre_bin)
    slope = axis.bins_per_row * tilt
    # Reversed angles keep the views' order, so the same frames and drift apply.
    unturned = replace(geometry, angles_deg=scan.geometry.angles_deg)
    rows = DetectorRows(scan.stack, unturned, survey.largest, bad_rays, rings, survey.air, frames, slope)
    notes += _air_notes(survey.air) + _detector_notes(rows, survey)
    stack, measured = rows.stacks()
    exposure = _product(scan.exposure, measured)
    if slope:
        turn = axis.turned
        stack, exposure = upright(stack, geometry, slope, turn), upright(exposure, geometry, slope, turn, smooth=False)
        lean = f"{tilt_deg(geometry, slope):.2f}°" if turn else f"{slope:.3f} bins a row"
        notes.append(f"Set the axis upright about row {middle_row(geometry, count):g}; it was tilted by {lean}.")
    if not notes and bad_rays and rings:
        notes.append(NOTHING_FOUND)
    return replace(
        scan,
        stack=stack,
        geometry=geometry,
        exposure=exposure,
        notes=(*scan.notes, *notes),
        needs_correction=False,
        needs_extension=scan.needs_extension or (truncation and is_truncated(survey.mended.values(), geometry)),
    )


def corrected(scan: Scan) -> Scan:
    """With the default corrections, unless it has had them or is to do without."""
    return correct(scan) if scan.needs_correction else scan


_nothing_but = partial(correct, bad_rays=False, rings=False, tilt=False, direction=False, truncation=False)


def mend_bad_rays(scan: Scan) -> Scan:
    """Interpolate zingers, dead bins and bad frames, and set their `exposure` to zero."""
    return _nothing_but(scan, bad_rays=True)


def remove_rings(scan: Scan) -> Scan:
    """Subtract each bin's error in gain."""
    return _nothing_but(scan, rings=True)


def align_axis(scan: Scan, centre: bool = True) -> Scan:
    """Find the axis's tilt and the direction of rotation, and with `centre` its place."""
    return _nothing_but(scan, Unknown(centre, direction=True), tilt=True, direction=True)


def complete(scan: Scan, unknown: Unknown) -> Scan:
    """Only what any image needs: the axis and direction where they are unknown, and a value for every ray."""
    return _nothing_but(scan, unknown._replace(air=False), direction=unknown.direction)
