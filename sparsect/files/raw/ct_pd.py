"""Opens DICOM-CT-PD, the format of clinical projections, as a cone-beam scan in the patient's axes.

Its frame is left-handed. Seen from the table, its angle is 0 at the top and grows anticlockwise, and z points into the
gantry. Ours is the patient's left, front and head, so that slices come out as a radiologist reads them.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ...geometry import ConeBeam
from ...stack import SLAB_VALUES, LazyStack, Slices, Views, empty_part
from ..dicom_series import looks_like_dicom
from ..faults import PathName, existing, reading
from ..recording import Recording
from ..scan_file import GEOMETRY_KEYS
from .ct_pd_centre import best_centre
from .ct_pd_files import KIND, Header, Series, find_series, folders
from .ct_pd_focal_spots import FocalSpot, Measured

SAMPLED_FOLDERS, SAMPLED_FILES = 32, 8  # that tell whether a tree holds projections
IMAGE_SIZE = 512
STARVED = 15  # a line integral that leaves less than one photon in three million; scanners clip near 17
LONGEST_GAP_DEG = 5  # that missing views may leave
MOST_SPOTS = 8  # scanners have up to four
SHIFT_STEPS = (1e-6, 1e-3, 1e-3)  # in radians and mm, below which two shifts are the same spot
DETECTORS = {"CYLINDRICAL": "arc", "FLAT": "flat"}
# How far the patient is rolled from supine towards lying on the right side.
ROLLS_DEG = {"S": 0, "DR": 90, "P": 180, "DL": 270}
POSITIONS = {end + side: (sign, roll) for end, sign in (("HF", 1), ("FF", -1)) for side, roll in ROLLS_DEG.items()}
STUDY_KEYWORDS = ("PatientID", "PatientPosition", "BodyPartExamined")


def is_ct_pd(path: PathName) -> bool:
    """Whether this is a view of such a scan, or a folder tree with one. Only a few files of each folder are read."""
    found = Path(path).expanduser()
    for files in [iter([found])] if found.is_file() else islice(folders(found), SAMPLED_FOLDERS):
        for file in filter(looks_like_dicom, islice(files, SAMPLED_FILES)):
            with suppress(InputError):
                if Header(file).is_ct_pd:
                    return True
    return False


def _missing_views(path: Path, series: Series) -> int:
    """How many, if they leave only small gaps."""
    steps = np.diff([view.instance for view in series.views])
    turned_deg = np.rad2deg(np.abs(np.diff(np.unwrap([view.angle for view in series.views]))))
    usual, widest = steps.min(), int(steps.argmax())
    if steps[widest] > 2 * usual and steps[widest] * np.median(turned_deg / steps) > LONGEST_GAP_DEG:
        before, after = (view.instance for view in series.views[widest : widest + 2])
        raise InputError(f"{path} lacks the views with InstanceNumber {before + 1} to {after - 1}; fetch them again.")
    return int((steps // usual - 1).sum())


def _nominal_geometry(path: Path, series: Series, sign: int, roll_deg: float) -> ConeBeam:
    """The path of the detector's focal centre. `sign` is 1 for head first, which reverses columns and rows."""
    header = series.header
    if (shape := header.text("detector shape") or "CYLINDRICAL") not in DETECTORS:
        raise InputError(f"{path} has a {shape.lower()} detector; only cylindrical and flat ones are read.")
    rows, columns = header.count("detector rows"), header.count("detector columns")
    if sorted(stored := (header.count("Rows"), header.count("Columns"))) != sorted((rows, columns)):
        raise InputError(f"{header.path} has {stored[0]} × {stored[1]} pixels, but a detector of {columns} × {rows}.")
    angles_deg = 180 - roll_deg + sign * np.rad2deg(np.unwrap([view.angle for view in series.views]))
    heights_mm, turned = sign * np.array([view.z_mm for view in series.views]), np.diff(angles_deg)
    centre = header.floats("central element").astype(float)  # counted from 1
    centre_bin, centre_row = (columns, rows) - centre if sign > 0 else centre - 1
    row_at_axis_mm = header.number("row pitch") * header.number("radius") / header.number("detector distance")
    moved = np.abs(np.diff(heights_mm))
    if np.ptp(heights_mm) > row_at_axis_mm and np.median(moved) == 0 and moved.max() > row_at_axis_mm:
        stop = series.views[int((moved > row_at_axis_mm).argmax())].instance
        raise InputError(
            f"{path} is an axial scan at several table positions, of which the first ends at InstanceNumber {stop}. "
            "Put the files of each position in a folder of their own."
        )
    if not ((turned > 0).all() or (turned < 0).all()):
        raise InputError(f"The views in {path} do not turn one way in the order of their InstanceNumber.")
    if np.ptp(angles_deg) < 180:
        raise InputError(
            f"The {len(angles_deg)} views in {path} span only {np.ptp(angles_deg):.0f}°; files are missing."
        )
    return ConeBeam(
        angles_deg=angles_deg,
        source_z_mm=heights_mm,
        bins=columns,
        bin_mm=header.number("column pitch"),
        centre_bin=centre_bin,
        detector_rows=rows,
        row_mm=header.number("row pitch"),
        centre_row=centre_row,
        source_origin_mm=header.number("radius"),
        source_detector_mm=header.number("detector distance"),
        detector=DETECTORS[shape],
        image_size=min(IMAGE_SIZE, columns),
        slice_mm=round(row_at_axis_mm, 3),
        slices=1,
    )


