"""Nikon (X-Tek) scans: an `.xtekct` file beside a TIFF per view."""

from pathlib import Path

import numpy as np

from ..recording import Recording
from .angles import Angles, read_angles
from .settings_file import Maker, Projections, SettingsFile, find_projections, scanner_recording


def _prefix(settings: SettingsFile) -> str:
    separator = settings.text("InputSeparator") if "inputseparator" in settings.values else "_"
    return (settings.text("Name") or settings.path.stem) + separator


def _angles(settings: SettingsFile, views: Projections) -> tuple[Angles, list[Path]]:
    """The stage's own readings where a file has them all, and even steps otherwise."""
    start, name = settings.number("InitialAngle", 0), settings.text("Name") or settings.path.stem
    lists = (settings.path.parent / file for file in (f"{name}_ctdata.txt", "_ctdata.txt", f"{name}.ang"))
    for path in filter(Path.is_file, lists):
        if len(read := read_angles(path, int(views.steps[-1]) + 1)) > views.steps[-1]:
            views.found.notes.append(f"Took the angles from {path.name}.")
            return start + np.unwrap(read - read[0], period=360)[views.steps], [path]
        views.found.notes.append(f"Left out {path.name}, which has only {len(read)} angles.")
    return start + views.steps * settings.number("AngularStep"), []


def _open(settings: SettingsFile, prefix: str) -> Recording:
    origin_mm, detector_mm = settings.positive("SrcToObject"), settings.positive("SrcToDetector")
    bin_mm = settings.positive("DetectorPixelSizeX")
    row_mm = settings.number("DetectorPixelSizeY", bin_mm)
    shape = settings.number("DetectorPixelsY", 0), settings.number("DetectorPixelsX", 0)
    views = find_projections(settings, prefix, 1, int(settings.number("Projections", 0)), shape)
    bin_mm, row_mm = bin_mm * views.binning, row_mm * views.binning
    angles, lists = _angles(settings, views)
    # Older files place the axis on the detector, and newer ones at the object.
    axis_mm = (settings.number("CentreOfRotationTop", 0) + settings.number("CentreOfRotationBottom", 0)) / 2
    axis_mm = settings.number("ObjectOffsetX", 0) * detector_mm / origin_mm or axis_mm
    return scanner_recording(
        settings.path,
        views.found,
        *lists,
        settings={
            "angles_deg": angles,
            "source_origin_mm": origin_mm,
            "source_detector_mm": detector_mm,
            "bin_mm": bin_mm,
            "row_mm": row_mm,
            "centre_row": (views.rows - 1) / 2 - settings.number("DetectorOffsetY", 0) / (row_mm or bin_mm),
        },
        white_level=settings.number("WhiteLevel", 0) or None,
        axis_hint=(views.columns - 1) / 2 + axis_mm / bin_mm,
    )


NIKON = Maker("a Nikon settings file", ".xtekct", _prefix, _open)
