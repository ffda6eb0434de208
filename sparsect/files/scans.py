"""Opens a scan in any supported format."""

import logging
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..checks import numbers, positive
from ..corrections.correction import Unknown, complete, correct
from ..corrections.flat_field import normalised
from ..corrections.rotation_axis import closes_turn, repeats_first_view
from ..corrections.truncation import meets_object
from ..errors import InputError, unknown_name
from ..geometry import ConeBeam, Geometry, make_geometry
from ..geometry.beams import whole_side
from ..geometry.coverage import field_radius_mm
from ..methods.working_grid import SIGNAL, with_room
from ..scan import Scan
from ..stack import LazyStack, read_part, spread_numbers
from ..volume import Placement
from .atomic import absolute_paths
from .faults import PathName, existing
from .mistakes import check_angles, check_axes, check_turns, checked_stack, kind_of_values, sample_of
from .raw import is_scan, open_recording, read_angles
from .recording import Recording
from .scan_file import GEOMETRY_KEYS, check_scan_size, open_scan_file

log = logging.getLogger(__name__)

OPTIONS = (*GEOMETRY_KEYS, "arc_deg", "slice_mm", "photons", "mu_water", "axis")
CLASSIFIED_ROWS = 9


def _open(path: Path, options: dict[str, Any]) -> Recording:
    if not is_scan(path):
        from .images import read_volume

        read_volume(path)  # names what the file is, if it is no image either
        raise InputError(f"{path} is an image, which holds no projections; make a scan with `sparsect simulate`.")
    if not _is_scan_file(path):
        return open_recording(path, "row_mm" in options, options.get("axis"))
    stack, settings = open_scan_file(path, "row_mm" in options)
    return Recording(stack, "line integrals", settings, files=(path,))