@dataclass(frozen=True, eq=False)
class _Projections:
    """The files' values in our directions, as a source on the focal spots' mean path would have measured them."""

    series: Series
    nominal: ConeBeam
    sign: int

    @cached_property
    def _shifts(self) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """The distinct ones, and each view's number among them."""
        shifts = np.array([view.shift for view in self.series.views]) * (self.sign, self.sign, 1)
        steps, numbers = np.unique(np.rint(shifts / SHIFT_STEPS).astype(int), axis=0, return_inverse=True)
        return steps * SHIFT_STEPS, numbers.ravel()

    @cached_property
    def geometry(self) -> ConeBeam:
        nominal, (angle, z_mm, radius_mm) = self.nominal, self._shifts[0].mean(0)
        radius, distance = nominal.source_origin_mm, nominal.source_detector_mm
        return replace(
            nominal,
            angles_deg=nominal.angles_deg + np.rad2deg(angle),
            source_z_mm=nominal.source_z_mm + z_mm,
            source_origin_mm=radius + radius_mm,
            source_detector_mm=distance + radius_mm,
            centre_bin=nominal.centre_bin - angle * (distance - radius) / nominal.bin_mm,
            centre_row=nominal.centre_row + z_mm / nominal.row_mm,
        )

    @cached_property
    def spots(self) -> list[FocalSpot]:
        """Empty if the source is never shifted."""
        (shifts, numbers), order = self._shifts, np.argsort(self.nominal.angles_deg)
        if len(shifts) > MOST_SPOTS:
            raise InputError(
                f"The focal spot of {self.series.header.path} takes {len(shifts)} places; the limit is {MOST_SPOTS}."
            )
        return [
            FocalSpot(self.nominal, self.geometry, shift, order[numbers[order] == number])
            for number, shift in enumerate(shifts if shifts.any() else [])
        ]

    @cached_property
    def photons(self) -> float | None:
        """The most that any ray starts with, if every view counts them."""
        peaks = [view.peak_photons for view in self.series.views]
        return max(peaks) if min(peaks) > 0 else None

    def _stored(self, rows: slice, views: NDArray[np.intp]) -> Slices:
        height, series = self.nominal.detector_rows, self.series
        rows = slice(height - rows.stop, height - rows.start) if self.sign > 0 else rows
        stored = np.stack([series.line_integrals(series.views[view], rows) for view in views], 1)
        return stored[:: -self.sign, :, :: -self.sign]

    def _line_integrals(self, rows: slice, views: NDArray[np.intp]) -> Slices:
        """Starved rays are bridged along the row, or their clipped value would spread in rebinning."""
        values = self._stored(rows, views)
        starved = values > STARVED
        for row, view in np.argwhere(starved.any(2) & ~starved.all(2)):
            line, lost = values[row, view], starved[row, view]
            line[lost] = np.interp(np.flatnonzero(lost), np.flatnonzero(~lost), line[~lost])
        return values

    def _exposure(self, rows: slice, views: NDArray[np.intp]) -> Slices:
        measured = (self._stored(rows, views) <= STARVED).astype(np.float32)
        if self.photons:
            counts = np.stack([self.series.photons(self.series.views[view]) for view in views])
            measured *= counts[:, :: -self.sign].clip(0) / self.photons
        return measured

    def _stack(self, measured: Measured, rebin: Callable[..., Slices]) -> LazyStack:
        shape, spots, numbers = self.geometry.data_shape, self.spots, self._shifts[1]

        def read(start: int, stop: int, views: Views) -> Slices:
            part, rows, chosen = empty_part(shape, start, stop, views), slice(start, stop), np.arange(shape[1])[views]
            step = max(1, SLAB_VALUES // (shape[0] * shape[2]))
            for number in range(len(spots) or 1) if part.size else ():
                own = np.flatnonzero(numbers[chosen] == number)
                for first in range(0, len(own), step):
                    some = own[first : first + step]
                    wanted = rows, chosen[some]
                    part[:, some] = rebin(spots[number], measured, *wanted) if spots else measured(*wanted)
            return part

        return LazyStack.by_views(shape, read)

    @property
    def line_integrals(self) -> LazyStack:
        return self._stack(self._line_integrals, FocalSpot.rebinned)

    @property
    def exposure(self) -> LazyStack:
        return self._stack(self._exposure, FocalSpot.nearest)


def _centre_error(projections: _Projections) -> float:
    """In our bins. A centre that is stated from the far end may count from 1, or from 0."""
    stated, geometry = projections.nominal.centre_bin, projections.geometry
    mirrored = geometry.bins - 1 - 2 * stated
    errors = [0.0, mirrored, mirrored + projections.sign]
    return errors[best_centre(projections.line_integrals, geometry, [geometry.centre_bin + error for error in errors])]


def _grid(geometry: ConeBeam) -> dict[str, Any]:
    """The slices that a helix covers out to the field's edge, or one per row of a circle, at the table's own z."""
    middle_mm, slices = float(geometry.source_heights_mm.mean()), geometry.detector_rows
    if helix := geometry.helix:
        low, high = helix.covered_mm([0, min(geometry.detector_reach_mm)])
        middle_mm, slices = (low.max() + high.min()) / 2, max(1, int((high.min() - low.max()) / geometry.slice_mm))
    heights_mm = middle_mm + (np.arange(slices) - (slices - 1) / 2) * geometry.slice_mm
    return {
        "source_z_mm": geometry.source_heights_mm - middle_mm,
        "slices": slices,
        "slice_mm": geometry.slice_mm,
        "slice_centres_mm": np.outer(heights_mm, (0, 0, 1)),
        "orientation": np.eye(3)[:2],
    }


def open_ct_pd(path: PathName) -> Recording:
    """The scan in a folder tree, or the one that a file is a view of. Only headers and one turn are read now."""
    found = existing(path)
    series, notes = find_series(found), []
    header = series.header
    if len(series.views) < 2:
        raise InputError(f"{found} is a single {KIND} view; the other files of its scan have to be in the same folder.")
    if missing := _missing_views(found, series):
        notes.append(f"{missing} of {missing + len(series.views)} views are missing.")
    if (position := header.text("PatientPosition")) not in POSITIONS:
        notes.append("The files do not say how the patient lay, so head first and supine is assumed.")
    sign, roll_deg = POSITIONS.get(position, POSITIONS["HFS"])
    with reading(header.path, KIND):
        nominal, mu_water = _nominal_geometry(found, series, sign, roll_deg), float(header.text("water") or 0)
    projections = _Projections(series, nominal, sign)
    if error := _centre_error(projections):
        projections = replace(projections, nominal=replace(nominal, centre_bin=nominal.centre_bin + error))
        stated = header.floats("central element")[0]
        notes.append(
            f"Opposite rays put the central column at {stated - sign * error:g}, not at the stated {stated:g}."
        )
    if len(projections.spots) > 1:
        notes.append(f"Rebinned the views of {len(projections.spots)} focal spots onto one path.")
    geometry = projections.geometry
    # Without pixel_mm, another image_size still spans the field.
    settings = {key: getattr(geometry, key) for key in GEOMETRY_KEYS if key != "pixel_mm"} | _grid(geometry)
    settings |= {key: value for key, value in (("photons", projections.photons), ("mu_water", mu_water)) if value}
    settings["study"] = {keyword: header.text(keyword) for keyword in STUDY_KEYWORDS if header.text(keyword)}
    return Recording(
        projections.line_integrals,
        "line integrals",
        settings,
        exposure=projections.exposure,
        notes=tuple(notes),
        files=tuple(view.path for view in series.views),
    )
