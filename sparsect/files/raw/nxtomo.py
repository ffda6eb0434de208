"""NeXus NXtomo: projections, flats and darks in one array, told apart by `image_key`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from ..recording import Recording
from ..scan_file import check_scan_size
from . import hdf5
from .row_cache import field_stack, row_stack

PROJECTION, FLAT, DARK = 0, 1, 2
ALIGNMENT = -1  # ESRF's mark, in image_key_control, of the views taken on the way back
DEPTH = 4  # entry, subentry, instrument, detector
ANGLE_WORDS = ("rotation", "theta", "omega", "angle", "rot")
LEAST_MAGNIFICATION = 1.01  # a synchrotron's source is so far away that its beam is parallel


def _groups(group: h5py.Group, depth: int) -> Iterator[tuple[h5py.Group, ...]]:
    """Each group below this one, after those that lead to it. Links make a group's own `parent` unreliable."""
    for name in group if depth else ():
        if isinstance(member := group.get(name), h5py.Group):
            yield (member,)
            yield from ((member, *rest) for rest in _groups(member, depth - 1))


def find_detectors(file: h5py.File) -> list[tuple[h5py.Group, h5py.Group]]:
    """The entry and the detector of each scan in the file."""
    chains = [chain for chain in _groups(file, DEPTH) if "image_key" in chain[-1] and "data" in chain[-1]]
    found: dict[h5py.Group, tuple[h5py.Group, h5py.Group]] = {}
    # A subentry or an NXdata group repeats its entry's detector, so the deepest one stands for all.
    for chain in sorted(chains, key=len):
        found[chain[0]] = chain[max(len(chain) - 3, 0)], chain[-1]
    return list(found.values())


def _angles(entry: h5py.Group, keys: Any) -> Any:
    """Of the projections. Diamond's files name the stage's motor, in the NXdata group, in place of rotation_angle."""
    groups = [group for (group,) in _groups(entry, 1)]
    stated = [group.get("rotation_angle") for group in groups]
    motors = [
        group.get(name) for group in groups for name in group if any(word in name.lower() for word in ANGLE_WORDS)
    ]
    for dataset in *stated, *motors:
        angles = hdf5.degrees(dataset)
        angles = angles[keys == PROJECTION] if len(angles) == len(keys) else angles
        if len(angles) == np.sum(keys == PROJECTION) and np.ptp(angles) > 0:
            return angles
    return None


def _lengths(entry: h5py.Group, detector: h5py.Group) -> dict[str, float]:
    """NXtomo measures both distances from the sample."""
    if not (bin_mm := hdf5.length_mm(detector.get("x_pixel_size"))):
        return {}
    row_mm = hdf5.length_mm(detector.get("y_pixel_size")) or bin_mm
    behind, before = hdf5.length_mm(detector.get("distance")), hdf5.length_mm(entry.get("instrument/source/distance"))
    if before and behind and (before + behind) / before > LEAST_MAGNIFICATION:
        return {"bin_mm": bin_mm, "row_mm": row_mm, "source_origin_mm": before, "source_detector_mm": before + behind}
    return {"bin_mm": bin_mm} | ({} if row_mm == bin_mm else {"slice_mm": row_mm})


def open_nxtomo(entry: h5py.Group, detector: h5py.Group, path: Path) -> Recording:
    data, keys = hdf5.linked(detector, "data", path), hdf5.numbers_in(hdf5.linked(detector, "image_key", path))
    if not isinstance(data, h5py.Dataset) or data.ndim != 3:
        raise InputError(f"{path} has no 3D data in {detector.name}; a link to it may be broken.")
    if len(keys) != len(data):
        raise InputError(f"{path} has {len(data)} frames but {len(keys)} values in image_key.")
    if len(control := hdf5.numbers_in(detector.get("image_key_control"))) == len(keys):
        keys[control == ALIGNMENT] = ALIGNMENT
    views, flats, darks = (np.flatnonzero(keys == key) for key in (PROJECTION, FLAT, DARK))
    if not views.size:
        raise InputError(f"{path} holds no projections: none of its frames has image_key 0.")
    settings: dict[str, Any] = _lengths(entry, detector)
    check_scan_size(path, (data.shape[1], len(views), data.shape[2]), "row_mm" in settings)
    if (angles := _angles(entry, keys)) is not None:
        settings["angles_deg"] = angles
    files, frames = (path, *hdf5.files_of(data)), hdf5.dataset_frames(data, path)
    unused = len(keys) - len(views) - len(flats) - len(darks)
    return Recording(
        row_stack(frames.take(views)),
        "counts" if flats.size else "unknown",
        settings,
        field_stack(frames.take(flats)),
        field_stack(frames.take(darks)),
        either_direction="row_mm" in settings,
        notes=(f"Left out {unused} frames that are marked as invalid or for alignment.",) if unused else (),
        files=tuple(dict.fromkeys(files)),
    )
