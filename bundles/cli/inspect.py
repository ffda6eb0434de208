from pathlib import Path
from typing import Annotated

from typer import Option

from ..console import import_quickly
from . import scan_options as reading
from .options import Device, Overwrite


def inspect(
    scan: reading.ScanPath,
    picture: Annotated[Path | None, Option(help="The PNG to save; by default SCAN-inspect.png, here.")] = None,
    slice: Annotated[int | None, Option(help="The slice to show; by default the middle one.")] = None,
    corrections: reading.Corrections = True,
    beam_hardening: reading.BeamHardening = None,
    mu_water: reading.MuWater = None,
    arc: reading.Arc = None,
    angles: reading.Angles = None,
    bin_mm: reading.BinMm = None,
    centre_bin: reading.CentreBin = None,
    axis: reading.Axis = None,
    source_origin_mm: reading.SourceOriginMm = None,
    source_detector_mm: reading.SourceDetectorMm = None,
    detector: reading.Detector = None,
    row_mm: reading.RowMm = None,
    centre_row: reading.CentreRow = None,
    image_size: reading.ImageSize = None,
    pixel_mm: reading.PixelMm = None,
    slice_mm: reading.SliceMm = None,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Say what a scan holds and needs, and picture one slice at a few places of the axis."""
    options = dict(locals())
    import_quickly("sparsect_bundles.inspection")
    from ..inspection import inspect_scan

    inspect_scan(**options)
