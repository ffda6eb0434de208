"""Raw projections in one file: Data Exchange HDF5, or a TIFF sinogram."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tifffile

from ..errors import InputError
from ..geometry import MAX_SIDE
from ..stack import LazyStack, Slices, check_size
from .faults import reading

TIFF_SUFFIXES = (".tif", ".tiff")
DEAD_SHARE = 0.02  # of the usual flat field, below which a bin measures nothing
SWAPPED_FIELDS = "The flat field is no brighter than the dark field; they may be swapped."
LEAST_TRANSMISSION = 1e-5


def line_integrals(counts: Any, flat: Any, dark: Any) -> Slices:
    """-ln of the transmission in (rows, views, bins), given (rows, bins) fields. Dead bins are interpolated."""
    beam = np.asarray(flat - dark, np.float32)
    alive = beam > DEAD_SHARE * np.median(beam, axis=1, keepdims=True).clip(min=0)
    if alive.mean() < 0.5:
        raise InputError(SWAPPED_FIELDS)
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
