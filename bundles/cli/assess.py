from pathlib import Path
from typing import Annotated

from typer import Option

import sparsect
from sparsect.errors import InputError

from ..console import progress_bar, say
from .options import Device, Overlay, Overwrite, Series


def assess(
    output: Annotated[Path, Option(help="The folder for report.html and metrics.json.")],
    protocol: Annotated[str, Option(help="lowdose240, noisy45, sparse45, sparse23, sparse12 or fan64.")] = "lowdose240",
    method: Annotated[list[str] | None, Option(help="Repeatable. [fbp, tv, cascade]")] = None,
    weights: Annotated[list[str] | None, Option(help="LABEL=CHECKPOINT, repeatable.")] = None,
    overlay: Overlay = None,
    background: Annotated[Path | None, Option(help="A CT image, into whose soft tissue lesions are put too.")] = None,
    series: Series = None,
    views: Annotated[int | None, Option(help="Evenly spaced views, in place of the protocol's.")] = None,
    photons: Annotated[
        float | None, Option(help="Photons per ray at the full dose. [the protocol's, or else 1e6]")
    ] = None,
    lesion_mm: Annotated[float | None, Option(help="The lesion's diameter. [5, and 6 in the background]")] = None,
    lesion_hu: Annotated[float | None, Option(help="The lesion's contrast. [10, and -30 in the background]")] = None,
    repeats: Annotated[int, Option(help="Scans with lesions at each dose. More narrow the intervals.")] = 40,
    seed: Annotated[int, Option(help="Seed of the noise.")] = 0,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Measure CT numbers, resolution, noise and low-contrast detectability on a simulated phantom."""
    from sparsect.files.atomic import check_target

    from ..assessment import study
    from ..assessment.wording import verdicts
    from ..assessment.writing import FILES, write_assessment
    from ..methods import load_method, method_files

    names, checkpoints = method or study.DEFAULT_METHODS, [item.partition("=") for item in weights or ()]
    if not all(map(all, checkpoints)):
        raise InputError("Give --weights as LABEL=CHECKPOINT.")
    if len(set(labels := [*names, *(label for label, _, _ in checkpoints)])) < len(labels):
        raise InputError(f"Each method needs a label of its own, and these are {', '.join(labels)}.")
    if series and not background:
        raise InputError("--series chooses from a --background, and there is none.")
    methods = {name: load_method(name) for name in names}
    methods |= {label: load_method(weights=path, overlay=overlay) for label, _, path in checkpoints}
    volume = sparsect.read_volume(background, series) if background else None
    sources = [path for chosen in methods.values() for path in method_files(chosen)]
    for name in FILES:
        check_target(output / name, overwrite, inputs=[*sources, *(volume.placement.sources if volume else ())])
    result = study.assess(
        methods,
        protocol,
        volume,
        views=views,
        photons=photons,
        seed=seed,
        repeats=repeats,
        lesion_mm=lesion_mm,
        lesion_hu=lesion_hu,
        device=device,
        progress=lambda total: progress_bar("Assessing", total),
    )
    write_assessment(output, result, overwrite)
    for label, warnings in result.metrics["warnings"].items():
        for warning in warnings:
            say(f"Warning: {label}: {warning}")
    for place, lines in verdicts(result.metrics).items():
        for line in (place, *lines):
            say(line)
    say(f"Report: {output / FILES[0]}")
