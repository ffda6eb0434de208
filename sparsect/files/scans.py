"""Opens a scan in any supported format, and names the usual mistakes in one."""

import logging
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..checks import numbers, positive
from ..corrections.rotation_axis import find_centre_bin, find_direction
from ..errors import InputError, unknown_name
from ..geometry import MAX_SIDE, Geometry, make_geometry
from ..scan import Scan
from ..stack import LazyStack, Slices, check_size
from ..volume import Placement
from .atomic import absolute_paths
from .faults import PathName, existing, reading
from .scan_file import GEOMETRY_KEYS, open_scan_file, stored_stack

log = logging.getLogger(__name__)

OPTIONS = (*GEOMETRY_KEYS, "arc_deg", "slice_mm", "photons", "mu_water")
DENSEST = 15  # times water, on average across the whole detector; steel is about as dense


def _open(path: Path) -> tuple[LazyStack, dict[str, Any]]:
    from . import projections  # h5py and tifffile, which a scan file does not need

    suffix = path.suffix.lower()
    if path.is_dir():
        return projections.open_tiff_folder(path)
    if suffix in (".h5", ".hdf5", ".hdf"):
        return projections.open_data_exchange(path)
    if suffix in projections.TIFF_SUFFIXES:
        return projections.open_tiff_sinogram(path), {}
    with reading(path, "a NumPy array"):
        return stored_stack(path.open("rb"), path.stat().st_size, path), {}


def is_scan(path: PathName) -> bool:
    """Whether the name is that of projections and not of images."""
    found, tiff = Path(path).expanduser(), (".tif", ".tiff")
    if found.is_dir():
        return any(item.suffix.lower() in tiff for item in found.rglob("*"))
    return found.suffix.lower() in (".npz", ".npy", ".h5", ".hdf5", ".hdf", *tiff)


def _read_angles(path: Path) -> Any:
    with reading(path, "a list of angles"):
        return np.load(path) if path.suffix == ".npy" else np.loadtxt(path, encoding="utf-8-sig")


def _check_angles(path: Path, angles: np.ndarray, shape: tuple[int, ...]) -> None:
    if angles.size != shape[1]:
        if angles.size in (shape[0], shape[2]):
            raise InputError(
                f"The sinogram's axes in {path} look swapped: it has {angles.size} angles, "
                f"so it should be (slices, {angles.size}, bins) and not {shape}."
            )
        raise InputError(f"{path} has {shape[1]} views but {angles.size} angles.")
    if angles.size > 2 and np.ptp(angles) < 2 * np.pi + 0.3:
        raise InputError(
            f"The angles for {path} span only {np.ptp(angles):.2f}, so they look like radians; give degrees."
        )


def _check_values(path: Path, slab: Slices, geometry: Geometry, mu_water: float | None) -> Slices:
    if not np.isfinite(slab).all():
        raise InputError(f"The sinogram in {path} holds NaN or infinity; replace those rays first.")
    profile, rim = slab.mean((0, 1), dtype=np.float64), max(1, geometry.bins // 32)
    edges = min(profile[:rim].mean(), profile[-rim:].mean())
    if geometry.views == geometry.bins > 8:
        # Every view has about the same sum, and the bins do not.
        by_view, by_bin = (slab[0].sum(axis).std() for axis in (1, 0))
        if by_view > 5 * by_bin and by_view > 0.1 * abs(slab[0].sum(1).mean()):
            raise InputError(f"The sinogram's axes in {path} look swapped: it should be (views, bins).")
    # Air lets the most through, so counts peak at the detector's edges, where line integrals are lowest.
    if edges > 0.5 and slab.min() >= 0 and edges > 1.05 * profile[len(profile) // 4 : -len(profile) // 4].mean():
        raise InputError(f"{path} looks like raw counts or transmission; give line integrals, -ln(counts / flat).")
    if mu_water and profile.max() > DENSEST * mu_water * geometry.bins * geometry.axis_bin_mm:
        raise InputError(
            f"{path} reaches {slab.max():.4g}, too much for line integrals with mu_water {mu_water:g} per mm. "
            "It may hold raw counts, or lengths in another unit."
        )
    return slab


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
    stack, stored = open_scan_file(found) if found.suffix.lower() == ".npz" else _open(found)
    check_size(found, stack.shape, MAX_SIDE)
    if "slice_mm" in options:
        stored.pop("slice_centres_mm", None)
    settings = stored | options
    if isinstance(angles := options.get("angles_deg"), str | PathLike):
        settings |= {"angles_deg": _read_angles(existing(angles)), "angles_file": angles}
    if found.is_dir() and not {"source_origin_mm", "source_detector_mm", "bin_mm"} <= settings.keys():
        raise InputError(f"For {found}, give the scanner's --source-origin-mm, --source-detector-mm and --bin-mm.")
    guessed_angles = "angles_deg" not in options and ("arc_deg" in options or "angles_deg" not in stored)
    if guessed_angles:
        if "arc_deg" not in settings:
            raise InputError(f"{found} does not record its angles; give --arc (180 or 360, say) or --angles.")
        settings["angles_deg"] = np.arange(stack.shape[1]) * settings["arc_deg"] / settings.get("steps", stack.shape[1])
    _check_angles(found, numbers("angles_deg", settings["angles_deg"]), stack.shape)
    estimate_axis = isinstance(settings.get("centre_bin"), str) and settings["centre_bin"] == "auto"
    if estimate_axis:
        del settings["centre_bin"]
    given = {name: settings[name] for name in GEOMETRY_KEYS if name in settings}
    geometry = make_geometry(**{"bins": stack.shape[2], "bin_mm": 1.0, **given})
    mu_water = positive("mu_water", settings["mu_water"]) if "mu_water" in settings else None
    checked = LazyStack(stack.shape, lambda low, high: _check_values(found, stack[low:high], geometry, mu_water))
    checked[:1]
    if estimate_axis:
        middle = checked[len(stack) // 2 : len(stack) // 2 + 1][0]
        if guessed_angles and found.is_dir():
            geometry = find_direction(middle, geometry)
        geometry = replace(geometry, centre_bin=find_centre_bin(middle, geometry))
        log.info("Estimated the rotation axis at bin %.2f; --centre-bin overrides it.", geometry.centre_bin)
    placement = _placement(found, settings, len(stack), geometry)
    simulated, study = bool(settings.get("simulated")), settings.get("study", {})
    return Scan(checked, geometry, placement, settings.get("photons"), mu_water, simulated, "bin_mm" in settings, study)
