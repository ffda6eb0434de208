from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sparsect

from ..console import import_quickly, progress_bar, say
from .options import IMAGE_HELP, PROTOCOL_HELP, Benchmark, Device, Overwrite, Series


def simulate(
    image: Annotated[Path, Argument(help=IMAGE_HELP)],
    scan: Annotated[Path, Argument(help="The scan file to write, ending in .npz.")],
    protocol: Annotated[str, Option(help=PROTOCOL_HELP)] = "sparse45",
    views: Annotated[int | None, Option(help="Evenly spaced views, for a helix per turn.")] = None,
    arc: Annotated[float | None, Option(help="Degrees that the views span.")] = None,
    photons: Annotated[float | None, Option(help="Photons per ray, for Poisson noise.")] = None,
    seed: Annotated[int, Option(help="Seed of the noise.")] = 0,
    benchmark: Benchmark = False,
    series: Series = None,
    anonymous: Annotated[bool, Option("--anonymous", help="Leave out the patient ID and the study's UIDs.")] = False,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Simulate a scan of a CT image."""
    import_quickly("sparsect.simulation.protocols")
    from sparsect.simulation import get_protocol

    chosen = get_protocol(protocol).changed(views, arc, photons)
    result = sparsect.simulate(sparsect.read_volume(image, series), chosen, seed, benchmark, device)
    rows, views, bins = result.stack.shape
    with progress_bar("Simulating", rows) as advance:
        sparsect.write_scan(scan, replace(result, study={}) if anonymous else result, overwrite, advance)
    noun = "detector row" if result.is_cone_beam else "slice"
    say(f"Wrote {scan}: {rows} {noun}{'s' * (rows > 1)}, {views} views, {bins} bins.")
