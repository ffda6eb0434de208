from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..console import progress_bar, say
from .options import METHOD_HELP, Overlay, Overwrite, Series


def reconstruct(
    scan: Annotated[Path, Argument(help="A scan file (.npz), HDF5, a .npy or TIFF sinogram, or a TIFF folder.")],
    output: Annotated[Path, Argument(help="A .nii or .nii.gz file; any other name is a new DICOM folder.")],
    method: Annotated[str | None, Option(help=METHOD_HELP)] = None,
    weights: Annotated[Path | None, Option(help="A checkpoint of your own.")] = None,
    overlay: Overlay = None,
    views: Annotated[int | None, Option(help="Keep this many evenly spread views.")] = None,
    slices: Annotated[
        str | None, Option(help="Only these slices, from 0 and without END.", metavar="FIRST:END")
    ] = None,
    mu_water: Annotated[float | None, Option(help="Attenuation of water per mm, which gives HU.")] = None,
    uncertainty: Annotated[Path | None, Option(help="Also write each pixel's estimated error here.")] = None,
    patient_from: Annotated[Path | None, Option(help="The source DICOM, whose name and dates the output gets.")] = None,
    series: Series = None,
    filter: Annotated[str | None, Option(help="For fbp: ramp, shepp-logan, cosine, hamming or hann.")] = None,
    tv_weight: Annotated[float | None, Option(help="For tv and sart-tv: the strength of smoothing.")] = None,
    iterations: Annotated[int | None, Option(help="For tv and sart-tv.", min=1)] = None,
    fall_back: Annotated[bool, Option(help="Use a classical image where the cascade's misses the data.")] = True,
    corrections: Annotated[bool, Option(help="Correct bad rays, rings, a tilted axis and truncation.")] = True,
    beam_hardening: Annotated[str | None, Option(help="Correct it: auto, or X for p + X p².", metavar="auto|X")] = None,
    arc: Annotated[float | None, Option(help="Degrees that evenly spaced views span, the end excluded.")] = None,
    angles: Annotated[Path | None, Option(help="A text or .npy file with each view's angle in degrees.")] = None,
    bin_mm: Annotated[float | None, Option(help="Bin spacing at the detector.")] = None,
    centre_bin: Annotated[str | None, Option(help="The bin that the rotation axis projects to, or auto.")] = None,
    axis: Annotated[str | None, Option(help="How it lies in pictures: vertical or horizontal.")] = None,
    source_origin_mm: Annotated[float | None, Option(help="From the source to the axis.")] = None,
    source_detector_mm: Annotated[float | None, Option(help="From the source to the detector.")] = None,
    detector: Annotated[str | None, Option(help="Fan or cone beam: flat or arc.")] = None,
    row_mm: Annotated[float | None, Option(help="Row spacing at the detector, which makes it a cone beam.")] = None,
    centre_row: Annotated[float | None, Option(help="Cone beam: the detector row level with the source.")] = None,
    image_size: Annotated[int | None, Option(help="Pixels along a side of the image.")] = None,
    pixel_mm: Annotated[float | None, Option(help="Pixel spacing of the image.")] = None,
    slice_mm: Annotated[float | None, Option(help="Slice spacing.")] = None,
    photons: Annotated[float | None, Option(help="Photons per ray; otherwise noise is estimated.")] = None,
    slab_size: Annotated[int | None, Option(help="Slices at a time. Fewer need less memory.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct a scan. With --method ddoct, SCAN may also be a low-dose image series."""
    from ..methods import prepare, reconstruct_to

    job = prepare(
        scan,
        method,
        weights,
        overlay=overlay,
        views=views,
        slices=slices,
        mu_water=mu_water,
        series=series,
        filter=filter,
        tv_weight=tv_weight,
        iterations=iterations,
        fall_back=fall_back,
        corrections=corrections,
        beam_hardening=beam_hardening,
        axis=axis,
        arc=arc,
        angles=angles,
        bin_mm=bin_mm,
        centre_bin=centre_bin,
        source_origin_mm=source_origin_mm,
        source_detector_mm=source_detector_mm,
        detector=detector,
        row_mm=row_mm,
        centre_row=centre_row,
        image_size=image_size,
        pixel_mm=pixel_mm,
        slice_mm=slice_mm,
        photons=photons,
        slab_size=slab_size,
    )
    measured = job.scan
    for note in measured.notes:
        say(note)
    with progress_bar("Reconstructing", job.shape[0]) as advance:
        reconstruct_to(output, job, uncertainty, advance, overwrite=overwrite, patient_from=patient_from, series=series)
    unit = measured.unit if measured.mu_water else f"{measured.unit}, not HU, since the scan has no mu_water"
    say(f"Wrote {output}: {job.method.name} from {measured.geometry.views} views, in {unit}.")
    left_out = f", with {job.unmeasured:.3%} of the rays left out" * bool(job.unmeasured)
    say(f"Agreement with the measurements: relative residual {job.residual:.3%}{left_out}.")
