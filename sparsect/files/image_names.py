"""Tells the formats of images apart, and ours from others', without importing the libraries that read them."""

from pathlib import Path

from .faults import PathName

SERIES_FILES = "sparsect-*.dcm"
ZARR_FILES = (".zattrs", ".zgroup", ".zarray")
TIFF_MARK = b"\nsparsect="  # a line of ImageJ's description, which an editor drops when it saves the stack again
TIFF_HEAD_BYTES = 1024


def _ends_in(path: PathName, *suffixes: str) -> bool:
    return Path(path).name.lower().endswith(suffixes)


def is_nifti(path: PathName) -> bool:
    return _ends_in(path, ".nii", ".nii.gz")


def is_tiff(path: PathName) -> bool:
    return _ends_in(path, ".tif", ".tiff")


def is_zarr(path: PathName) -> bool:
    return _ends_in(path, ".zarr")


def is_own_tiff(path: Path) -> bool:
    """Only its first bytes are read, since a scan's folder holds thousands of TIFFs."""
    if not (is_tiff(path) and path.is_file()):
        return False
    with path.open("rb") as file:
        return TIFF_MARK in file.read(TIFF_HEAD_BYTES)


def is_whole_volume(path: Path) -> bool:
    """Whether it is one volume by itself, as a DICOM file or folder need not be."""
    return is_zarr(path) if path.is_dir() else is_nifti(path) or is_own_tiff(path)


def is_own_series(folder: Path) -> bool:
    """Whether it holds nothing but DICOM files that sparsect wrote."""
    return all(item.match(SERIES_FILES) and item.is_file() for item in folder.iterdir())


def is_own_zarr(folder: Path) -> bool:
    """Whether it holds nothing but a pyramid that sparsect wrote: no labels, say, that were added since."""
    attributes = folder / ".zattrs"
    if not attributes.is_file() or b'"sparsect":' not in attributes.read_bytes():
        return False
    return all(item.name.isdecimal() or item.name in ZARR_FILES for item in folder.rglob("*"))
