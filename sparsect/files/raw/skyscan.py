"""Bruker SkyScan scans: a `.log` file beside a TIFF per view, among previews and reconstructed slices."""

from typing import Any

from ...errors import InputError
from ..recording import Recording
from .settings_file import Maker, SettingsFile, find_projections, scanner_recording

PARALLEL_MM = 10_000  # the source distance beyond which NRecon takes the beam as parallel


def _prefix(settings: SettingsFile) -> str | None:
    if not (settings.text("Object to Source (mm)") or "skyscan" in settings.text("Scanner").lower()):
        return None
    return settings.text("Filename Prefix") or settings.path.stem.removesuffix("_rec")


def _open(settings: SettingsFile, prefix: str) -> Recording:
    if (trajectory := settings.text("Scanning Trajectory").lower()) not in ("", "round"):
        raise InputError(f"{settings.path} describes a {trajectory} scan; only round ones are read.")
    origin_mm, step_deg = settings.positive("Object to Source (mm)"), settings.number("Rotation Step (deg)")
    axis_bin_mm = settings.positive("Image Pixel Size (um)") / 1000
    shape = settings.number("Number Of Rows", 0), settings.number("Number Of Columns", 0)
    views = find_projections(settings, prefix, 0, int(settings.number("Number Of Files", 0)), shape)
    geometry: dict[str, Any] = {"angles_deg": views.steps * step_deg, "bin_mm": axis_bin_mm * views.binning}
    if origin_mm <= PARALLEL_MM:
        detector_mm, middle_line = settings.positive("Camera to Source (mm)"), (shape[0] or views.rows) / 2
        bin_mm = geometry["bin_mm"] * detector_mm / origin_mm
        lines_below_middle = settings.number("Optical Axis (line)", middle_line) - middle_line
        geometry |= {
            "source_origin_mm": origin_mm,
            "source_detector_mm": detector_mm,
            "bin_mm": bin_mm,
            "row_mm": bin_mm,
            "centre_row": (views.rows - 1) / 2 - lines_below_middle / views.binning,
        }
    levelled = not settings.text("Flat Field Correction").upper().startswith("OFF")
    white_level = settings.number("Reference Intensity", 0) * levelled or None
    return scanner_recording(settings.path, views.found, settings=geometry, white_level=white_level)


SKYSCAN = Maker("a SkyScan log", ".log", _prefix, _open)
