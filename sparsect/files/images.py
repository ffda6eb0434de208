"""Reads and writes volumes, in the format that the path names. A format's libraries load when it is met."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from ..errors import InputError
from ..stack import Slices, slabs
from ..volume import Volume
from .atomic import IsOurs, absolute_paths, staged
from .faults import PathName, existing
from .image_names import is_nifti, is_own_series, is_own_zarr, is_tiff, is_zarr

Write = Callable[[Slices], object]


def read_volume(path: PathName, series: str | int | None = None) -> Volume:
    """Open NIfTI, a DICOM file or folder, or our own TIFF or OME-Zarr. Pixels are read when they are asked for."""
    found = existing(path)
    if found.is_file() and is_nifti(found):
        from .nifti import read_nifti

        return read_nifti(found)
    if found.is_file() and is_tiff(found):
        from .tiff_stack import read_tiff_stack

        return read_tiff_stack(found)
    if found.is_dir() and is_zarr(found):
        from .ome_zarr import read_ome_zarr

        return read_ome_zarr(found)
    from .dicom_reader import choose_series, open_series

    return open_series(choose_series(found, series))


def read_ct(path: PathName) -> Volume:
    """Like `read_volume`, for a caller that needs HU."""
    if (volume := read_volume(path)).unit != "HU":
        raise InputError(f"{path} is not CT in HU: it holds {volume.unit}.")
    return volume


def folder_check(path: PathName) -> IsOurs | None:
    """What `check_target` needs to know of this output's format."""
    if is_nifti(path) or is_tiff(path):
        return None
    return is_own_zarr if is_zarr(path) else is_own_series


def _writer(path: PathName, draft: Path, volume: Volume, patient_file: str | None) -> AbstractContextManager[Write]:
    if is_nifti(path):
        from .nifti import nifti_writer

        return nifti_writer(draft, volume)
    if is_tiff(path):
        from .tiff_stack import tiff_stack_writer

        return tiff_stack_writer(draft, volume)
    if is_zarr(path):
        from .ome_zarr import ome_zarr_writer

        return ome_zarr_writer(draft, volume)
    from .dicom_writer import dicom_writer

    return dicom_writer(draft, volume, patient_file)


@contextmanager
def staged_volume(
    path: PathName,
    volume: Volume,
    overwrite: bool = False,
    patient_from: PathName | None = None,
    series: str | int | None = None,
    inputs: Iterable[PathName] = (),
    drafts_in: Path | None = None,
) -> Iterator[tuple[Path, str | None]]:
    """Yield the draft that takes `path`'s place, and the DICOM file whose patient it gets.

    It never replaces the files that `volume` comes from, those of `patient_from`, or any other `inputs`.
    """
    folder, patient = folder_check(path), []
    if patient_from is not None:
        if folder is not is_own_series:
            kind = "NIfTI" if is_nifti(path) else "TIFF" if is_tiff(path) else "OME-Zarr"
            raise InputError(f"{kind} has no place for a patient; name a folder as the output to get DICOM.")
        from .dicom_reader import patient_files

        patient = patient_files(existing(patient_from), series)
    protected = volume.placement.sources + absolute_paths([*patient, *inputs])
    with staged(path, overwrite, folder, protected, drafts_in) as draft:
        yield draft, patient[0] if patient else None


@contextmanager
def volume_writer(
    path: PathName,
    volume: Volume,
    overwrite: bool = False,
    patient_from: PathName | None = None,
    series: str | int | None = None,
    inputs: Iterable[PathName] = (),
    drafts_in: Path | None = None,
) -> Iterator[Write]:
    """Yield a function that takes `volume`'s slabs in turn. `path` is NIfTI, TIFF, OME-Zarr or a new DICOM folder."""
    with (
        staged_volume(path, volume, overwrite, patient_from, series, inputs, drafts_in) as (draft, patient_file),
        _writer(path, draft, volume, patient_file) as write,
    ):
        yield write


def write_volume(path: PathName, volume: Volume, overwrite: bool = False, patient_from: PathName | None = None) -> None:
    """Write the format that `path` names. `patient_from` is the source series, whose name and dates DICOM copies."""
    with volume_writer(path, volume, overwrite, patient_from) as write:
        for slab in slabs(volume.stack):
            write(slab)
