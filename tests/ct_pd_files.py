"""Writes DICOM-CT-PD with exact line integrals, from the format's own description of where source and elements lie."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

WATER = 0.0192
SLOPE, INTERCEPT = 17.5 / 65535, -0.5
# As seen from the table.
RIGHT, UP, INWARD = np.eye(3)
# Where the patient's left, back and head point.
LYING = {
    "HFS": (RIGHT, -UP, INWARD),
    "HFP": (-RIGHT, UP, INWARD),
    "HFDR": (UP, RIGHT, INWARD),
    "HFDL": (-UP, -RIGHT, INWARD),
    "FFS": (-RIGHT, -UP, -INWARD),
    "FFP": (RIGHT, UP, -INWARD),
    "FFDR": (UP, -RIGHT, -INWARD),
    "FFDL": (-UP, RIGHT, -INWARD),
}
# Ellipsoids in the patient's axes: centre and half axes in mm, and the share of water that each adds.
BODY = ((0, 0, 0), (190, 150, 900), 1.0)
MARKERS = (((110, -40, 5), (24, 24, 9), 1.0), ((-50, 80, -6), (28, 28, 9), -0.6))
PATIENT = (BODY, *MARKERS)


def line_integrals(sources, elements, ellipsoids=PATIENT):
    rays = (elements - sources) / np.linalg.norm(elements - sources, axis=-1, keepdims=True)
    total = 0
    for centre, axes, share in ellipsoids:
        start, step = (sources - centre) / axes, rays / axes
        a, b, c = (step * step).sum(-1), (start * step).sum(-1), (start * start).sum(-1) - 1
        total = total + share * WATER * 2 * np.sqrt(np.maximum(b * b - a * c, 0)) / a
    return total


def gaussian(sources, elements):
    """Line integrals of a smooth blob, in which no aliasing hides an error of the geometry."""
    centre, widths = np.array([70, -40, 0]), np.array([50, 45, 9])
    rays = (elements - sources) / np.linalg.norm(elements - sources, axis=-1, keepdims=True)
    start, step = (sources - centre) / widths, rays / widths
    a, b, c = (step * step).sum(-1), (start * step).sum(-1), (start * start).sum(-1)
    return WATER * np.sqrt(2 * np.pi / a) * np.exp((b * b / a - c) / 2)


@dataclass(frozen=True)
class Scanner:
    """By default a clinical one with far fewer and larger elements and views."""

    columns: int = 64
    rows: int = 12
    column_mm: float = 14.0
    row_mm: float = 4.0
    centre: tuple = (33.625, 6.5)
    radius: float = 595.0
    distance: float = 1085.6
    shape: str = "CYLINDRICAL"
    per_turn: int = 96
    views: int = 250
    turning: int = -1
    feed: float = 20.0
    middle_z: float = 0.0
    shifts: tuple = ((0, 0, 0),)  # in angle, z and radius; the views take them in turn
    position: str = "HFS"

    def place(self, view):
        angle = (1.0 + self.turning * 2 * np.pi * view / self.per_turn) % (2 * np.pi)
        return angle, self.middle_z + self.feed * (view - (self.views - 1) / 2) / self.per_turn

    def rays(self, view):
        """The source, and the (columns, rows) elements, in the patient's axes."""
        (angle, z), (more_angle, more_z, more_radius) = self.place(view), self.shifts[view % len(self.shifts)]

        def outward(angle):
            return np.multiply.outer(-np.sin(angle), RIGHT) + np.multiply.outer(np.cos(angle), UP)

        source = (self.radius + more_radius) * outward(angle + more_angle) + (z + more_z) * INWARD
        across = (np.arange(1, self.columns + 1) - self.centre[0]) * self.column_mm
        if self.shape == "FLAT":
            columns = -self.distance * outward(angle) + np.outer(across, outward(angle - np.pi / 2))
        else:
            columns = -self.distance * outward(angle + across / self.distance)
        heights = z - (np.arange(1, self.rows + 1) - self.centre[1]) * self.row_mm
        elements = self.radius * outward(angle) + columns[:, None] + np.outer(heights, INWARD)
        to_patient = np.transpose(LYING[self.position])
        return source @ to_patient, elements @ to_patient

    def photons(self, view):
        """A bow tie that is not quite centred, and a tube current that swings twice a turn."""
        bow_tie = 1400 + 52600 * np.exp(-np.square(np.arange(self.columns) / self.columns * 4 - 1.8))
        return bow_tie * (0.7 + 0.3 * np.cos(4 * np.pi * view / self.per_turn))


