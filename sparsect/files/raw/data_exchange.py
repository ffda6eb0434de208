"""Data Exchange, the HDF5 layout of TomoPy and of many synchrotron beamlines."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from ...geometry import MAX_SIDE
from ...stack import check_size
from ..recording import Recording
from . import hdf5
from .frames import Frames
from .row_cache import field_stack, row_stack

ROTATION = "process/acquisition/rotation"
NO_ANGLES = "The file states no angles, so the views are taken to span 180° or 360°; --arc or --angles says otherwise."


def _first(group: h5py.Group, *names: str) -> float | None:
    stated = (hdf5.degrees(group.get(name)) for name in names)
    return next((float(values[0]) for values in stated if values.size), None)


def _angles(file: h5py.File, views: int) -> tuple[dict[str, Any], tuple[str, ...]]:
    theta = hdf5.degrees(file["exchange"].get("theta"))
    # A scan that was stopped leaves theta empty, or all zeros.
    if theta.size and (theta.any() or views == 1):
        return {"angles_deg": theta}, ()
    if rotation := file.get(ROTATION):
        start = _first(rotation, "rotation_start", "start") or 0.0
        step = _first(rotation, "rotation_step", "step", "angular_step")
        end, span = _first(rotation, "rotation_end", "end"), _first(rotation, "range", "angle_range")
        if not step and (span := span or (end is not None and end - start)):
            step = span / max((_first(rotation, "num_angles") or views) - 1, 1)
        if step:
            return {"angles_deg": start + step * np.arange(views)}, (f"Took the angles from /{ROTATION}.",)
    return {"arc_deg": 180}, (NO_ANGLES,)


def open_data_exchange(file: h5py.File, path: Path) -> Recording:
    exchange = file["exchange"]
    data = hdf5.linked(exchange, "data", path)
    if not isinstance(data, h5py.Dataset) or data.ndim != 3:
        raise InputError(f"{path} is not in the Data Exchange layout: it has no 3D /exchange/data.")
    by_sinogram = hdf5.text(data.attrs.get("axes", "")).startswith("y:")
    check_size(path, data.shape if by_sinogram else (data.shape[1], data.shape[0], data.shape[2]), MAX_SIDE)
    projections, files = hdf5.dataset_frames(data, path, by_sinogram), [path, *hdf5.files_of(data)]

    def field(name: str) -> Frames | None:
        if (dataset := hdf5.linked(exchange, name, path)) is None or not dataset.size:
            return None
        axes = hdf5.text(dataset.attrs.get("axes", ""))
        frames = hdf5.dataset_frames(dataset, path, axes.startswith("y:") if axes else by_sinogram)
        if frames.shape[1:] != projections.shape[1:] or len(frames) > MAX_SIDE:
            raise InputError(f"{name} in {path} has shape {dataset.shape}, while the projections have {data.shape}.")
        files.extend(hdf5.files_of(dataset))
        return frames

    flats, darks = field("data_white"), field("data_dark")
    settings, notes = _angles(file, len(projections))
    return Recording(
        row_stack(projections),
        "counts" if flats else "unknown",
        settings,
        field_stack(flats),
        field_stack(darks),
        notes=notes,
        files=tuple(dict.fromkeys(files)),
    )
