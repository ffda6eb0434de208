"""Raw projections from beamlines and laboratory scanners."""

import logging
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tifffile
from natsort import natsorted

from ..errors import InputError
from ..geometry import MAX_SIDE
from ..stack import LazyStack, Slices, check_size
from .faults import reading

log = logging.getLogger(__name__)

TIFF_SUFFIXES = (".tif", ".tiff")
# With the short names that FleX-ray (di, io) and neutron beamlines (dc, ob) use.
DARK = re.compile(r"dark|offset|(^|[^a-z])(di|dc|df)([^a-z]|$)", re.IGNORECASE)
FLAT = re.compile(r"flat|white|bright|gain|open|(^|[^a-z])(io|ob|ff|air|refs?)([^a-z]|$)", re.IGNORECASE)
LEAST_TRANSMISSION = 1e-5


def line_integrals(counts: Any, flat: Any, dark: Any) -> Slices:
    """-ln of the transmission in (rows, views, bins), given (rows, bins) fields. Dead bins are interpolated."""
    beam = np.asarray(flat - dark, np.float32)
    alive = beam > 0.02 * np.median(beam, axis=1, keepdims=True).clip(min=0)
    if alive.mean() < 0.5:
        raise InputError("The flat field is no brighter than the dark field; they may be swapped.")
    transmission = (counts - np.asarray(dark, np.float32)[..., None, :]) / np.where(alive, beam, 1)[:, None]
    # A starved ray stands for half a count, if the values are counts at all.
    floor = np.where(beam > 100, 0.5 / beam.clip(min=1), LEAST_TRANSMISSION)[:, None]
    sinogram = -np.log(np.maximum(transmission, floor), dtype=np.float32)
    for views, good in zip(sinogram, alive, strict=True):
        for view in views if good.any() and not good.all() else ():
            view[~good] = np.interp(np.flatnonzero(~good), np.flatnonzero(good), view[good])
    return sinogram


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def open_data_exchange(path: Path) -> tuple[LazyStack, dict[str, Any]]:
    with reading(path, "an HDF5 file"):
        exchange = h5py.File(path).get("exchange", {})
        if "data" not in exchange or exchange["data"].ndim != 3:
            raise InputError(f"{path} is not in the Data Exchange layout: it has no 3D /exchange/data.")
        data = exchange["data"]
        by_sinogram = _text(data.attrs.get("axes", "")).startswith("y:")
        shape = data.shape if by_sinogram else (data.shape[1], data.shape[0], data.shape[2])
        check_size(path, shape, MAX_SIDE)
        # The format's own default is even steps from 0° to 180°, both included.
        angles = exchange["theta"][:MAX_SIDE] if "theta" in exchange else np.linspace(0, 180, shape[1])
        if "theta" in exchange and _text(exchange["theta"].attrs.get("units", "")).lower().startswith("rad"):
            angles = np.rad2deg(angles)

    def rows(name: str, low: int, high: int) -> Any:
        frames = exchange[name]
        if frames.ndim == 2:
            return frames[low:high][:, None].astype(np.float32)
        return (frames[low:high] if by_sinogram else frames[:, low:high].swapaxes(0, 1)).astype(np.float32)

    def read(low: int, high: int) -> Slices:
        with reading(path, "an HDF5 file"):
            if "data_white" not in exchange:
                return rows("data", low, high)
            flat = rows("data_white", low, high).mean(1)
            dark = rows("data_dark", low, high).mean(1) if "data_dark" in exchange else 0 * flat
            return line_integrals(rows("data", low, high), flat, dark)

    return LazyStack(shape, read), {"angles_deg": angles, "centre_bin": "auto"}


def open_tiff_sinogram(path: Path) -> LazyStack:
    """A page per slice."""
    with reading(path, "a TIFF file"), tifffile.TiffFile(path) as file:
        series = file.series[0]
        if series.ndim not in (2, 3) or series.axes.endswith("S"):
            raise InputError(f"{path} is not a grey-value sinogram: its shape is {series.shape}.")
        shape = (1, *series.shape)[-3:] if len(file.series) == 1 else (len(file.pages), *series.shape[-2:])
        paged = len(file.pages) == shape[0]

    def read(low: int, high: int) -> Slices:
        with reading(path, "a TIFF file"):
            # ImageJ's large files, and planar ones, keep all slices behind a single page.
            slab = (
                tifffile.imread(path, key=range(low, high)) if paged else tifffile.imread(path, out="memmap")[low:high]
            )
            return np.array(slab, np.float32).reshape(high - low, *shape[1:])

    return LazyStack(shape, read)


def _central_rows(files: list[Path], shape: tuple[int, ...]) -> Any:
    """(frames, bins): the row in the source's plane, which for an even height lies between two."""
    rows = []
    for file in files:
        with reading(file, "a TIFF image"):
            frames = tifffile.imread(file)
        if frames.shape[-2:] != shape:
            raise InputError(f"{file} has shape {frames.shape}, while the projections have {shape}.")
        rows.append(frames.reshape(-1, *shape)[:, (shape[0] - 1) // 2 : shape[0] // 2 + 1].mean(1, dtype=np.float32))
    return np.concatenate(rows)


def open_tiff_folder(folder: Path) -> tuple[LazyStack, dict[str, Any]]:
    """The central row of a cone-beam scan, which is a fan-beam scan."""
    files = natsorted(item for item in folder.rglob("[!.]*") if item.suffix.lower() in TIFF_SUFFIXES)
    darks = [file for file in files if DARK.search(str(file.relative_to(folder)))]
    flats = [file for file in files if FLAT.search(str(file.relative_to(folder))) and file not in darks]
    views = [file for file in files if file not in {*darks, *flats}]
    if not flats or len(views) < 2:
        raise InputError(f"{folder} needs projections and flat fields, the flats with `flat` in their name or folder.")
    if len(series := {re.sub(r"\d+", "#", str(file.relative_to(folder))) for file in views}) > 1:
        raise InputError(
            f"{folder} holds more than one series of TIFFs ({', '.join(sorted(series)[:4])}); move the others out."
        )
    counters = np.array([int(["0", *re.findall(r"\d+", file.stem)][-1]) for file in views])
    if (steps := np.diff(counters)).min() == 1 < steps.max():
        raise InputError(f"A projection is missing after {views[steps.argmax()]}, which would shift all later angles.")
    with reading(views[0], "a TIFF image"), tifffile.TiffFile(views[0]) as first:
        shape = first.pages.first.shape
    if len(shape) != 2:
        raise InputError(f"{views[0]} is not a grey-value projection: its shape is {shape}.")
    check_size(folder, (1, max(len(views), shape[0]), shape[1]), MAX_SIDE)

    flat = _central_rows(flats, shape).mean(0, keepdims=True)
    dark = _central_rows(darks, shape).mean(0, keepdims=True) if darks else 0 * flat
    sinogram = line_integrals(_central_rows(views, shape)[None], flat, dark)
    log.info("This is cone-beam data: its central row is reconstructed as a fan beam, and the other rows are left out.")
    # Many scanners end a turn by repeating its first view.
    changes = np.square(sinogram[0] - np.roll(sinogram[0], 1, 0)).mean(1)
    steps_taken = sinogram.shape[1] - int(changes[0] < 0.6 * min(changes[1], changes[-1]))
    settings = {"centre_bin": "auto", "steps": steps_taken, "files": files}
    return LazyStack(sinogram.shape, lambda low, high: sinogram[low:high]), settings
