from itertools import product
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sparsect.errors import InputError

from ..console import progress_bar, say
from .options import PROTOCOL_HELP, Benchmark, Device, Overlay, Overwrite


def _labelled(items: list[str] | None) -> dict[str, list[Path]]:
    paths: dict[str, list[Path]] = {}
    for item in items or ():
        label, sign, path = item.partition("=")
        if not (label and sign and path):
            raise InputError(f"{item!r} should be LABEL=PATH.")
        paths.setdefault(label, []).append(Path(path))
    return paths


def compare(
    inputs: Annotated[list[Path], Argument(help="CT images to simulate scans of, or scan files.")],
    output: Annotated[Path, Option(help="The folder for report.html, metrics.csv and metrics.json.")],
    label: Annotated[
        list[str] | None, Option(help="A case's name in the report, once per input and in order. [case 1, case 2, ...]")
    ] = None,
    series: Annotated[
        list[str] | None, Option(help="A DICOM series' number or UID, once per input and in order; '' for none.")
    ] = None,
    protocol: Annotated[str, Option(help=PROTOCOL_HELP)] = "sparse45",
    method: Annotated[
        list[str] | None, Option(help="Repeatable; the first is the baseline. [fbp, tv, cascade]")
    ] = None,
    weights: Annotated[list[str] | None, Option(help="LABEL=CHECKPOINT, repeatable.")] = None,
    result: Annotated[
        list[str] | None, Option(help="LABEL=IMAGE from another tool, once per input and in order.")
    ] = None,
    overlay: Overlay = None,
    views: Annotated[int | None, Option(help="Use this many views. A scan is then scored on its others.")] = None,
    seed: Annotated[int, Option(help="Seed of the noise.")] = 0,
    benchmark: Benchmark = False,
    overwrite: Overwrite = False,
    patient: Annotated[
        list[str] | None, Option(help="Once per input and in order: inputs with the same word are one patient.")
    ] = None,
    max_mb: Annotated[float, Option(help="The report's size, which limits its pictures; inf for all.", min=0)] = 20,
    device: Device = None,
) -> None:
    """Score methods side by side, in one self-contained HTML report."""
    from sparsect.files.atomic import check_target
    from sparsect.stack import scratch_file

    from ..methods import load_method, method_files
    from ..report.comparison import job_for, open_case, open_result, run_case
    from ..report.patients import has_doubtful_ids, numbered, patient_numbers
    from ..report.summary import verdict
    from ..report.writing import FILES, MEGABYTE, standings_of, write_report
    from ..scoring import unlogged_warnings

    names, checkpoints, results = method or ["fbp", "tv", "cascade"], _labelled(weights), _labelled(result)
    labels = [*names, *(name for name, paths in checkpoints.items() for _ in paths), *results]
    case_names = label or [f"case {number}" for number, _ in enumerate(inputs, 1)]
    for kind, given in ("method", labels), ("case", case_names):
        if len(set(given) - {""}) < len(given):
            raise InputError(f"Each {kind} needs a label of its own, and these are {', '.join(given)}.")
    per_input: dict[str, Any] = {"--label": label, "--series": series, "--patient": patient}
    per_input |= {f"--result {name}": paths for name, paths in results.items()}
    for option, values in per_input.items():
        if values and len(values) != len(inputs):
            raise InputError(f"Give {option} {len(inputs)} time(s): once for each input, in their order.")
    methods = {name: load_method(name) for name in names}
    methods |= {name: load_method(weights=paths[0], overlay=overlay) for name, paths in checkpoints.items()}
    cases = []
    for name, path, number in zip(case_names, inputs, series or [""] * len(inputs), strict=True):
        say(f"{name} is {path}")
        cases.append(open_case(name, path, number or None, protocol, benchmark, views, seed, device))
    scans = [case.scan for case in cases]
    for case, person in zip(cases, numbered(patient) if patient else patient_numbers(scans), strict=True):
        case.patient = person
    if not patient and has_doubtful_ids(scans):
        say("Inputs with the same PatientID count apart, as it may be anonymous. --patient can join them.")
    entrants: list[dict[str, Any]] = []
    sources = [path for chosen in methods.values() for path in method_files(chosen)]
    for index, case in enumerate(cases):
        volumes = {name: open_result(case, paths[index]) for name, paths in results.items()}
        entrants.append({**methods, **volumes})
        sources += [*case.scan.placement.sources, *(path for one in volumes.values() for path in one.placement.sources)]
    for name in FILES:
        check_target(output / name, overwrite, inputs=sources)
    with unlogged_warnings():  # a method that refuses a case should do so before the others have run
        for case, chosen in product(cases, methods.values()):
            job_for(case, chosen)
    setup = f"Scans of images were simulated under {protocol}" + f" with {views} views" * bool(views)
    setup += ", by the benchmark's rules." if benchmark else "."
    kinds = {"Simulated scan files." if case.scan.simulated else "Measured scans." for case in cases if not case.truth}
    setup = " ".join([setup] * any(case.truth for case in cases) + sorted(kinds))
    steps = len(labels) * sum(len(case.scored) for case in cases)
    with scratch_file() as spool, progress_bar("Comparing", steps) as advance:
        for case, field in zip(cases, entrants, strict=True):
            run_case(case, field, benchmark, spool, advance)
        content = write_report(output, cases, setup, overwrite, max_mb)
    for row in content["summary"]:
        if "psnr" in row:
            say(f"{row['case']}: {row['method']} {row['psnr']:.2f} dB, SSIM {row['ssim']:.3f}")
    for metric, standings in standings_of(cases).by_headline().items():
        say(" ".join(verdict(standings, metric)))
    pictured, scored = sum(len(case["pictured_slices"]) for case in content["cases"]), steps // len(labels)
    if pictured < scored:
        size = (output / FILES[0]).expanduser().stat().st_size / MEGABYTE
        say(f"The report has pictures of {pictured} of {scored} slices, in {size:.1f} MB. --max-mb allows more.")
    say(f"Report: {output / FILES[0]}")
