"""Writes a derived CT series."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid5

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import format_number_as_ds

from .. import __version__
from ..checks import positive
from ..errors import InputError
from ..stack import Slices
from ..volume import Volume
from .dicom_series import STUDY_KEYWORDS, read_dataset

MAKER = "sparsect"
IMAGE_SERIES, ERROR_SERIES = 9001, 9002
# The standard wants these present, if empty. They are filled only from a source that the user names.
IDENTITY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition", "ReferringPhysicianName"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "PositionReferenceIndicator"),
)
OPTIONAL_IDENTITY = ("IssuerOfPatientID", "PatientAge", "StudyDescription", "BodyPartExamined", "Laterality")


def _decimals(values: Any) -> list[str]:
    return [format_number_as_ds(round(float(value), 8)) for value in values]


def _copy_identity(dataset: Dataset, volume: Volume, source: str) -> None:
    header = read_dataset(source, header_only=True)
    if volume.study.get("StudyInstanceUID") not in (None, header.get("StudyInstanceUID")):
        raise InputError(f"{source} is from another study than the scan, so its patient was not copied.")
    for name in (*IDENTITY, *OPTIONAL_IDENTITY, "StudyInstanceUID"):
        if header.get(name):
            setattr(dataset, name, str(header[name].value))


def _shared_uid(volume: Volume, kind: str) -> str:
    """The same for all of a patient's volumes that share a placement, so that viewers overlay them."""
    return f"2.25.{uuid5(volume.placement.frame_of_reference, kind + volume.study.get('PatientID', '')).int}"


def _slice_measures(volume: Volume) -> dict[str, str]:
    """The thickness is known only from a source that states it. Uneven slices have no spacing."""
    placement, thickness = volume.placement, volume.study.get("SliceThickness")
    measures = {"SliceThickness": _decimals([positive("SliceThickness", thickness)])[0] if thickness else ""}
    if np.allclose(np.abs(np.diff(placement.centres_mm @ placement.normal)), placement.slice_mm, rtol=0.01):
        measures["SpacingBetweenSlices"] = _decimals([placement.slice_mm])[0]
    return measures


def _series_header(volume: Volume) -> Dataset:
    dataset: Any = Dataset()  # its stubs do not know that `update` takes keywords
    now = datetime.now()
    dataset.update(dict.fromkeys((*IDENTITY, "KVP", "AcquisitionNumber"), ""))
    dataset.update(
        {
            "SpecificCharacterSet": "ISO_IR 192",
            "SOPClassUID": uid.CTImageStorage,
            "Modality": "CT",
            "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
            "StudyInstanceUID": _shared_uid(volume, "study"),
            "FrameOfReferenceUID": _shared_uid(volume, "frame"),
            "SeriesInstanceUID": uid.generate_uid(None),
            "SeriesNumber": ERROR_SERIES if volume.unit.startswith("error") else IMAGE_SERIES,
            "SeriesDescription": volume.description[:64],
            "DerivationDescription": ". ".join(
                [f"{volume.description}, in {volume.unit}", " ".join(volume.notes)]
            ).strip()[:1024],
            "ImageComments": "Research software, not a medical device. Not for diagnosis.",
            "Manufacturer": MAKER,
            "SoftwareVersions": __version__,
            "SeriesDate": f"{now:%Y%m%d}",
            "SeriesTime": f"{now:%H%M%S}",
            "ImageOrientationPatient": _decimals(volume.placement.orientation.ravel()),
            "PixelSpacing": _decimals(volume.spacing_mm),
            **_slice_measures(volume),
            "Rows": volume.shape[1],
            "Columns": volume.shape[2],
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "BitsAllocated": 16,
            "BitsStored": 16,
            "HighBit": 15,
            "PixelRepresentation": 1,
            "RescaleIntercept": "0",
            "RescaleType": "HU" if volume.unit == "HU" else "US",
            **({"WindowCenter": "40", "WindowWidth": "400"} if volume.unit == "HU" else {}),
            **{name: volume.study[name] for name in STUDY_KEYWORDS if name in volume.study},
        }
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


@contextmanager
def dicom_writer(folder: Path, volume: Volume, patient_file: str | None = None) -> Iterator[Callable[[Slices], object]]:
    """Yield a function that appends slabs to a new series, a file per slice."""
    dataset, numbers = _series_header(volume), count(1)
    if patient_file:
        _copy_identity(dataset, volume, patient_file)
    if "BodyPartExamined" not in dataset and "Laterality" not in dataset:
        dataset.Laterality = ""
    corners = volume.placement.centres_mm + volume.placement.corner_offset_mm(volume.shape, volume.spacing_mm)

    def write(slab: Slices) -> None:
        for image, number in zip(slab, numbers, strict=False):
            # Whole HU where they fit in 16 bits, and a coarser step rather than a wrap where they do not.
            needed = float(np.abs(image).max()) / 32_767
            step = str(max(1, int(np.ceil(needed)))) if volume.unit == "HU" else f"{needed * 1.001 or 1:.6g}"
            dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid(None)
            dataset.InstanceNumber, dataset.RescaleSlope = number, step
            dataset.ImagePositionPatient = _decimals(corners[number - 1])
            dataset.add_new("PixelData", "OW", np.rint(image / float(step)).astype("<i2").tobytes())
            dataset.save_as(folder / f"{MAKER}-{number:05}.dcm", enforce_file_format=True)

    yield write
