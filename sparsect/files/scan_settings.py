"""From what a scan's files state and the user's options to its geometry and placement."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..checks import numbers, positive
from ..errors import InputError
from ..geometry import ConeBeam, Geometry, make_geometry
from ..geometry.beams import whole_side
from ..volume import Placement
from .atomic import absolute_paths
from .faults import existing
from .mistakes import check_angles, check_turns
from .raw import read_angles
from .recording import Recording
from .scan_file import GEOMETRY_KEYS


def geometry_of(path: Path, settings: dict[str, Any], shape: tuple[int, ...]) -> Geometry:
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


def placement_of(path: Path, settings: dict[str, Any], slices: int, geometry: Geometry) -> Placement:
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


def settings_of(recording: Recording, options: dict[str, Any]) -> dict[str, Any]:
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
    if isinstance(word := settings.get("centre_bin"), str) and word in ("auto", "middle"):
        settings["centre_bin"] = (recording.stack.shape[2] - 1) / 2
    if isinstance(angles := options.get("angles_deg"), str | PathLike):
        settings |= {"angles_deg": read_angles(existing(angles), recording.stack.shape[1]), "angles_file": angles}
    return settings
