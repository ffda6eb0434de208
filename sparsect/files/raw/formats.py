"""Picks the reader for a path. Each one's libraries are imported only when its format is met."""

from pathlib import Path

from ...errors import InputError, unknown_name
from ..faults import PathName, reading
from ..recording import Recording
from ..scan_file import stored_stack
from .listing import PICTURE_SUFFIXES, TIFF_SUFFIXES, files_in, with_suffix

AXES = ("vertical", "horizontal")
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".nxs", ".nx", ".nx5", ".nexus")
SCAN_SUFFIXES = (".npz", ".npy", *HDF5_SUFFIXES, *TIFF_SUFFIXES)
IMAGE_SUFFIXES = (".dcm", ".ima", ".nii", ".gz")
DICOM_MARK = slice(128, 132)
MOST_PREVIEWS = 8  # that a folder of images may hold beyond one for each of them


def _is_image(file: Path) -> bool:
    if file.suffix.lower() in IMAGE_SUFFIXES:
        return True
    if file.suffix.lower() in PICTURE_SUFFIXES or not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(DICOM_MARK.stop)[DICOM_MARK] == b"DICM"


def _holds_projections(files: list[Path]) -> bool:
    if not (pictures := with_suffix(files, *PICTURE_SUFFIXES)):
        return False
    if images := sum(map(_is_image, files)):
        return len(pictures) > images + MOST_PREVIEWS
    return len(pictures) > 1 or pictures[0].suffix.lower() in TIFF_SUFFIXES


def is_scan(path: PathName) -> bool:
    """Whether the path holds projections and not images."""
    found = Path(path).expanduser()
    return _holds_projections(files_in(found)) if found.is_dir() else found.suffix.lower() in SCAN_SUFFIXES


def _open_hdf5(path: Path) -> Recording:
    from . import data_exchange, hdf5, nxtomo

    with reading(path, hdf5.KIND):
        file = hdf5.open_file(path)
        if "exchange" in file:
            return data_exchange.open_data_exchange(file, path)
        if len(scans := nxtomo.find_detectors(file)) == 1:
            return nxtomo.open_nxtomo(*scans[0], path)
        if scans:
            listed = ", ".join(entry.name for entry, _ in scans)
            raise InputError(f"{path} holds {len(scans)} scans ({listed}); save or link each in a file of its own.")
    raise InputError(
        f"{path} is not in the Data Exchange layout or NXtomo: it has no 3D /exchange/data, and no image_key."
    )


def open_recording(path: Path, cone: bool = False, axis: str | None = None) -> Recording:
    """What the files at `path` hold. With `cone` a bare array is a cone beam's.

    `axis` is the way that the rotation axis lies in pictures, and None has it found from them.
    """
    if axis is not None and axis not in AXES:
        raise unknown_name("axis", axis, AXES)
    suffix = path.suffix.lower()
    if path.is_dir():
        from .folder import open_folder

        return open_folder(path, files_in(path), cone, axis)
    if suffix in TIFF_SUFFIXES:
        from .folder import open_tiff

        return open_tiff(path, cone, axis)
    if suffix in HDF5_SUFFIXES:
        return _open_hdf5(path)
    with reading(path, "a NumPy array"):
        return Recording(stored_stack(path.open("rb"), path.stat().st_size, path, cone=cone), "unknown", files=(path,))
