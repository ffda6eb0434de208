from pathlib import Path
from typing import Annotated

from typer import Option

from ..console import import_quickly, progress_bar, say
from . import scan_options as reading
from .options import METHOD_HELP, Device, Output, Overlay, Overwrite, PatientFrom, Series, Uncertainty, Weights


def reconstruct(
    scan: reading.ScanPath,
    output: Output,
    method: Annotated[str | None, Option(help=METHOD_HELP)] = None,
    weights: Weights = None,
    overlay: Overlay = None,
    views: Annotated[int | None, Option(help="Keep this many evenly spread views.")] = None,
    slices: Annotated[
        str | None, Option(help="Only these slices, from 0 and without END.", metavar="FIRST:END")
    ] = None,
    mu_water: reading.MuWater = None,
    uncertainty: Uncertainty = None,
    preview: Annotated[Path | None, Option(help="Also save three planes in this PNG.")] = None,
    patient_from: PatientFrom = None,
    series: Series = None,
    filter: Annotated[str | None, Option(help="For fbp: ramp, shepp-logan, cosine, hamming or hann.")] = None,
    tv_weight: Annotated[float | None, Option(help="For tv and sart-tv: the strength of smoothing.")] = None,
    iterations: Annotated[int | None, Option(help="For tv and sart-tv.", min=1)] = None,
    fall_back: Annotated[bool, Option(help="Use a classical image where the cascade's misses the data.")] = True,
    corrections: reading.Corrections = True,
    beam_hardening: reading.BeamHardening = None,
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
    photons: Annotated[float | None, Option(help="Photons per ray; otherwise noise is estimated.")] = None,
    slab_size: Annotated[int | None, Option(help="Slices at a time. Fewer need less memory.")] = None,
    overwrite: Overwrite = False,
    device: Device = None,
    workers: Annotated[int | None, Option(help="Share the blocks among this many new processes.", min=1)] = None,
    scheduler: Annotated[
        str | None, Option(help="Share the blocks among this Dask scheduler's workers.", metavar="ADDRESS")
    ] = None,
) -> None:
    """Reconstruct a scan. With --method ddoct, SCAN may also be a low-dose image series."""
    options = dict(locals())
    import_quickly("sparsect_bundles.methods")
    from ..methods import prepare, reconstruct_to

    writing = {name: options.pop(name) for name in ("output", "uncertainty", "preview", "patient_from", "overwrite")}
    writing |= {name: options.pop(name) for name in ("workers", "scheduler")}
    if workers or scheduler is not None:  # this process then only plans and writes, and needs no GPU
        writing["worker_device"], options["device"] = device or "auto", "cpu"
    job = prepare(**options)
    measured = job.scan
    for note in measured.notes:
        say(note)
    with progress_bar("Reconstructing", job.shape[0]) as advance:
        reconstruct_to(job=job, progress=advance, series=series, **writing)
    unit = measured.unit if measured.mu_water else f"{measured.unit}, not HU, since the scan has no mu_water"
    say(f"Wrote {output}: {job.method.name} from {measured.geometry.views} views, in {unit}.")
    left_out = f", with {job.unmeasured:.3%} of the rays left out" * bool(job.unmeasured)
    say(f"Agreement with the measurements: relative residual {job.residual:.3%}{left_out}.")
