"""The frames in TIFF and PNG files."""

import struct
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

from ...errors import InputError
from ...geometry import MAX_SIDE
from ...stack import check_size
from ..faults import reading
from .frames import Frames, Numbers

PNG_HEADER = struct.Struct(">8s8xIIBB")  # signature, width, height, bits, colour type
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_COLOURED = 2  # the flag in the colour type


class Picture(NamedTuple):
    """One frame of a file. Where it has an `offset`, plain pixels lie there, and any rows can be read alone."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int | None = None
    page_offset: int = 0
    plane: int = 0
    coloured: bool = False


def _is_png(path: Path) -> bool:
    return path.suffix.lower() == ".png"


def _kind(path: Path) -> str:
    return "a PNG image" if _is_png(path) else "a TIFF image"


def _png_pictures(path: Path) -> list[Picture]:
    with path.open("rb") as file:
        signature, width, height, bits, colour = PNG_HEADER.unpack(file.read(PNG_HEADER.size))
    if signature != PNG_SIGNATURE:
        raise ValueError("it does not start like one")
    dtype = np.dtype(np.uint16 if bits > 8 else np.uint8)
    return [Picture(path, (height, width), dtype, coloured=bool(colour & PNG_COLOURED))]


def _tiff_pictures(path: Path) -> list[Picture]:
    pictures = []
    with tifffile.TiffFile(path) as tiff:
        pages: list[Any] = [page for page in tiff.pages if not page.aspage().is_reduced] or [tiff.pages.first]
        for page in pages:
            planes, depth, height, width, samples = page.shaped
            count, dtype = planes * depth, page.dtype.newbyteorder(tiff.byteorder)
            plain, size = page.is_final and samples == 1, height * width * dtype.itemsize
            # ImageJ's large files keep all frames behind a single page.
            if plain and len(pages) == 1 and (tiff.is_imagej or "truncated" in page.description):
                count = tiff.series[0].nbytes // size
            last_bytes = count * size if plain else page.databytecounts[-1]
            if page.dataoffsets[0 if plain else -1] + last_bytes > tiff.filehandle.size:
                raise ValueError("it ends before its last row")
            for plane in range(count):
                offset = page.dataoffsets[0] + plane * size if plain else None
                pictures.append(Picture(path, (height, width), dtype, offset, page.offset, plane, samples > 2))
    return pictures


def pictures_in(path: Path) -> list[Picture]:
    """From the headers alone."""
    with reading(path, _kind(path)):
        pictures = _png_pictures(path) if _is_png(path) else _tiff_pictures(path)
    check_size(path, (1, *pictures[0].shape), MAX_SIDE)
    return pictures


def _decoded(picture: Picture) -> NDArray[Any]:
    """(rows, columns, samples)."""
    with reading(picture.path, _kind(picture.path)):
        if _is_png(picture.path):
            return imagecodecs.png_decode(picture.path.read_bytes()).reshape(*picture.shape, -1)
        with tifffile.TiffFile(picture.path) as tiff:
            tiff.filehandle.seek(picture.page_offset)
            page = tifffile.TiffPage(tiff, 0)
            return page.asarray(maxworkers=1).reshape(-1, *page.shaped[2:])[picture.plane]


def _has_colour(samples: NDArray[Any]) -> bool:
    return samples.shape[2] > 2 and bool((samples[..., 1:3] != samples[..., :1]).any())


def is_grey(picture: Picture) -> bool:
    """Grey values that were saved as RGB count too."""
    return not picture.coloured or not _has_colour(_decoded(picture))


def _rows(picture: Picture, low: int, part: NDArray[Any]) -> None:
    """Fill `part` with the rows from `low` on."""
    if picture.offset is None:
        if _has_colour(samples := _decoded(picture)):
            raise InputError(f"{picture.path} is not a grey-value picture: its shape is {samples.shape}.")
        part[:] = samples[low : low + len(part), :, 0]
        return
    stored = part if part.dtype == picture.dtype else np.empty(part.shape, picture.dtype)
    with reading(picture.path, "a TIFF image"), picture.path.open("rb", buffering=0) as file:
        file.seek(picture.offset + low * stored.strides[0])
        if file.readinto(stored.data) < stored.nbytes:
            raise ValueError("it ends before its last row")
    if stored is not part:
        part[:] = stored


def frames_of(pictures: list[Picture]) -> Frames:
    """Each read decodes its pictures anew."""
    shape = pictures[0].shape
    for picture in pictures:
        if picture.shape != shape:
            raise InputError(f"{picture.path} has shape {picture.shape}, while {pictures[0].path.name} has {shape}.")
    dtype = np.result_type(*{picture.dtype for picture in pictures}).newbyteorder("=")
    if dtype.kind not in "iuf":
        raise InputError(f"{pictures[0].path} must hold real numbers, not {dtype}.")

    def read(numbers: Numbers, low: int, high: int) -> NDArray[Any]:
        part = np.empty((len(numbers), high - low, shape[1]), dtype)
        for number, rows in zip(numbers.tolist(), part, strict=True):
            _rows(pictures[number], low, rows)
        return part

    return Frames((len(pictures), *shape), dtype, read)


def decoded_once(pictures: list[Picture]) -> Frames:
    frames = frames_of(pictures)
    return frames.unpacked() if any(picture.offset is None for picture in pictures) else frames
