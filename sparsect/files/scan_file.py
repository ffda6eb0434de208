"""The scan file: a plain `.npz`, read without pickle and a slab at a time."""

import json
import math
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ..errors import InputError, unknown_name
from ..geometry import MAX_SIDE
from ..scan import Scan
from ..stack import LazyStack, check_size, slabs
from .atomic import staged
from .faults import PathName, reading

FORMAT_VERSION = 1
GEOMETRY_KEYS = (
    *("angles_deg", "bin_mm", "centre_bin", "image_size", "pixel_mm"),
    *("source_origin_mm", "source_detector_mm", "detector"),
)
KEYS = (
    *("sinogram", *GEOMETRY_KEYS, "slice_mm", "photons", "mu_water"),
    *("format_version", "simulated", "slice_centres_mm", "orientation", "study"),
)
MAX_SETTING_BYTES = 2**22


def _header(file: IO[bytes], name: str, path: Path) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    header = (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)
    if header[2].hasobject:
        raise InputError(f"{name} in {path} is a pickled object, such as None; save numbers, or leave the key out.")
    return header


def stored_stack(file: IO[bytes], size: int, path: Path) -> LazyStack:
    """The array in an open `.npy` stream of `size` bytes, with a slice axis in front if it has none."""
    stated, transposed, dtype = _header(file, "sinogram", path)
    if len(stated) not in (2, 3) or dtype.kind not in "iuf":
        raise InputError(
            f"The sinogram in {path} must be real (slices, views, bins) or (views, bins), not {dtype} {stated}."
        )
    shape, start = (1, *stated)[-3:], file.tell()
    slice_bytes = math.prod(shape[1:]) * dtype.itemsize
    if size < start + shape[0] * slice_bytes:
        raise InputError(f"{path} is truncated: it is too short for a sinogram of shape {stated}.")
    unpacked: list[IO[bytes]] = []

    def read(low: int, high: int) -> Any:
        with reading(path, "a scan file"):
            if not transposed:
                file.seek(start + low * slice_bytes)
                return (
                    np.frombuffer(file.read((high - low) * slice_bytes), dtype)
                    .reshape(-1, *shape[1:])
                    .astype(np.float32)
                )
            if not unpacked:
                # In Fortran order every slab is spread over the whole array, so it needs random access.
                unpacked.append(TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(file, unpacked[0])
                unpacked[0].flush()
            slab = np.empty((high - low, *shape[1:]), np.float32)
            for column in range(shape[2]):
                offset = column * shape[0] * shape[1] * dtype.itemsize
                slab[:, :, column] = np.memmap(unpacked[0], dtype, "r", offset, shape[:2], "F")[low:high]
            return slab

    return LazyStack(shape, read)


def open_scan_file(path: Path) -> tuple[LazyStack, dict[str, Any]]:
    """The sinogram, and every other key's value."""
    with reading(path, "a scan file (.npz)"):
        archive = zipfile.ZipFile(path)
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        settings: dict[str, Any] = {}
        for name, member in members.items():
            if name not in KEYS:
                raise InputError(f"{path}: {unknown_name('key', name, KEYS)}")
            if name != "sinogram":
                with archive.open(member) as file:
                    shape, _, dtype = _header(file, name, path)
                    if math.prod(shape) * dtype.itemsize > MAX_SETTING_BYTES:
                        raise InputError(f"{name} in {path} is far too large: its shape is {shape}.")
                    file.seek(0)
                    value = npy.read_array(file)
                settings[name] = value.astype(str).item() if dtype.kind in "SU" else value
        for name in "sinogram", "angles_deg", "bin_mm":
            if name not in members:
                raise InputError(f"{path} has no {name!r}, which every scan file needs.")
        if (version := int(settings.pop("format_version", 1))) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}; upgrade sparsect to read it.")
        settings["study"] = {str(name): str(text) for name, text in json.loads(settings.get("study", "{}")).items()}
        stack = stored_stack(archive.open(members["sinogram"]), members["sinogram"].file_size, path)
        check_size(path, stack.shape, MAX_SIDE)
        # A slab that is read before the end, or after a seek, never meets the checksum.
        if archive.testzip():
            raise ValueError("its checksum is wrong")
        return stack, settings


def write_scan(path: PathName, scan: Scan, overwrite: bool = False, progress: Callable[[int], object] = int) -> None:
    """Write a scan file. `progress` is told the number of slices in each finished slab."""
    if not str(path).lower().endswith(".npz"):
        raise InputError(f"A scan file's name must end in .npz, and {path} does not.")
    settings = {
        **{name: value for name, value in scan.geometry.settings().items() if name in GEOMETRY_KEYS},
        "format_version": FORMAT_VERSION,
        "slice_mm": scan.placement.slice_mm,
        "slice_centres_mm": scan.placement.centres_mm,
        "orientation": scan.placement.orientation,
        "photons": scan.photons,
        "mu_water": scan.mu_water,
        "simulated": scan.simulated,
        "study": json.dumps(scan.study) if scan.study else None,
    }
    with staged(path, overwrite, inputs=scan.placement.sources) as draft:
        with draft.open("wb") as small:
            np.savez(small, **{name: value for name, value in settings.items() if value is not None})
        with zipfile.ZipFile(draft, "a") as archive, archive.open("sinogram.npy", "w", force_zip64=True) as file:
            npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": scan.stack.shape})
            for slab in slabs(scan.stack):
                file.write(slab.astype("<f4").tobytes())
                progress(len(slab))
