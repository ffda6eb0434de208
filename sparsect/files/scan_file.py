"""The scan file: a plain `.npz`, read without pickle and a slab at a time."""

import json
import math
import shutil
import struct
import zipfile
from collections.abc import Callable
from functools import cache
from os import SEEK_CUR
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ..errors import InputError, unknown_name
from ..geometry import MAX_SIDE
from ..scan import Scan
from ..stack import LazyStack, Slices, Views, check_size, empty_part, mapped_part, scratch_file, slabs
from .atomic import staged
from .faults import PathName, reading

# Each scan is written in the oldest version that can hold it, so that older releases go on reading it.
PLANAR_VERSION, CONE_VERSION = 1, 2
GEOMETRY_KEYS = (
    *("angles_deg", "bin_mm", "centre_bin", "image_size", "pixel_mm"),
    *("source_origin_mm", "source_detector_mm", "detector"),
    *("row_mm", "centre_row", "source_z_mm", "slices"),
)
KEYS = (
    *("sinogram", *GEOMETRY_KEYS, "slice_mm", "photons", "mu_water"),
    *("format_version", "simulated", "slice_centres_mm", "orientation", "study"),
)
MAX_SETTING_BYTES = 2**22
MAX_CONE_VIEWS = 2**18  # a clinical helix has thousands in each of its dozens of turns
ZIP_LOCAL_HEADER = struct.Struct("<26x2H")  # it ends with the lengths of the two fields that follow it


def _header(file: IO[bytes], name: str, path: Path) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    header = (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)
    if header[2].hasobject:
        raise InputError(f"{name} in {path} is a pickled object, such as None; save numbers, or leave the key out.")
    return header


def check_scan_size(path: Path, shape: tuple[int, ...], cone: bool) -> None:
    """Refuse, from a header alone, sinograms that are empty or past the limits."""
    if not cone or min(shape) < 1:
        check_size(path, shape, MAX_SIDE)
    elif max(shape[0], shape[2]) > MAX_SIDE or shape[1] > MAX_CONE_VIEWS:
        raise InputError(
            f"{path} has shape {shape}; the limit is {MAX_SIDE} detector rows, {MAX_CONE_VIEWS} views "
            f"and {MAX_SIDE} bins."
        )


def stored_stack(file: IO[bytes], size: int, path: Path, packed: bool = False, cone: bool = False) -> LazyStack:
    """The `.npy` array in the next `size` bytes of `file`, with a slice axis in front if it has none.

    A `packed` stream is unpacked as its slices are read. A cone beam's is unpacked to disk, since its blocks overlap.
    """
    end = file.tell() + size
    stated, transposed, dtype = _header(file, "sinogram", path)
    if len(stated) not in (2, 3) or dtype.kind not in "iuf":
        axes = "(detector rows, views, bins)" if cone else "(slices, views, bins) or (views, bins)"
        raise InputError(f"The sinogram in {path} must be real {axes}, not {dtype} {stated}.")
    shape, start = (1, *stated)[-3:], file.tell()
    slice_bytes = math.prod(shape[1:]) * dtype.itemsize
    if end < start + shape[0] * slice_bytes:
        raise InputError(f"{path} is truncated: it is too short for a sinogram of shape {stated}.")

    @cache
    def on_disk() -> tuple[IO[bytes], int]:
        if not packed:
            return file, start
        shutil.copyfileobj(file, unpacked := scratch_file())
        unpacked.flush()
        return unpacked, 0

    def read_in_order(low: int, high: int) -> Slices:
        with reading(path, "a scan file"):
            file.seek(start + low * slice_bytes)
            values = np.frombuffer(file.read((high - low) * slice_bytes), dtype)
            return values.reshape(-1, *shape[1:]).astype(np.float32)

    def read_anywhere(low: int, high: int, views: Views) -> Slices:
        plain, offset = on_disk()
        with reading(path, "a scan file"):
            if not transposed:
                return mapped_part(plain, offset, shape, dtype, low, high, views)
            # In Fortran order every slab is spread over the whole array.
            part, column_bytes = empty_part(shape, low, high, views), shape[0] * shape[1] * dtype.itemsize
            for column in range(shape[2]):
                values = np.memmap(plain, dtype, "r", offset + column * column_bytes, shape[:2], "F")
                part[:, :, column] = values[low:high, views]
            return part

    if packed and not (cone or transposed):
        return LazyStack(shape, read_in_order)
    return LazyStack.by_views(shape, read_anywhere)


