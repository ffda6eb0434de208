"""Opens a scan in any supported format."""

import logging
import math
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..checks import numbers, positive
from ..corrections.rotation_axis import find_centre_bin, find_direction
from ..errors import InputError, unknown_name
from ..geometry import ConeBeam, Geometry, make_geometry
from ..geometry.beams import whole_side
from ..scan import Scan
from ..stack import LazyStack
from ..volume import Placement
from .atomic import absolute_paths
from .faults import PathName, existing, reading
from .mistakes import check_angles, check_turns, checked_stack
from .scan_file import GEOMETRY_KEYS, check_scan_size, open_scan_file, stored_stack

log = logging.getLogger(__name__)

OPTIONS = (*GEOMETRY_KEYS, "arc_deg", "slice_mm", "photons", "mu_water")


def _open(path: Path, cone: bool) -> tuple[LazyStack, dict[str, Any]]:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return open_scan_file(path, cone)
    from . import projections, tiff_folder  # h5py and tifffile, which a scan file does not need

    if path.is_dir():
        return tiff_folder.open_tiff_folder(path)
    if suffix in (".h5", ".hdf5", ".hdf"):
        return projections.open_data_exchange(path)
    if suffix in projections.TIFF_SUFFIXES:
        return projections.open_tiff_sinogram(path), {}
    with reading(path, "a NumPy array"):
        return stored_stack(path.open("rb"), path.stat().st_size, path, cone=cone), {}


def is_scan(path: PathName) -> bool:
    """Whether the name is that of projections and not of images."""
    found, tiff = Path(path).expanduser(), (".tif", ".tiff")
    if found.is_dir():
        return any(item.suffix.lower() in tiff for item in found.rglob("*"))
    return found.suffix.lower() in (".npz", ".npy", ".h5", ".hdf5", ".hdf", *tiff)


def _read_angles(path: Path) -> Any:
    with reading(path, "a list of angles"):
        return np.load(path) if path.suffix == ".npy" else np.loadtxt(path, encoding="utf-8-sig")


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


def _find_axis(stack: LazyStack, geometry: Geometry, either_direction: bool) -> Geometry:
    """From the middle slice, or from a cone's row in the plane of its source, which may lie between two."""
    row, plane = float(len(stack) // 2), geometry
    if isinstance(geometry, ConeBeam):
        if geometry.helix:
            raise InputError("The rotation axis cannot be found from a helix; give it with --centre-bin.")
        row, plane = min(max(geometry.centre_row, 0), len(stack) - 1), geometry.fan
    views = stack[math.floor(row) : math.ceil(row) + 1].mean(0)
    plane = find_direction(views, plane) if either_direction else plane
    centre_bin = find_centre_bin(views, plane)
    log.info("Estimated the rotation axis at bin %.2f; --centre-bin overrides it.", centre_bin)
    return replace(geometry, angles_deg=plane.angles_deg, centre_bin=centre_bin)


def _placement(path: Path, settings: dict[str, Any], slices: int, geometry: Geometry) -> Placement:
    regular = Placement.regular(slices, positive("slice_mm", settings.get("slice_mm", geometry.spacing_mm[0])))
    centres = numbers("slice_centres_mm", settings.get("slice_centres_mm", regular.centres_mm))
    orientation = numbers("orientation", settings.get("orientation", regular.orientation))
    if centres.size != 3 * slices:
        raise InputError(f"{path} has {slices} slices but {centres.size // 3} slice_centres_mm; cut both alike.")
    if orientation.size != 6 or abs(np.linalg.norm(np.cross(*orientation.reshape(2, 3))) - 1) > 0.01:
        raise InputError(f"orientation in {path} must be two perpendicular unit vectors.")
    sources = absolute_paths([*settings.get("files", [path]), settings.get("angles_file")])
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


def read_scan(path: PathName, **options: Any) -> Scan:
    """Open a scan file, Data Exchange HDF5, a bare `.npy` or TIFF sinogram, or a folder of TIFF projections.

    `options` are scan-file keys, and win over the file's. `arc_deg` spreads the views evenly, `angles_deg` may
    name a text or `.npy` file, and `centre_bin="auto"` estimates the rotation axis.
    """
    found, options = existing(path), {name: value for name, value in options.items() if value is not None}
    for name in options.keys() - set(OPTIONS):
        raise unknown_name("option", name, OPTIONS)
    if not is_scan(found):
        from .images import read_volume

        read_volume(found)  # names what the file is, if it is no image either
        raise InputError(f"{found} is an image, which holds no projections; make a scan with `sparsect simulate`.")
    if found.is_dir() and not {"source_origin_mm", "source_detector_mm", "bin_mm"} <= options.keys():
        raise InputError(f"For {found}, give the scanner's --source-origin-mm, --source-detector-mm and --bin-mm.")
    stack, stored = _open(found, cone="row_mm" in options)
    if "row_mm" in stored and options.keys() & {"slices", "slice_mm"}:
        stored = _resliced(stored, options)
    elif "slice_mm" in options:
        stored.pop("slice_centres_mm", None)
    settings = stored | options
    if found.is_dir():
        settings.setdefault("row_mm", settings["bin_mm"])
        if "centre_row" in settings:  # as a viewer shows it, from the top of the pictures
            settings["centre_row"] = len(stack) - 1 - numbers("centre_row", settings["centre_row"])
    cone = "row_mm" in settings
    check_scan_size(found, stack.shape, cone)
    if cone and "bin_mm" not in settings:
        raise InputError("row_mm makes this a cone beam, which also needs bin_mm (--bin-mm).")
    if isinstance(angles := options.get("angles_deg"), str | PathLike):
        settings |= {"angles_deg": _read_angles(existing(angles)), "angles_file": angles}
    guessed_angles = "angles_deg" not in options and ("arc_deg" in options or "angles_deg" not in stored)
    if guessed_angles:
        if "arc_deg" not in settings:
            raise InputError(f"{found} does not record its angles; give --arc (180 or 360, say) or --angles.")
        settings["angles_deg"] = np.arange(stack.shape[1]) * settings["arc_deg"] / settings.get("steps", stack.shape[1])
    estimate_axis = isinstance(settings.get("centre_bin"), str) and settings["centre_bin"] == "auto"
    if estimate_axis:
        del settings["centre_bin"]
    geometry = _geometry(found, settings, stack.shape)
    mu_water = positive("mu_water", settings["mu_water"]) if "mu_water" in settings else None
    checked = checked_stack(found, stack, geometry, mu_water)
    if estimate_axis:
        geometry = _find_axis(checked, geometry, either_direction=guessed_angles and found.is_dir())
    placement = _placement(found, settings, geometry.shape[0] if cone else len(stack), geometry)
    simulated, study = bool(settings.get("simulated")), settings.get("study", {})
    return Scan(checked, geometry, placement, settings.get("photons"), mu_water, simulated, "bin_mm" in settings, study)