def _is_scan_file(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _line_integrals(recording: Recording) -> tuple[LazyStack, str]:
    """And what the files hold in their place."""
    stack, kind = recording.stack, str(recording.values)
    if kind == "unknown":
        kind = kind_of_values(sample_of(stack, CLASSIFIED_ROWS))
    if kind == "counts":
        return normalised(stack, recording.flats, recording.darks, recording.white_level), kind
    if kind == "negated":
        return LazyStack.by_views(stack.shape, lambda *part: -read_part(stack, *part)), kind
    return stack, kind


def _even_angles(stack: LazyStack, arc_deg: float, stated: bool, may_repeat: bool) -> tuple[Any, list[str]]:
    """An arc that the user `stated` leaves out its end. A format's default half turn has it, if it is no full one."""
    views = stack.shape[1]
    if views < 4 or (stated and not may_repeat):
        return np.arange(views) * arc_deg / views, []
    rows, chosen = spread_numbers(len(stack), 5).tolist(), np.array([0, 1, views // 2, views - 2, views - 1])
    ends = np.nan_to_num(np.hstack([read_part(stack, row, row + 1, chosen)[0] for row in rows]))
    if not stated and not closes_turn(ends):
        return np.linspace(0, arc_deg, views), []
    arc_deg, repeats = arc_deg if stated else 360, repeats_first_view(ends)
    notes = ["The last view runs on into the first, so they span 360°."] * (not stated)
    repeats &= arc_deg % 360 == 0
    return np.linspace(0, arc_deg, views, endpoint=repeats), notes + ["The last view repeats the first."] * repeats


def _geometry(path: Path, settings: dict[str, Any], shape: tuple[int, ...]) -> Geometry:
    given = {"bins": shape[2], "bin_mm": 1.0} | {name: settings[name] for name in GEOMETRY_KEYS if name in settings}
    angles = numbers("angles_deg", given["angles_deg"])
    check_angles(path, angles, shape, "row_mm" in given)
    if "row_mm" not in given:
        return make_geometry(**given)
    given |= {"detector_rows": shape[0], "slice_mm": settings.get("slice_mm")}
    if "source_z_mm" in given:
        level = make_geometry(**given | {"source_z_mm": None})
        assert isinstance(level, ConeBeam)
        check_turns(path, angles, numbers("source_z_mm", given["source_z_mm"]), level.axis_height_mm)
    return make_geometry(**given)


def _widened(scan: Scan) -> Scan:
    """Half-acquisition sees more than the detector's width, and the default grid has to hold that."""
    geometry = scan.geometry
    half_mm = min(np.multiply(geometry.shape, geometry.spacing_mm)[-2:]) / 2
    beyond = torch.from_numpy(np.abs(geometry.rays()[1]) > half_mm).expand(geometry.views, -1)
    if not geometry.is_offset_scan or not meets_object(scan.samples, beyond, SIGNAL):
        return scan
    return replace(scan, geometry=with_room(geometry, field_radius_mm(geometry)))


def _placement(path: Path, settings: dict[str, Any], slices: int, geometry: Geometry) -> Placement:
    regular = Placement.regular(slices, positive("slice_mm", settings.get("slice_mm", geometry.spacing_mm[0])))
    centres = numbers("slice_centres_mm", settings.get("slice_centres_mm", regular.centres_mm))
    orientation = numbers("orientation", settings.get("orientation", regular.orientation))
    if centres.size != 3 * slices:
        raise InputError(f"{path} has {slices} slices but {centres.size // 3} slice_centres_mm; cut both alike.")
    if orientation.size != 6 or abs(np.linalg.norm(np.cross(*orientation.reshape(2, 3))) - 1) > 0.01:
        raise InputError(f"orientation in {path} must be two perpendicular unit vectors.")
    sources = absolute_paths([*settings["files"], settings.get("angles_file")])
    return Placement(centres.reshape(-1, 3), orientation.reshape(2, 3), regular.slice_mm, sources)


def _resliced(stored: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """A cone-beam file's keys with the slices that `options` ask for, over the same height and in the same place."""
    changed = {name: value for name, value in stored.items() if name not in ("slices", "slice_centres_mm")}
    if not {"slices", "slice_mm"} <= stored.keys():
        return changed
    stored_mm = positive("slice_mm", stored["slice_mm"])
    slice_mm = positive("slice_mm", options.get("slice_mm", stored_mm))
    spanning = max(1, round(positive("slices", stored["slices"]) * stored_mm / slice_mm))
    changed["slices"] = slices = whole_side("slices", options.get("slices", spanning))
    centres = numbers("slice_centres_mm", stored.get("slice_centres_mm", ()))
    if centres.size > 3 and centres.size % 3 == 0:
        first, last, steps = centres[:3], centres[-3:], centres.size // 3 - 1
        offsets = (np.arange(slices) - (slices - 1) / 2) * slice_mm / stored_mm
        changed["slice_centres_mm"] = (first + last) / 2 + offsets[:, None] * (last - first) / steps
    return changed


def _settings(recording: Recording, options: dict[str, Any]) -> dict[str, Any]:
    """The files' settings under the user's."""
    stored = dict(recording.settings)
    if "row_mm" in stored and options.keys() & {"slices", "slice_mm"}:
        stored = _resliced(stored, options)
    elif "slice_mm" in options:
        stored.pop("slice_centres_mm", None)
    if "arc_deg" in options:
        stored.pop("angles_deg", None)
    settings = stored | options | {"files": recording.files}
    if recording.top_down and "source_origin_mm" in settings:
        if "bin_mm" not in settings:
            raise InputError("A cone beam's pictures also need the size of their pixels: give bin_mm (--bin-mm).")
        settings.setdefault("row_mm", settings["bin_mm"])
        if "centre_row" in options:  # as a viewer shows it, from the top of the pictures
            settings["centre_row"] = len(recording.stack) - 1 - numbers("centre_row", options["centre_row"])
    if "row_mm" in settings and "bin_mm" not in settings:
        raise InputError("row_mm makes this a cone beam, which also needs bin_mm (--bin-mm).")
    if isinstance(angles := options.get("angles_deg"), str | PathLike):
        settings |= {"angles_deg": read_angles(existing(angles), recording.stack.shape[1]), "angles_file": angles}
    return settings


def read_scan(path: PathName, corrections: bool = True, **options: Any) -> Scan:
    """Open a scan file, a bare sinogram, or the files of a scanner or beamline.

    `options` are scan-file keys, and win over the file's. `arc_deg` spreads the views evenly, `angles_deg` may
    name a text or `.npy` file, `axis` says how it lies in pictures, and `centre_bin="auto"` estimates its place.
    Raw data come with their `corrections`. A scan file comes as it is, and gets them when it is reconstructed.
    """
    found, options = existing(path), {name: value for name, value in options.items() if value is not None}
    for name in options.keys() - set(OPTIONS):
        raise unknown_name("option", name, OPTIONS)
    recording, scan_file = _open(found, options), _is_scan_file(found)
    for note in recording.notes:  # they may name files, and so stay out of the scan's own
        log.info("%s", note)
    settings = _settings(recording, options)
    check_scan_size(found, recording.stack.shape, cone := "row_mm" in settings)
    stack, kind = _line_integrals(recording)
    counts, notes = kind == "counts", []
    if kind == "negated":
        notes.append("The values were negative, so the logarithm's missing minus sign was put in.")
    elif counts and recording.flats is None and not recording.white_level:
        notes.append("The values are counts or transmission without a flat field, so the brightest stand for air.")
    if not (counted := "angles_deg" in settings):
        if "arc_deg" not in settings:
            raise InputError(f"{found} does not record its angles; give --arc (180 or 360, say) or --angles.")
        arc_deg = float(numbers("arc_deg", settings["arc_deg"])[0])
        settings["angles_deg"], more = _even_angles(stack, arc_deg, "arc_deg" in options, counts or recording.top_down)
        notes += more
    asked = isinstance(word := settings.get("centre_bin"), str) and word == "auto"
    if asked:
        del settings["centre_bin"]
    elif isinstance(word, str) and word == "middle":
        settings["centre_bin"] = (stack.shape[2] - 1) / 2
    geometry = _geometry(found, settings, stack.shape)
    mu_water = positive("mu_water", settings["mu_water"]) if "mu_water" in settings else None
    if recording.exposure is None:  # a clinical scanner's are right, and slow to sample
        stack = checked_stack(found, stack, geometry, mu_water, strict=scan_file)
    if scan_file or (recording.values == "unknown" and not recording.top_down):
        check_axes(found, stack, geometry, counted)
    placement = _placement(found, settings, geometry.shape[0] if cone else len(stack), geometry)
    facts = settings.get("photons"), mu_water, bool(settings.get("simulated")), "bin_mm" in settings
    pending = corrections and recording.exposure is None
    scan = Scan(
        stack, geometry, placement, *facts, settings.get("study", {}), recording.exposure, tuple(notes), pending
    )
    if asked or not (scan_file or recording.exposure):
        # Someone has prepared bare line integrals, so their axis may well be in the middle.
        hint = recording.axis_hint if counts or asked else geometry.centre_bin
        direction = recording.either_direction and "angles_deg" not in options
        centre = "centre_bin" not in settings
        unknown = Unknown(centre, hint, direction, counts, counts and recording.flats is None)
        scan = correct(scan, unknown) if corrections else complete(scan, unknown)
    return scan if "image_size" in settings else _widened(scan)
