"""What a TIFF stack or an OME-Zarr store records about its volume, beyond what its own format can say."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..checks import positive
from ..errors import InputError
from ..geometry import MAX_SIDE
from ..stack import LazyStack, Slices, check_size
from ..volume import Placement, Volume
from .atomic import absolute_paths
from .faults import reading

log = logging.getLogger(__name__)

RECORD_KEY = "sparsect"
RECORD_VERSION = 1


def record_of(volume: Volume) -> dict[str, Any]:
    """Plain values for JSON. The study's identifiers and the sources' paths stay out."""
    placement = volume.placement
    return {
        "format_version": RECORD_VERSION,
        "description": volume.description,
        "unit": volume.unit,
        "notes": list(volume.notes),
        "software": f"sparsect {__version__}, research use only",
        "pixel_mm": [float(mm) for mm in volume.spacing_mm],
        "slice_mm": float(placement.slice_mm),
        "orientation": placement.orientation.tolist(),
        "slice_centres_mm": placement.centres_mm.tolist(),
    }


def voxel_size(volume: Volume) -> list[float]:
    """Between slices, rows and columns."""
    return [float(step) for step in (volume.placement.slice_mm, *volume.spacing_mm)]


def warn_if_uneven(volume: Volume) -> None:
    if not volume.placement.is_even:
        log.warning(
            "The slices are unevenly spaced or have gaps. sparsect reads their positions back, but viewers show them "
            "evenly spaced. Name a folder as the output to get DICOM, where they do not."
        )


def recorded_volume(path: Path, kind: str, record: dict[str, Any], stack: LazyStack, source: Path) -> Volume:
    """The volume that `record_of` described. `source` is the file that an output would have to replace."""

    def read(start: int, stop: int) -> Slices:
        with reading(path, kind):
            slab = stack[start:stop]
        if not np.isfinite(slab).all():
            raise InputError(f"{path} lacks values, or holds NaN or infinity, in slices {start} to {stop - 1}.")
        return slab

    with reading(path, kind):
        if record["format_version"] > RECORD_VERSION:
            raise InputError(f"{path} has format version {record['format_version']}; upgrade sparsect to read it.")
        check_size(path, stack.shape, MAX_SIDE)
        centres = np.array(record["slice_centres_mm"], float).reshape(len(stack), 3)
        orientation = np.array(record["orientation"], float).reshape(2, 3)
        placement = Placement(centres, orientation, positive("slice_mm", record["slice_mm"]), absolute_paths([source]))
        height, width = (positive("pixel_mm", mm) for mm in record["pixel_mm"])
        unit, description, notes = str(record["unit"]), str(record["description"]), tuple(map(str, record["notes"]))
    return Volume(LazyStack(stack.shape, read), (height, width), placement, unit, description, notes=notes)
