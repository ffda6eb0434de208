"""The Python interface to restoration."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, Self

import sparsect
from sparsect import InputError, Scan, Volume
from sparsect.devices import Device, choose_device
from sparsect.files.faults import PathName, existing
from sparsect.files.raw import is_scan
from sparsect.restoration import ImageNetwork, Restoration, Verdict, checked_strength

from .methods import RESTORE, load_bundle, method_files
from .outputs import as_error, output_volumes, stream_outputs


def load_restorer(weights: PathName | None = None) -> ImageNetwork:
    """The shipped network, or the one in `weights`."""
    return load_bundle(RESTORE, weights)


def _open(image: Volume | PathName, series: str | int | None) -> Volume:
    if isinstance(image, Volume):
        return image
    if not isinstance(image, Scan | str | PathLike):
        raise InputError(f"Pass a path or a sparsect.Volume, which knows its voxel size, not {type(image).__name__}.")
    if isinstance(image, Scan) or is_scan(existing(image)):
        raise InputError("This is a scan and not an image; `sparsect reconstruct` makes more of its projections.")
    return sparsect.read_volume(image, series)


def prepare_restore(
    image: Volume | PathName,
    strength: float = 1.0,
    weights: PathName | ImageNetwork | None = None,
    *,
    device: Device = None,
    series: str | int | None = None,
) -> Restoration:
    """Set a restoration up. Options are named as in `sparsect restore`, and `weights` may be a loaded network."""
    strength, device = checked_strength(strength), choose_device(device)  # before a large folder is searched
    source = _open(image, series)
    return Restoration(
        source, weights if isinstance(weights, ImageNetwork) else load_restorer(weights), strength, device
    )


@dataclass(frozen=True, eq=False)
class Restored(Volume):
    """A restored volume, with the noise that was found in each slice and the share of it that was taken out."""

    uncertainty: Volume | None = None  # the standard deviation of each voxel's error, if it was asked for
    verdicts: list[Verdict] = field(default_factory=list)

    def part(self, start: int, stop: int) -> Self:
        uncertainty = self.uncertainty and self.uncertainty.part(start, stop)
        return replace(super().part(start, stop), uncertainty=uncertainty, verdicts=self.verdicts[start:stop])


def restore(
    image: Volume | PathName,
    strength: float = 1.0,
    weights: PathName | ImageNetwork | None = None,
    *,
    uncertainty: bool = False,
    device: Device = None,
    series: str | int | None = None,
) -> Restored:
    """Restore into memory."""
    if isinstance(uncertainty, str | PathLike):
        raise InputError("Pass uncertainty=True and read the result's `uncertainty`, or give the path to restore_to.")
    job = prepare_restore(image, strength, weights, device=device, series=series)
    values, error = job.collect()
    spread = as_error(job.volume(error)) if uncertainty else None
    return Restored(**vars(job.volume(values)), uncertainty=spread, verdicts=job.verdicts)


def restore_to(
    output: PathName,
    job: Restoration,
    uncertainty: PathName | None = None,
    progress: Callable[[int], object] = int,
    **writing: Any,
) -> None:
    """Stream a restoration to NIfTI, TIFF, OME-Zarr or DICOM. `writing` is `overwrite`, `patient_from` and `series`."""
    volumes = output_volumes(job.volume(), output, uncertainty)
    stream_outputs(job, volumes, progress, method_files(job.method), **writing)
