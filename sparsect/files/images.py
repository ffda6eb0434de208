"""Reads and writes volumes, in the format that the path names."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from ..errors import InputError
from ..stack import Slices, slabs
from ..volume import Volume
from .atomic import absolute_paths, staged
from .dicom_reader import choose_series, open_series, patient_files
from .dicom_writer import dicom_writer
from .faults import PathName, existing
from .nifti import is_nifti, nifti_writer, read_nifti


def read_volume(path: PathName, series: str | int | None = None) -> Volume:
    """Open a NIfTI file, a DICOM file or a DICOM folder. Pixels are read when they are asked for."""
    found = existing(path)
    if found.is_file() and is_nifti(found):
        return read_nifti(found)
    return open_series(choose_series(found, series))


@contextmanager
def volume_writer(
    path: PathName,
    volume: Volume,
    overwrite: bool = False,
    patient_from: PathName | None = None,
    series: str | int | None = None,
    inputs: Iterable[PathName] = (),
) -> Iterator[Callable[[Slices], object]]:
    """Yield a function that takes `volume`'s slabs in turn. `path` is NIfTI, or else a new DICOM folder.

    It never replaces the files that `volume` comes from, those of `patient_from`, or any other `inputs`.
    """
    if is_nifti(path) and patient_from is not None:
        raise InputError("NIfTI has no place for a patient; name a folder as the output to get DICOM.")
    patient = [] if patient_from is None else patient_files(existing(patient_from), series)
    with (
        staged(
            path, overwrite, not is_nifti(path), volume.placement.sources + absolute_paths([*patient, *inputs])
        ) as draft,
        nifti_writer(draft, volume) if is_nifti(path) else dicom_writer(draft, volume, *patient[:1]) as write,
    ):
        yield write


def write_volume(path: PathName, volume: Volume, overwrite: bool = False, patient_from: PathName | None = None) -> None:
    """Write NIfTI or a DICOM series. `patient_from` is the source series, whose name and dates are copied."""
    with volume_writer(path, volume, overwrite, patient_from) as write:
        for slab in slabs(volume.stack):
            write(slab)
