"""A folder with a TIFF picture per view, as laboratory cone-beam scanners save them."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import tifffile
from natsort import natsorted
from numpy.typing import NDArray

from ..errors import InputError
from ..stack import LazyStack, Slices, Views, empty_part, scratch_file
from .faults import reading
from .projections import DEAD_SHARE, SWAPPED_FIELDS, TIFF_SUFFIXES, line_integrals
from .scan_file import check_scan_size

# With the short names that FleX-ray (di, io) and neutron beamlines (dc, ob) use.
DARK = re.compile(r"dark|offset|(^|[^a-z])(di|dc|df)([^a-z]|$)", re.IGNORECASE)
FLAT = re.compile(r"flat|white|bright|gain|open|(^|[^a-z])(io|ob|ff|air|refs?)([^a-z]|$)", re.IGNORECASE)
LIT_PERCENTILE = 90  # of a flat field, which is in the beam however narrow the collimator leaves it


class Picture(NamedTuple):
    """Where a picture's plain pixels lie, so that some of its rows can be read without the others."""

    file: Path | IO[bytes]
    dtype: np.dtype[Any]
    offset: int
    shape: tuple[int, ...]

    def rows(self, numbers: NDArray[np.intp]) -> NDArray[Any]:
        return np.memmap(self.file, self.dtype, "r", self.offset, self.shape)[numbers]


def _sort_files(folder: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """The views in order, the flats and the darks."""
    files = natsorted(item for item in folder.rglob("[!.]*") if item.suffix.lower() in TIFF_SUFFIXES)
    darks = [file for file in files if DARK.search(str(file.relative_to(folder)))]
    flats = [file for file in files if FLAT.search(str(file.relative_to(folder))) and file not in darks]
    fields = {*darks, *flats}
    views = [file for file in files if file not in fields]
    if not flats or len(views) < 2:
        raise InputError(f"{folder} needs projections and flat fields, the flats with `flat` in their name or folder.")
    if len(series := {re.sub(r"\d+", "#", str(file.relative_to(folder))) for file in views}) > 1:
        raise InputError(
            f"{folder} holds more than one series of TIFFs ({', '.join(sorted(series)[:4])}); move the others out."
        )
    counters = np.array([int(["0", *re.findall(r"\d+", file.stem)][-1]) for file in views])
    if (steps := np.diff(counters)).min() == 1 < steps.max():
        raise InputError(f"A projection is missing after {views[steps.argmax()]}, which would shift all later angles.")
    return views, flats, darks


def _pictures(files: list[Path], shape: tuple[int, ...], scratch: Callable[[], IO[bytes]]) -> Iterator[Picture]:
    """Compressed and tiled ones are decoded once, into `scratch`, and not again for each block of rows."""
    for path in files:
        with reading(path, "a TIFF image"), tifffile.TiffFile(path) as tiff:
            series = tiff.series[0]
            if series.shape[-2:] != shape:
                raise InputError(f"{path} has shape {series.shape}, while the projections have {shape}.")
            offset, dtype = series.dataoffset, series.dtype.newbyteorder(tiff.byteorder)
            if offset is not None and offset + series.nbytes > tiff.filehandle.size:
                raise ValueError("it ends before its last row")
            decoded = series.asarray().astype(dtype, copy=False) if offset is None else None
        file: Path | IO[bytes] = path
        if decoded is not None:
            file = scratch()
            offset = file.tell()
            file.write(decoded.tobytes())
            file.flush()
        assert offset is not None
        for start in range(offset, offset + series.nbytes, shape[0] * shape[1] * dtype.itemsize):
            yield Picture(file, dtype, start, shape)


def _mean(pictures: list[Picture], shape: tuple[int, ...]) -> Slices:
    total = sum((picture.rows(np.arange(shape[0])) for picture in pictures), np.zeros(shape))
    return (total / max(len(pictures), 1)).astype(np.float32)


def _nearest_lit_rows(beam: Slices) -> NDArray[np.intp]:
    """For each row, itself. One that is dead or behind a collimator gets the nearest that the beam reaches."""
    alive = beam > DEAD_SHARE * np.percentile(beam, LIT_PERCENTILE).clip(min=0)
    if not (lit := np.flatnonzero(alive.mean(1) >= 0.5)).size:
        raise InputError(SWAPPED_FIELDS)
    return lit[np.rint(np.interp(np.arange(len(beam)), lit, np.arange(len(lit)))).astype(int)]


def _repeats_first_view(last_but_one: Slices, last: Slices, first: Slices, second: Slices) -> bool:
    """Many scanners end a turn that way. The two are then alike, and each is one step from the other's neighbour."""
    pairs = np.array([last - first, last - last_but_one, first - second, first - last_but_one, last - second])
    across, before, after, *swapped = np.square(pairs).mean(1)
    return bool(across < 0.6 * min(before, after) and sum(swapped) < 1.5 * (before + after))


def open_tiff_folder(folder: Path) -> tuple[LazyStack, dict[str, Any]]:
    """(detector rows, views, bins). Pictures run from the top down and z upwards, so their last row comes first."""
    groups = _sort_files(folder)
    with reading(groups[0][0], "a TIFF image"), tifffile.TiffFile(groups[0][0]) as first:
        size = first.pages.first.shape
    if len(size) != 2:
        raise InputError(f"{groups[0][0]} is not a grey-value projection: its shape is {size}.")
    check_scan_size(folder, (size[0], len(groups[0]), size[1]), cone=True)
    scratch = cache(scratch_file)
    pictures, flats, darks = (list(_pictures(files, size, scratch)) for files in groups)
    flat, dark, shape = _mean(flats, size), _mean(darks, size), (size[0], len(pictures), size[1])
    picture_rows = _nearest_lit_rows(flat - dark)[::-1]

    def read(start: int, stop: int, views: Views) -> Slices:
        part, rows = empty_part(shape, start, stop, views), picture_rows[start:stop]
        with reading(folder, "a folder of TIFF images"):
            for place, view in enumerate(np.arange(shape[1])[views]):
                part[:, place] = pictures[view].rows(rows)
        for counts, row in zip(part[:, None], rows[:, None], strict=True):
            counts[:] = line_integrals(counts, flat[row], dark[row])
        return part

    ends = read((size[0] - 1) // 2, size[0] // 2 + 1, np.array([-2, -1, 0, 1])).mean(0)
    steps_taken = shape[1] - _repeats_first_view(*ends)
    sources = [file for files in groups for file in files]
    return LazyStack.by_views(shape, read), {"centre_bin": "auto", "steps": steps_taken, "files": sources}
