from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..console import import_quickly, progress_bar, say
from .options import IMAGE_HELP, STRENGTH_HELP, Device, Output, Overwrite, PatientFrom, Series, Uncertainty, Weights


def restore(
    image: Annotated[Path, Argument(help=IMAGE_HELP)],
    output: Output,
    strength: Annotated[float, Option(help=STRENGTH_HELP)] = 1.0,
    uncertainty: Uncertainty = None,
    weights: Weights = None,
    patient_from: PatientFrom = None,
    series: Series = None,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Take noise and streaks out of a CT image, without its projections."""
    import_quickly("sparsect_bundles.restoration")
    from ..restoration import prepare_restore, restore_to

    job = prepare_restore(image, strength, weights, device=device, series=series)
    with progress_bar("Restoring", job.shape[0]) as advance:
        restore_to(output, job, uncertainty, advance, overwrite=overwrite, patient_from=patient_from, series=series)
    say(f"Wrote {output}: restored at strength {job.strength:g}, in HU.")
    say(job.summary())
