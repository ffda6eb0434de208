"""Finds the CT series among a set of files, from their headers."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset, uid

from ..errors import InputError
from .faults import reading

# What ties a result to its study without naming anyone.
STUDY_KEYWORDS = ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "PatientPosition", "BodyPartExamined")
SAME_POSITION_MM = 1e-3
CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)


class Frame(NamedTuple):
    """One slice: where it is stored, where its first pixel lies, and how its values become HU."""

    path: str
    number: int
    position_mm: list[float]
    slope: float
    intercept: float
    acquisition: str


@dataclass
class Series:
    """Plain data, so that an index can keep it as JSON."""

    uid: str
    number: str
    description: str
    shape: tuple[int, int]
    spacing_mm: tuple[float, float]
    orientation: list[float]
    thickness_mm: float
    study: dict[str, str]
    frames: list[Frame] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.number or self.uid} ({len(self.frames)} slices of {self.shape[0]} × {self.shape[1]})"

    @property
    def normal(self) -> Any:
        return np.cross(self.orientation[:3], self.orientation[3:])


class Findings(NamedTuple):
    series: list[Series]
    skipped: dict[str, str]  # DICOM images that are not CT slices: the reason for each path
    damaged: list[str]  # one message per unreadable file


def read_dataset(path: Path | str, header_only: bool = False) -> Dataset:
    """Read one file, with or without the preamble and the transfer syntax that older archives leave out."""
    with warnings.catch_warnings(action="ignore"):  # they can quote patient details
        dataset = pydicom.dcmread(path, force=True, defer_size="16 KB" if header_only else None)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    return dataset


def _looks_like_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or start[:2] in (b"\x08\x00", b"\x02\x00") or path.suffix.lower() in (".dcm", ".ima")


def _attributes(dataset: Dataset, number: int) -> dict[str, Any]:
    """The attributes that an enhanced file keeps in functional groups, as they hold for one frame."""
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[number : number + 1]
    macros = (macro.value[0] for group in (*shared, *own) for macro in group if macro.VR == "SQ" and macro.value)
    return {element.keyword: element.value for macro in macros for element in macro}


def _refusal(dataset: Dataset, get: Any) -> str | None:
    """Why this image is not a CT slice in HU."""
    kind = [str(word).strip().upper() for word in np.atleast_1d(get("FrameType") or get("ImageType") or [])]
    rescale = str(get("RescaleType") or "HU").strip().upper()
    if dataset.group_dataset(0x7031) and dataset.group_dataset(0x7033):
        return "DICOM-CT-PD projection data, which is helical and cone-beam; only 2D geometries are supported"
    if dataset.get("Modality") != "CT":
        return f"of modality {dataset.get('Modality') or 'unknown'}, not CT"
    if {"LOCALIZER", "SCOUT", "TOPOGRAM"} & set(kind):
        return "a localizer, which is a projection and not a slice"
    # Some scanners call the HU of their original images "unspecified".
    if "PERFUSION" in kind or not (
        rescale.startswith(("HU", "HOUNSFIELD")) or (rescale == "US" and "ORIGINAL" in kind)
    ):
        return f"a {'perfusion ' * ('PERFUSION' in kind)}map whose values are not HU (RescaleType {rescale})"
    if dataset.get("SamplesPerPixel", 1) != 1 or dataset.get("BitsAllocated", 16) < 16:
        return "a colour or 8-bit picture, not HU"
    needed = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "RescaleIntercept")
    missing = [name for name in needed if get(name) is None]
    return f"without {' and '.join(missing)}" if missing else None


def _slices(path: Path) -> Iterator[Series | str]:
    """Each frame of a file as a series of its own, or the reason why it is left out."""
    dataset = read_dataset(path, header_only=True)
    if "PixelData" not in dataset:
        stated = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
        if stated is None or stated in CT_CLASSES or len(stated) < len(uid.MediaStorageDirectoryStorage):
            raise ValueError("it ends before its pixels")
        return
    for number in range(int(dataset.get("NumberOfFrames") or 1)):
        grouped = _attributes(dataset, number)

        def get(name: str, grouped: dict[str, Any] = grouped) -> Any:
            return grouped.get(name, dataset.get(name))

        if reason := _refusal(dataset, get):
            yield reason
            continue
        position, orientation, spacing = (
            [float(value) for value in get(name)]
            for name in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
        )
        rescale = float(get("RescaleSlope") or 1), float(get("RescaleIntercept"))
        if not np.isfinite([*position, *rescale, *spacing]).all() or min(spacing) <= 0:
            raise ValueError("its position, pixel spacing or rescale values are impossible")
        if not abs(np.linalg.norm(np.cross(orientation[:3], orientation[3:])) - 1) < 0.01:
            raise ValueError("its orientation is not two perpendicular unit vectors")
        acquisition = str(get("TemporalPositionIndex") or get("AcquisitionNumber") or "")
        yield Series(
            uid=str(dataset.get("SeriesInstanceUID") or ""),
            number=str(dataset.get("SeriesNumber") or ""),
            description=str(dataset.get("SeriesDescription") or ""),
            shape=(dataset.Rows, dataset.Columns),
            spacing_mm=(spacing[0], spacing[1]),
            orientation=orientation,
            thickness_mm=abs(float(get("SliceThickness") or 0)) or spacing[0],
            study={name: str(dataset[name].value) for name in STUDY_KEYWORDS if dataset.get(name)},
            frames=[Frame(str(path), number, position, *rescale, acquisition)],
        )


def _same_grid(one: Series, other: Series) -> bool:
    numbers = zip((*one.orientation, *one.spacing_mm), (*other.orientation, *other.spacing_mm), strict=True)
    return one.shape == other.shape and all(abs(a - b) < 1e-3 for a, b in numbers)


def _ordered(series: Series) -> list[Series]:
    """Sort by position and drop copies. Repeated passes over one range become series of their own."""
    normal = series.normal
    placed = sorted(((float(normal @ frame.position_mm), frame) for frame in series.frames), key=lambda pair: pair[0])
    frames = [placed[0][1]]
    for (below, before), (height, frame) in pairwise(placed):
        if height - below < SAME_POSITION_MM:
            passes = sorted({frame.acquisition for frame in series.frames})
            if np.array_equal(*(stored_pixels(item)[0] for item in (before, frame))):
                continue
            if len(passes) > 1:
                parts = (
                    replace(
                        series,
                        number=f"{series.number}.{name}",
                        frames=[f for f in series.frames if f.acquisition == name],
                    )
                    for name in passes
                )
                return [ordered for part in parts for ordered in _ordered(part)]
            raise InputError(f"{before.path} and {frame.path} are different images at the same position.")
        frames.append(frame)
    return [replace(series, frames=frames)]


def stored_pixels(frame: Frame, dataset: Dataset | None = None) -> tuple[Any, Dataset]:
    """A frame's values as stored, and its header."""
    with reading(frame.path, "a DICOM image"), warnings.catch_warnings(action="ignore"):
        dataset = dataset or read_dataset(frame.path, header_only=True)
        syntax = dataset.file_meta.TransferSyntaxUID
        # Decoding one frame straight from the file keeps a multi-frame volume out of memory.
        direct = int(dataset.get("NumberOfFrames") or 1) > 1 and dataset.preamble and not syntax.is_deflated
        try:
            return pydicom.pixels.pixel_array(frame.path if direct else dataset, index=frame.number), dataset
        except RuntimeError:
            if syntax == uid.JPEGExtended12Bit:
                raise InputError(
                    f"{frame.path} is 12-bit lossy JPEG, whose decoder is under the GPL. "
                    "Install the extra `jpeg12` (pip install pylibjpeg-libjpeg) to read it."
                ) from None
            raise


def find_series(paths: Iterable[Path]) -> Findings:
    """Group the CT slices among `paths` into series. Files that are not DICOM images are passed over."""
    groups: dict[str, list[Series]] = defaultdict(list)
    findings = Findings([], {}, [])
    for path in paths:
        if path.name.startswith("._") or not _looks_like_dicom(path):
            continue
        try:
            with reading(path, "a DICOM image"), warnings.catch_warnings(action="ignore"):
                slices = list(_slices(path))
        except InputError as fault:
            findings.damaged.append(str(fault))
            continue
        for item in slices:
            if isinstance(item, str):
                findings.skipped[str(path)] = item
            elif home := next((series for series in groups[item.uid] if _same_grid(series, item)), None):
                home.frames += item.frames
            else:
                groups[item.uid].append(item)
    for group in groups.values():
        for index, series in enumerate(group, 1):
            try:
                findings.series.extend(
                    _ordered(replace(series, number=f"{series.number}-{index}") if group[1:] else series)
                )
            except InputError as fault:
                findings.damaged.append(str(fault))
    return findings