def _setting(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str, path: Path) -> Any:
    with archive.open(member) as file:
        shape, _, dtype = _header(file, name, path)
        if math.prod(shape) * dtype.itemsize > MAX_SETTING_BYTES:
            raise InputError(f"{name} in {path} is far too large: its shape is {shape}.")
        file.seek(0)
        value = npy.read_array(file)
    return value.astype(str).item() if dtype.kind in "SU" else value


def _open_in_place(path: Path, member: zipfile.ZipInfo) -> IO[bytes]:
    """The file itself, at the first byte of an uncompressed member. `zipfile` can seek only by reading."""
    file = path.open("rb")
    file.seek(member.header_offset)
    file.seek(sum(ZIP_LOCAL_HEADER.unpack(file.read(ZIP_LOCAL_HEADER.size))), SEEK_CUR)
    return file


def open_scan_file(path: Path, cone: bool = False) -> tuple[LazyStack, dict[str, Any]]:
    """The sinogram, and every other key's value. With `cone` it is a cone beam's, even if the file does not say so."""
    with reading(path, "a scan file (.npz)"):
        archive = zipfile.ZipFile(path)
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        # A later version may have any keys, and lack any.
        stamp = members.pop("format_version", None)
        if stamp and (version := int(np.ravel(_setting(archive, stamp, "format_version", path))[0])) > CONE_VERSION:
            raise InputError(f"{path} has format version {version}; upgrade sparsect to read it.")
        for name in members:
            if name not in KEYS:
                raise InputError(f"{path}: {unknown_name('key', name, KEYS)}")
        for name in "sinogram", "angles_deg", "bin_mm":
            if name not in members:
                raise InputError(f"{path} has no {name!r}, which every scan file needs.")
        values, cone = members.pop("sinogram"), cone or "row_mm" in members
        settings = {name: _setting(archive, member, name, path) for name, member in members.items()}
        settings["study"] = {str(name): str(text) for name, text in json.loads(settings.get("study", "{}")).items()}
        packed = values.compress_type != zipfile.ZIP_STORED
        file = archive.open(values) if packed else _open_in_place(path, values)
        stack = stored_stack(file, values.file_size, path, packed, cone)
        check_scan_size(path, stack.shape, cone)
        # A slab that is read before the end, or after a seek, never meets the checksum.
        if archive.testzip():
            raise ValueError("its checksum is wrong")
        return stack, settings


def write_scan(path: PathName, scan: Scan, overwrite: bool = False, progress: Callable[[int], object] = int) -> None:
    """Write a scan file. `progress` is told the number of slices or detector rows in each finished slab."""
    if not str(path).lower().endswith(".npz"):
        raise InputError(f"A scan file's name must end in .npz, and {path} does not.")
    settings = {
        **{name: value for name, value in scan.geometry.settings().items() if name in GEOMETRY_KEYS},
        "format_version": CONE_VERSION if scan.is_cone_beam else PLANAR_VERSION,
        "slice_mm": scan.geometry.spacing_mm[0] if scan.is_cone_beam else scan.placement.slice_mm,
        "slice_centres_mm": scan.placement.centres_mm,
        "orientation": scan.placement.orientation,
        # The file has one dose for all rays. Without it the noise is estimated, which suits a bow tie better.
        "photons": scan.photons if scan.exposure is None or np.isin(scan.exposure[:1], (0, 1)).all() else None,
        "mu_water": scan.mu_water,
        "simulated": scan.simulated,
        "study": json.dumps(scan.study) if scan.study else None,
    }
    if not np.any(settings.get("source_z_mm", 0)):
        settings["source_z_mm"] = None
    with staged(path, overwrite, inputs=scan.placement.sources) as draft:
        with draft.open("wb") as small:
            np.savez(small, **{name: value for name, value in settings.items() if value is not None})
        with zipfile.ZipFile(draft, "a") as archive, archive.open("sinogram.npy", "w", force_zip64=True) as file:
            npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": scan.stack.shape})
            for slab in slabs(scan.stack):
                file.write(slab.astype("<f4").tobytes())
                progress(len(slab))
