"""What the HDF5 formats share: frames, links, text and units."""

import math
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers bitshuffle, Blosc, LZ4 and Zstandard)
import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..faults import reading
from ..scan_file import MAX_CONE_VIEWS
from .frames import Frames, Numbers

KIND = "an HDF5 file"
LEAST_READ_BYTES = 2**20  # small chunks are decoded together, since each call has its cost
MM = {"m": 1e3, "cm": 10, "mm": 1, "um": 1e-3, "µm": 1e-3, "μm": 1e-3, "micron": 1e-3, "nm": 1e-6}
MM |= {"meter": 1e3, "centimeter": 10, "millimeter": 1, "micrometer": 1e-3, "nanometer": 1e-6}


def open_file(path: Path) -> h5py.File:
    # With a chunk cache, HDF5 reads a whole plain chunk for one row of it.
    return h5py.File(path, rdcc_nbytes=0)


def text(value: Any) -> str:
    if isinstance(value, h5py.Dataset):
        value = value[()] if value.size == 1 else ""
    parts = np.ravel(value).tolist()
    return ":".join(part.decode(errors="replace") if isinstance(part, bytes) else str(part) for part in parts).strip()


def unit(dataset: h5py.Dataset) -> str:
    return text(dataset.attrs.get("units", dataset.attrs.get("unit", ""))).lower()


def numbers_in(dataset: Any) -> NDArray[np.float64]:
    """The values of a small dataset, and none if it is absent or holds something else."""
    if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "iuf" or not dataset.size:
        return np.empty(0)
    return np.ravel(dataset[()]).astype(float) if dataset.size <= 2 * MAX_CONE_VIEWS else np.empty(0)


def degrees(dataset: Any) -> NDArray[np.float64]:
    angles = numbers_in(dataset)
    return np.rad2deg(angles) if angles.size and unit(dataset).startswith("rad") else angles


def length_mm(dataset: Any) -> float | None:
    """Its size, if it has one value and a known unit."""
    values = numbers_in(dataset)
    if not values.size or not (scale := MM.get(unit(dataset).removesuffix("s").replace("metre", "meter"))):
        return None
    length = abs(float(np.median(values))) * scale
    return length if 0 < length < math.inf else None


def linked(group: h5py.Group, name: str, path: Path) -> Any:
    """`group[name]`, or None if there is no such name. A link to a file that was left behind is an error."""
    link = group.get(name, getlink=True)
    if (found := group.get(name)) is None and isinstance(link, h5py.ExternalLink):
        raise InputError(f"{path} keeps its {name} in {link.filename}, which is missing or lacks {link.path}.")
    return found


def files_of(dataset: h5py.Dataset) -> list[Path]:
    """The files that hold it. HDF5 would give zeros for a virtual dataset's missing source."""
    holder = Path(dataset.file.filename)
    names = {source.file_name for source in dataset.virtual_sources()} - {"."} if dataset.is_virtual else set()
    sources = []
    for name in sorted(names):
        places = [place for place in (holder.parent / name, holder.parent / Path(name).name) if place.exists()]
        if not places:
            raise InputError(f"{holder} keeps its frames in {name}, which is missing.")
        sources.append(places[0])
    return [holder, *sources]


def dataset_frames(dataset: h5py.Dataset, path: Path, by_sinogram: bool = False) -> Frames:
    """Of a dataset that is one frame, (frames, rows, bins), or `by_sinogram` (rows, frames, bins)."""
    if dataset.dtype.kind not in "iuf" or dataset.ndim not in (2, 3):
        raise InputError(f"{dataset.name} in {path} must be real frames, not {dataset.dtype} {dataset.shape}.")
    by_sinogram &= dataset.ndim == 3

    def in_order(sides: tuple[int, ...]) -> tuple[int, ...]:
        return (sides[1], sides[0], sides[2]) if by_sinogram else (1, *sides)[-3:]

    def run(first: int, end: int, low: int, high: int) -> NDArray[Any]:
        if dataset.ndim == 2:
            return dataset[low:high][None]
        return dataset[low:high, first:end].swapaxes(0, 1) if by_sinogram else dataset[first:end, low:high]

    def read(numbers: Numbers, low: int, high: int) -> NDArray[Any]:
        with reading(path, KIND):
            runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
            parts = [run(part[0], part[-1] + 1, low, high) for part in runs]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

    frames = Frames(in_order(dataset.shape), dataset.dtype, read)
    if dataset.is_virtual:
        return frames.unpacked()
    if dataset.chunks and dataset.id.get_create_plist().get_nfilters():
        depth, height, _ = in_order(dataset.chunks)
        chunk_bytes = depth * height * frames.shape[2] * frames.dtype.itemsize
        return frames.unpacked((depth, height * max(1, LEAST_READ_BYTES // chunk_bytes)))
    return frames
