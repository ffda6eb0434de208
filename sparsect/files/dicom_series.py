"""Finds the CT series among a set of files, from their headers."""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset, uid

from ..errors import InputError
from .dicom_passes import Frame, Slice, same_position, split_passes, without_copies, without_retakes
from .faults import reading

# What ties a result to its study without naming anyone.
STUDY_KEYWORDS = ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "PatientPosition", "BodyPartExamined")
# Words of ImageType for maps, most of them from spectral CT. Its VMI and MAT_REMOVED images are in HU.
MAPS = {
    "PERFUSION": "perfusion",
    "EFF_ATOMIC_NUM": "effective atomic number",
    "ELECTRON_DENSITY": "electron density",
    **dict.fromkeys(("MAT_SPECIFIC", "MAT_FRACTIONAL", "MAT_MODIFIED", "MAT_VALUE_BASED"), "material"),
}
ACQUISITION_KEYWORDS = (
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
    "FrameAcquisitionNumber",
    "AcquisitionNumber",
)
CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)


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
    retakes: int = 0  # slices that were left out
    fault: str = ""  # why its frames make no volume
    damaged: list[str] = field(default_factory=list)  # the messages for its own unreadable files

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


def looks_like_dicom(path: Path) -> bool:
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
    kind = [str(word).strip().upper() for name in ("FrameType", "ImageType") for word in np.atleast_1d(get(name) or [])]
    rescale = str(get("RescaleType") or "HU").strip().upper()
    if dataset.group_dataset(0x7031) and dataset.group_dataset(0x7033):
        return "DICOM-CT-PD, which holds projections for `sparsect reconstruct` and no images"
    if dataset.get("Modality") != "CT":
        return f"of modality {dataset.get('Modality') or 'unknown'}, not CT"
    if {"LOCALIZER", "SCOUT", "TOPOGRAM"} & set(kind):
        return "a localizer, which is a projection and not a slice"
    if word := next((word for word in kind if word in MAPS), None):
        return f"a map of {MAPS[word]}, whose values are not HU (ImageType {word})"
    # Some scanners call the HU of their original images "unspecified".
    if not (rescale.startswith(("HU", "HOUNSFIELD")) or (rescale == "US" and "ORIGINAL" in kind)):
        return f"a map whose values are not HU (RescaleType {rescale})"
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
        acquisition = str(next(filter(None, map(get, ACQUISITION_KEYWORDS)), ""))
        instance, thickness = str(get("InstanceNumber") or ""), abs(float(get("SliceThickness") or 0))
        yield Series(
            uid=str(dataset.get("SeriesInstanceUID") or ""),
            number=str(dataset.get("SeriesNumber") or ""),
            description=str(dataset.get("SeriesDescription") or ""),
            shape=(dataset.Rows, dataset.Columns),
            spacing_mm=(spacing[0], spacing[1]),
            orientation=orientation,
            thickness_mm=thickness or abs(float(get("SpacingBetweenSlices") or 0)) or spacing[0],
            study={name: str(dataset[name].value) for name in STUDY_KEYWORDS if dataset.get(name)},
            frames=[Frame(str(path), number, position, *rescale, acquisition, instance, thickness)],
        )


def _same_grid(one: Series, other: Series) -> bool:
    numbers = zip((*one.orientation, *one.spacing_mm), (*other.orientation, *other.spacing_mm), strict=True)
    return one.shape == other.shape and all(abs(a - b) < 1e-3 for a, b in numbers)


def _fingerprint(item: Slice) -> bytes:
    return hashlib.sha256(stored_pixels(item.frame)[0].tobytes()).digest()


def _ordered(series: Series, slices: list[Slice]) -> Series:
    kept = without_retakes(slices)
    clash = next(((one.frame, other.frame) for one, other in pairwise(kept) if same_position(one, other)), None)
    fault = f"{clash[0].path} and {clash[1].path} are different images at the same position." if clash else ""
    return replace(series, frames=[item.frame for item in kept], retakes=len(slices) - len(kept), fault=fault)


def _passes(series: Series) -> list[Series]:
    """Sort by position and drop copies. Repeated passes over one range become series of their own."""
    normal = series.normal
    slices = [Slice(float(normal @ frame.position_mm), frame) for frame in series.frames]
    distinct = without_copies(slices, _fingerprint)
    passes = split_passes(distinct)
    if len(passes) == 1:
        return [_ordered(series, distinct)]
    # Two passes can agree in a slice, of air say, which each of them still needs.
    if len(with_copies := split_passes(slices)) == len(passes):
        passes = with_copies
    names = [part[0].frame.acquisition for part in passes]
    if len(set(names) - {""}) < len(names):
        names = [str(number) for number, _ in enumerate(passes, 1)]
    return [
        _ordered(replace(series, number=f"{series.number}.{name}"), without_copies(part, _fingerprint))
        for name, part in zip(names, passes, strict=True)
    ]


def _series_uid(path: Path) -> str | None:
    """Of a damaged file, if it is whole that far."""
    with suppress(InputError), reading(path, "a DICOM image"), warnings.catch_warnings(action="ignore"):
        dataset = read_dataset(path, header_only=True)
        if max(dataset.keys()) > dataset["SeriesInstanceUID"].tag:
            return str(dataset.SeriesInstanceUID)
    return None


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
    damaged: dict[str | None, list[str]] = defaultdict(list)
    findings = Findings([], {}, [])
    for path in paths:
        if path.name.startswith("._") or not looks_like_dicom(path):
            continue
        try:
            with reading(path, "a DICOM image"), warnings.catch_warnings(action="ignore"):
                slices = list(_slices(path))
        except InputError as fault:
            findings.damaged.append(str(fault))
            damaged[_series_uid(path)].append(str(fault))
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
            series.number, series.damaged = series.number + f"-{index}" * (len(group) > 1), damaged[series.uid]
            try:
                findings.series.extend(_passes(series))
            except InputError as fault:
                findings.series.append(replace(series, fault=str(fault)))
    return findings