def put(dataset, tag, kind, value):
    """As bytes without a type, unless the file is explicit."""
    if dataset.file_meta.TransferSyntaxUID != uid.ImplicitVRLittleEndian:
        dataset.add_new(tag, kind, np.asarray(value).tolist())
    elif kind in ("FL", "US"):
        dataset.add_new(tag, "UN", np.asarray(value, {"FL": "<f4", "US": "<u2"}[kind]).tobytes())
    else:
        dataset.add_new(tag, "UN", (value + " " * (len(value) % 2)).encode())


def _header(scanner, series, explicit):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if explicit else uid.ImplicitVRLittleEndian
    dataset.SOPClassUID, dataset.Modality, dataset.PatientPosition = uid.RawDataStorage, "CT", scanner.position
    dataset.PatientName, dataset.PatientID, dataset.StudyDate = "Doe^Jane", "L001", "20150607"
    dataset.SeriesInstanceUID, dataset.SeriesDescription = f"1.2.3.{series}", f"Projections {series}"
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation, dataset.PixelRepresentation = 1, "MONOCHROME2", 0
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 16, 16, 15
    dataset.RescaleSlope, dataset.RescaleIntercept = f"{SLOPE:.10g}", INTERCEPT
    for group in 0x7029, 0x7031, 0x7033, 0x7037, 0x7041:
        dataset.add_new((group, 0x10), "LO", "CT-PD")
    for tag, kind, value in (
        (0x70291002, "FL", scanner.column_mm),
        (0x70291006, "FL", scanner.row_mm),
        (0x7029100B, "CS", scanner.shape),
        (0x70291010, "US", scanner.rows),
        (0x70291011, "US", scanner.columns),
        (0x70311003, "FL", scanner.radius),
        (0x70311031, "FL", scanner.distance),
        (0x70311033, "FL", scanner.centre),
        (0x7033100E, "CS", {1: "FFSNONE", 2: "FFSZ", 4: "FFSXYZ"}[len(scanner.shifts)]),
        (0x70331013, "US", scanner.per_turn),
        (0x70331061, "US", 1),
        (0x70371009, "CS", "HELICAL" if scanner.feed else "AXIAL"),
        (0x70411001, "DS", str(WATER)),
    ):
        put(dataset, tag, kind, value)
    return dataset


def write_scan(
    folder, scanner, project=line_integrals, *, series=1, explicit=False, transposed=True, views=None, edit=None
):
    """Returns the files in the order of their views, which their names do not have. `edit` gets each dataset."""
    folder.mkdir(parents=True, exist_ok=True)
    dataset, paths = _header(scanner, series, explicit), []
    for view in range(scanner.views) if views is None else views:
        values = project(*scanner.rays(view)).clip(max=17)
        stored = np.rint(((values if transposed else values.T) - INTERCEPT) / SLOPE).astype("<u2")
        dataset.Rows, dataset.Columns = stored.shape
        dataset.add_new("PixelData", "OW", stored.tobytes())
        dataset.InstanceNumber, dataset.SOPInstanceUID = view + 1, f"1.2.3.{series}.{view + 1}"
        moving = (*scanner.place(view), *scanner.shifts[view % len(scanner.shifts)], scanner.photons(view))
        tags = (0x70311001, 0x70311002, 0x7033100B, 0x7033100C, 0x7033100D, 0x70331065)
        for tag, value in zip(tags, moving, strict=True):
            put(dataset, tag, "FL", value)
        if edit:
            edit(dataset)
        paths.append(folder / f"{series}-{view * 7919 % 100_003}.dcm")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths
