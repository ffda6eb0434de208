"""The files of a DICOM-CT-PD scan, one per view: their private tags, their order and their pixels."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.tag import Tag

from ...errors import InputError
from ..dicom_series import looks_like_dicom
from ..faults import reading

KIND = "DICOM-CT-PD"
PRIVATE_TAGS = {
    "column pitch": 0x70291002,
    "row pitch": 0x70291006,
    "detector shape": 0x7029100B,
    "detector rows": 0x70291010,
    "detector columns": 0x70291011,
    "angle": 0x70311001,
    "z": 0x70311002,
    "radius": 0x70311003,
    "detector distance": 0x70311031,
    "central element": 0x70311033,
    "angle shift": 0x7033100B,
    "z shift": 0x7033100C,
    "radius shift": 0x7033100D,
    "focal spot mode": 0x7033100E,
    "views per turn": 0x70331013,
    "spectra": 0x70331061,
    "photons": 0x70331065,
    "water": 0x70411001,
}
KEYWORDS = (
    *("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "InstanceNumber"),
    *("PatientID", "PatientPosition", "BodyPartExamined"),
    *("NumberOfFrames", "Rows", "Columns", "PixelRepresentation"),
    *("RescaleSlope", "RescaleIntercept", "PixelData"),
)
TAGS = {name: Tag(tag) for name, tag in PRIVATE_TAGS.items()} | {name: Tag(name) for name in KEYWORDS}
# What has to be the same in every view.
FIXED = (
    *("column pitch", "row pitch", "detector rows", "detector columns", "detector distance", "central element"),
    *("radius", "Rows", "Columns", "PixelRepresentation"),
)
SHIFTS = ("angle shift", "z shift", "radius shift")


class Header:
    """The tags that we need, left as bytes: implicit VR gives private ones no type, and decoding is slow."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, KIND), warnings.catch_warnings(action="ignore"):  # they can quote patient details
            dataset = pydicom.dcmread(path, force=True, defer_size=2**15, specific_tags=list(TAGS.values()))
            self.syntax = dataset.file_meta.get("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
        self.elements: dict[str, Any] = {name: dataset.get_item(tag, keep_deferred=True) for name, tag in TAGS.items()}

    @property
    def is_ct_pd(self) -> bool:
        """Tags of a single private group may be another maker's."""
        return len({tag >> 16 for name, tag in PRIVATE_TAGS.items() if self.elements[name] is not None}) > 1

    def raw(self, name: str) -> bytes:
        element = self.elements[name]
        return b"" if element is None else element.value or b""

    def text(self, name: str) -> str:
        return self.raw(name).decode("latin-1").strip("\0 ")

    def required(self, name: str) -> bytes:
        if not (raw := self.raw(name)):
            raise InputError(f"{self.path} lacks the {name} {TAGS[name]}, which {KIND} needs.")
        return raw

    def floats(self, name: str) -> NDArray[np.float32]:
        return np.frombuffer(self.required(name), "<f4")

    def number(self, name: str) -> float:
        return self.floats(name).item()

    def decimal(self, name: str) -> float:
        return float(self.required(name).strip(b"\0"))

    def count(self, name: str) -> int:
        return int.from_bytes(self.required(name), "little")

    def offset(self, name: str) -> int:
        """Where the value starts in the file."""
        return self.elements[name].value_tell


class View(NamedTuple):
    path: Path
    instance: int
    angle: float
    z_mm: float
    shift: tuple[float, ...]  # of the focal spot: in angle, z and radius
    slope: float
    intercept: float
    pixels_at: int
    photons_at: int
    peak_photons: float  # 0 if the file does not count them


def _check_supported(header: Header) -> None:
    path = header.path
    if int(header.text("NumberOfFrames") or 1) > 1:
        raise InputError(
            f"{path} is multi-frame {KIND}, as from a photon-counting scanner; only one view a file is read."
        )
    if header.raw("spectra") and (spectra := header.count("spectra")) > 1:
        raise InputError(f"{path} is from a scan with {spectra} spectra; only single-energy {KIND} is read.")
    if header.syntax not in (pydicom.uid.ImplicitVRLittleEndian, pydicom.uid.ExplicitVRLittleEndian):
        raise InputError(f"{path} is stored as {header.syntax.name}; convert it to uncompressed little-endian DICOM.")
    pixels = header.elements["PixelData"]
    if pixels is None or pixels.value_tell + pixels.length > path.stat().st_size:
        raise InputError(f"{path} is truncated. Fetch it again, or delete it to go without that view.")
    if pixels.length != 2 * header.count("Rows") * header.count("Columns"):
        raise ValueError("its pixels are not Rows × Columns values of 16 bits")


def _view(header: Header) -> View:
    with reading(header.path, KIND):
        _check_supported(header)
        flying = header.text("focal spot mode") not in ("", "FFSNONE")
        shift = tuple(header.number(name) if flying or header.raw(name) else 0.0 for name in SHIFTS)
        counted = len(header.raw("photons")) == 4 * header.count("detector columns")
        view = View(
            header.path,
            int(header.decimal("InstanceNumber")),
            header.number("angle"),
            header.number("z"),
            shift,
            header.decimal("RescaleSlope"),
            header.decimal("RescaleIntercept"),
            header.offset("PixelData"),
            header.offset("photons") if counted else 0,
            float(header.floats("photons").max()) if counted else 0.0,
        )
        if not np.isfinite([view.angle, view.z_mm, *shift, view.slope, view.intercept, view.peak_photons]).all():
            raise ValueError("its position, rescale values or photon counts hold NaN or infinity")
    return view


@dataclass(frozen=True)
class Series:
    """The views of one scan in the order they were taken, and the header of one of them."""

    header: Header
    views: list[View]

    def line_integrals(self, view: View, rows: slice) -> NDArray[np.float32]:
        """(rows, columns), both in the file's direction."""
        header = self.header
        shape = header.count("Rows"), header.count("Columns")
        with reading(view.path, KIND):
            dtype = "<i2" if any(header.raw("PixelRepresentation")) else "<u2"
            stored = np.fromfile(view.path, dtype, shape[0] * shape[1], offset=view.pixels_at).reshape(shape)
        stored = stored.T if shape[0] == header.count("detector columns") else stored
        return stored[rows] * np.float32(view.slope) + np.float32(view.intercept)

    def photons(self, view: View) -> NDArray[np.float32]:
        """For each column, before the patient."""
        with reading(view.path, KIND):
            return np.fromfile(view.path, "<f4", self.header.count("detector columns"), offset=view.photons_at)


def folders(path: Path) -> Iterator[Iterator[Path]]:
    """The files of each folder in a tree, without the hidden ones that a desktop leaves."""
    for folder, inner, names in os.walk(path):
        inner.sort()
        yield filter(Path.is_file, (Path(folder, name) for name in sorted(names) if not name.startswith(".")))


def _without_copies(views: list[View]) -> list[View]:
    kept: dict[int, View] = {}
    for view in views:
        first = kept.setdefault(view.instance, view)
        if (first.angle, first.z_mm, first.shift) != (view.angle, view.z_mm, view.shift):
            raise InputError(f"{first.path} and {view.path} are different views with the same InstanceNumber.")
    return [kept[instance] for instance in sorted(kept)]


def find_series(path: Path) -> Series:
    """The only scan in a folder tree, or the scan that a file is a view of."""
    chosen = Header(path).text("SeriesInstanceUID") if path.is_file() else None
    paths = next(folders(path.parent)) if path.is_file() else (file for files in folders(path) for file in files)
    firsts: dict[str, Header] = {}
    views: dict[str, list[View]] = defaultdict(list)
    for header in map(Header, filter(looks_like_dicom, paths)):
        series = header.text("SeriesInstanceUID")
        if header.is_ct_pd and chosen in (None, series):
            first = firsts.setdefault(series, header)
            views[series].append(_view(header))
            if changed := next((name for name in FIXED if header.raw(name) != first.raw(name)), None):
                raise InputError(f"{first.path} and {header.path} are of one series, but differ in their {changed}.")
    if not firsts:
        raise InputError(f"{path} holds no {KIND} projections.")
    if len(firsts) > 1:
        listed = "; ".join(
            f"{first.text('SeriesDescription') or 'series ' + first.text('SeriesNumber')}, "
            f"{len(views[series])} views, such as {first.path}"
            for series, first in firsts.items()
        )
        raise InputError(f"{path} holds {len(firsts)} scans: {listed}. Give the folder of one, or one of its files.")
    ((series, first),) = firsts.items()
    return Series(first, _without_copies(views[series]))
