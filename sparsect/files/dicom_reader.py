"""Reads a DICOM series into HU."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np
from pydicom import Dataset

from ..errors import InputError
from ..geometry import MAX_SIDE
from ..stack import LazyStack, Slices, check_size
from ..volume import AIR_HU, PADDING_HU, Placement, Volume
from .atomic import absolute_paths
from .dicom_passes import Frame
from .dicom_series import Findings, Series, find_series, stored_pixels

log = logging.getLogger(__name__)


def _hu(frame: Frame, stored: np.ndarray, dataset: Dataset) -> Slices:
    hu = (stored * frame.slope + frame.intercept).astype(np.float32)
    limits = [dataset.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Scanners write these signed or unsigned, whatever the pixels are.
    words = [
        int.from_bytes(limit, "little") if isinstance(limit, bytes) else limit for limit in limits if limit is not None
    ]
    if words:
        ends = np.array(words).astype(stored.dtype)
        # A padding value among those of tissue is a mistake in the header.
        hu[(stored >= ends.min()) & (stored <= ends.max()) & ((hu < AIR_HU) | (hu > 3071))] = AIR_HU
        # Files whose intercept was changed later still hold padding, but no longer at the stated value.
        hu[hu <= PADDING_HU] = AIR_HU
    return hu


def open_series(series: Series) -> Volume:
    if series.fault:
        raise InputError(series.fault)
    shape = len(series.frames), *series.shape
    check_size(series.frames[0].path, shape, MAX_SIDE // 2)

    def read(start: int, stop: int) -> Slices:
        slab, dataset, source = np.empty((stop - start, *series.shape), np.float32), None, None
        for target, frame in zip(slab, series.frames[start:stop], strict=True):
            stored, dataset = stored_pixels(frame, dataset if frame.path == source else None)
            target[:], source = _hu(frame, stored, dataset), frame.path
        return slab

    if series.frames[0].intercept >= 0 and (middle := read(shape[0] // 2, shape[0] // 2 + 1)).max() > middle.min() >= 0:
        raise InputError(
            f"{series.frames[shape[0] // 2].path} is not in HU: its values run from "
            f"{middle.min():g} to {middle.max():g}, where air would be -1000. "
            "It may have been windowed, or have lost its RescaleIntercept."
        )
    corners = Placement(
        np.array([frame.position_mm for frame in series.frames]),
        np.reshape(series.orientation, (2, 3)),
        series.thickness_mm,
    )
    centres = corners.centres_mm - corners.corner_offset_mm(shape, series.spacing_mm)
    step = float(np.median(np.diff(centres @ corners.normal))) if len(centres) > 2 else series.thickness_mm
    placement = Placement(centres, corners.orientation, step, absolute_paths(frame.path for frame in series.frames))
    thickness, *others = {frame.thickness_mm for frame in series.frames}
    study = series.study | ({"SliceThickness": f"{thickness:g}"} if thickness and not others else {})
    return Volume(LazyStack(shape, read), series.spacing_mm, placement, study=study)


def check_whole(series: Series, findings: Findings) -> None:
    """Refuse a series that may lack a damaged file, and own up to slices that were left out."""
    elsewhere = {message for other in findings.series for message in other.damaged} - set(series.damaged)
    for message in findings.damaged:
        if message not in elsewhere:
            raise InputError(message)
    if series.retakes:
        log.warning("Left out %d slice(s) at places that an earlier acquisition in the series covers.", series.retakes)


def _listing(path: Path, found: list[Series]) -> InputError:
    shared = " Some are separate passes or stacks within one series." * (len({item.uid for item in found}) < len(found))
    return InputError(
        f"{path} holds {len(found)} CT series; pick one with --series: {', '.join(map(str, found))}.{shared}"
    )


def _matching(path: Path, wanted: str | int | None) -> tuple[list[Series], Findings]:
    """The CT series in a file or folder tree whose number or UID is `wanted`; at least one."""
    files = [path] if path.is_file() else sorted(item for item in path.rglob("*") if item.is_file())
    found, skipped, damaged = findings = find_series(files)
    if not found:
        if damaged:
            raise InputError(damaged[0])
        if reasons := Counter(skipped.values()):
            raise InputError(f"{path} {'is' if path.is_file() else 'holds only what is'} {'; or '.join(reasons)}.")
        raise InputError(f"{path} {'is not a DICOM or NIfTI image' if path.is_file() else 'holds no DICOM images'}.")
    if len({series.number for series in found}) < len(found):
        for series in found:
            series.number = series.uid if sum(other.uid == series.uid for other in found) == 1 else series.number
    chosen = [series for series in found if wanted is None or str(wanted) in (series.number, series.uid)]
    if not chosen:
        raise InputError(damaged[0]) if damaged else _listing(path, found)
    return chosen, findings


def choose_series(path: Path, wanted: str | int | None = None) -> Series:
    """The one CT series in a file or folder tree, or the one whose number or UID is `wanted`."""
    (series, *others), findings = _matching(path, wanted)
    if others:
        raise _listing(path, findings.series)
    check_whole(series, findings)
    for reason, count in Counter(findings.skipped.values()).items():
        log.info("Set aside %d file(s): %s.", count, reason)
    return series


def patient_files(path: Path, wanted: str | int | None = None) -> list[str]:
    """The files of the series that `wanted` picks, or of all if they are from one study."""
    chosen, findings = _matching(path, wanted)
    if len({(series.study.get("PatientID"), series.study.get("StudyInstanceUID")) for series in chosen}) > 1:
        raise _listing(path, findings.series)
    return [frame.path for series in chosen for frame in series.frames]
