"""TIFF stacks in ImageJ's layout: the slices lie one after another, so Fiji opens them at any size."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

from ..errors import InputError
from ..stack import LazyStack, Slices, mapped_part
from ..volume import Volume
from .faults import reading
from .image_names import is_own_tiff
from .volume_record import RECORD_KEY, RECORD_VERSION, record_of, recorded_volume, voxel_size, warn_if_uneven

KIND = "a TIFF stack"
VALUES = np.dtype("<f4")
# A TIFF's offsets have 32 bits, and each slice's directory needs room too. Past that, ImageJ keeps only the first.
MOST_PAGED_BYTES = 2**32 - 2**25


def read_tiff_stack(path: Path) -> Volume:
    if not is_own_tiff(path):
        raise InputError(
            f"{path} is a TIFF that sparsect did not write, so its unit and position are unknown. "
            "Convert an image to NIfTI or DICOM, or give a sinogram to `sparsect reconstruct`."
        )
    with reading(path, KIND), tifffile.TiffFile(path) as tiff:
        first, metadata = tiff.pages.first, tiff.imagej_metadata or {}
        shape, offset = (metadata["images"], *first.shape), first.dataoffsets[0]
        record = {
            name: json.loads(text) for name, text in (row.split(" = ", 1) for row in metadata["Info"].split("\n"))
        }
        if path.stat().st_size < offset + math.prod(shape) * VALUES.itemsize:
            raise ValueError(f"it is too short for {shape[0]} slices")
    stack = LazyStack.by_views(shape, partial(mapped_part, path.open("rb"), offset, shape, VALUES))
    return recorded_volume(path, KIND, record, stack, path)


@contextmanager
def tiff_stack_writer(path: Path, volume: Volume) -> Iterator[Callable[[Slices], object]]:
    """Yield a function that appends slabs to a float32 stack with `volume`'s voxel size."""
    warn_if_uneven(volume)
    depth, height, width = voxel_size(volume)
    metadata = {
        RECORD_KEY: RECORD_VERSION,
        "axes": "ZYXS",  # or a single column would pass for the samples
        "spacing": depth,
        "unit": "mm" if volume.calibrated else "pixel",
        "Info": "\n".join(f"{name} = {json.dumps(value)}" for name, value in record_of(volume).items()),
    }
    place = tifffile.imwrite(
        path,
        shape=(*volume.shape, 1),
        dtype=VALUES,
        byteorder="<",
        imagej=True,
        truncate=math.prod(volume.shape) * VALUES.itemsize > MOST_PAGED_BYTES,
        resolution=(1 / width, 1 / height),
        metadata=metadata,
        returnoffset=True,
    )
    assert place
    with path.open("r+b") as file:
        file.seek(place[0])
        yield lambda slab: file.write(np.ascontiguousarray(slab, VALUES).data.cast("B"))
