"""Picks the reader for a path. Each one's libraries are imported only when its format is met."""

from contextlib import suppress
from pathlib import Path

from ...errors import InputError, unknown_name
from ..faults import PathName, reading
from ..image_names import is_own_tiff, is_whole_volume
from ..recording import Recording
from ..scan_file import stored_stack
from .listing import PICTURE_SUFFIXES, TIFF_SUFFIXES, files_in, with_suffix

AXES = ("vertical", "horizontal")
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".nxs", ".nx", ".nx5", ".nexus")
SETTINGS_SUFFIXES = (".xtekct", ".log")
SCAN_SUFFIXES = (".npz", ".npy", ".mat", *HDF5_SUFFIXES, *TIFF_SUFFIXES, *SETTINGS_SUFFIXES)
NIFTI_SUFFIXES = (".nii", ".gz")
IMAGE_SUFFIXES = (".dcm", ".ima", *NIFTI_SUFFIXES)
DICOM_MARK = slice(128, 132)
MOST_PREVIEWS = 8  # that a folder of images may hold beyond one for each of them


def _files_of_scan(folder: Path) -> list[Path]:
    """Without the stacks that were reconstructed into its folder, which would pass for projections."""
    return [file for file in files_in(folder) if not is_own_tiff(file)]


def _is_image(file: Path) -> bool:
    if file.suffix.lower() in IMAGE_SUFFIXES:
        return True
    if file.suffix.lower() in PICTURE_SUFFIXES or not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(DICOM_MARK.stop)[DICOM_MARK] == b"DICM"


def _outweigh_images(pictures: list[Path], images: int) -> bool:
    """Previews are few or have 8 bits, and an export has one per slice. Else the images were made from the pictures."""
    if len(pictures) > images + MOST_PREVIEWS:
        return True
    from .pictures import pictures_in

    with suppress(InputError, OSError):
        largest = pictures_in(max(pictures, key=lambda file: file.stat().st_size))
        count = len(pictures) + len(largest) - 1
        return largest[0].dtype.itemsize > 1 and MOST_PREVIEWS < count != images
    return False


def _holds_projections(files: list[Path]) -> bool:
    if not (pictures := with_suffix(files, *PICTURE_SUFFIXES)):
        return False
    if images := sum(map(_is_image, files)):
        return _outweigh_images(pictures, images)
    return len(pictures) > 1 or pictures[0].suffix.lower() in TIFF_SUFFIXES


def _holds_only_settings(files: list[Path]) -> bool:
    """Such a folder is better told that its projections are missing than that it holds no image."""
    return bool(with_suffix(files, ".xtekct")) and not any(map(_is_image, files))


def _is_ct_pd(path: Path) -> bool:
    if not path.is_dir() and (not path.is_file() or path.suffix.lower() in NIFTI_SUFFIXES):
        return False
    from .ct_pd import is_ct_pd

    return is_ct_pd(path)


def is_scan(path: PathName) -> bool:
    """Whether the path holds projections and not images."""
    found = Path(path).expanduser()
    if is_whole_volume(found):
        return False
    if found.is_dir():
        files = _files_of_scan(found)
        return _holds_projections(files) or _is_ct_pd(found) or _holds_only_settings(files)
    return found.suffix.lower() in SCAN_SUFFIXES or _is_ct_pd(found)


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


def _open_folder(folder: Path, files: list[Path], cone: bool, axis: str | None) -> Recording:
    from .folder import open_folder
    from .scanners import find_settings, open_scanner

    settings = find_settings(folder, files)
    # A log in a subfolder may be only a reconstruction's, beside its slices.
    tiffs = with_suffix(files, *TIFF_SUFFIXES)
    if settings and all(file.is_relative_to(settings.parent) for file in tiffs):
        return open_scanner(settings, axis)
    return open_folder(folder, files, cone, axis)


def open_recording(path: Path, cone: bool = False, axis: str | None = None) -> Recording:
    """What the files at `path` hold. With `cone` a bare array is a cone beam's.

    `axis` is the way that the rotation axis lies in pictures, and None has it found from them.
    """
    if axis is not None and axis not in AXES:
        raise unknown_name("axis", axis, AXES)
    suffix, files = path.suffix.lower(), _files_of_scan(path) if path.is_dir() else []
    if axis == "horizontal" and not path.is_dir() and suffix not in (*TIFF_SUFFIXES, *SETTINGS_SUFFIXES):
        raise InputError(f"Only TIFF and PNG pictures can be turned upright; in {path} the axis must be vertical.")
    named_scan = _holds_projections(files) if path.is_dir() else suffix in SCAN_SUFFIXES
    if not named_scan and _is_ct_pd(path):
        from .ct_pd import open_ct_pd

        return open_ct_pd(path)
    if path.is_dir():
        return _open_folder(path, files, cone, axis)
    if suffix in SETTINGS_SUFFIXES:
        from .scanners import open_scanner

        return open_scanner(path, axis)
    if suffix == ".mat":
        from .matlab import open_matlab

        return open_matlab(path, cone)
    if suffix in TIFF_SUFFIXES:
        from .folder import open_tiff

        return open_tiff(path, cone, axis)
    if suffix in HDF5_SUFFIXES:
        return _open_hdf5(path)
    with reading(path, "a NumPy array"):
        return Recording(stored_stack(path.open("rb"), path.stat().st_size, path, cone=cone), "unknown", files=(path,))
