"""Runs each method on each case."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import sparsect
from sparsect import InputError, Method, Reconstruction, Scan, Volume
from sparsect.files.faults import existing
from sparsect.files.scans import is_scan
from sparsect.simulation import get_protocol
from sparsect.stack import Slices, slabs

from ..console import notes_about
from ..methods import prepare
from ..scoring import benchmark_slices, scored_slices
from .unseen import unseen_errors

SHOWN_SLICES = 24  # over all cases, but at least three of each


@dataclass
class Case:
    """An image has a truth. A measured scan has none, so some of its views are kept back to be predicted."""

    name: str  # a number or the user's label: nothing from a path or a header, since reports get passed on
    scan: Scan
    scored: range  # the slices that are reconstructed
    truth: Volume | None = None
    whole: Scan | None = None
    shown: list[int] = field(default_factory=list)
    pictures: dict[str, list[Any]] = field(default_factory=dict)
    scores: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # label, metric, slice
    warnings: dict[str, list[str]] = field(default_factory=dict)  # by label

    @property
    def patient(self) -> str:
        return self.scan.study.get("PatientID") or self.name


def open_case(
    name: str, path: Path, series: str | None, protocol: str, benchmark: bool, views: int | None, seed: int
) -> Case:
    if not is_scan(existing(path)):
        volume, chosen = sparsect.read_volume(path, series), get_protocol(protocol).changed(views)
        scan = sparsect.simulate(volume, chosen, seed, benchmark)
        scored = range(scan.shape[0])[benchmark_slices(scan) if benchmark else slice(None)]
        return Case(name, scan, scored, volume.part(scored.start, scored.stop))
    whole = sparsect.read_scan(path)
    if views is None:
        return Case(name, whole, range(whole.shape[0]))
    # The two are read side by side, and a zip file can go back only by starting again.
    used = sparsect.read_scan(path) if path.suffix.lower() == ".npz" and not whole.is_cone_beam else whole
    return Case(name, used.with_views(views), range(whole.shape[0]), whole=whole)


def choose_shown(cases: list[Case]) -> None:
    for case in cases:
        spread = np.linspace(case.scored[0], case.scored[-1], max(3, SHOWN_SLICES // len(cases)))
        case.shown = sorted(set(spread.round().astype(int).tolist()))


def _small_part(slab: sparsect.Slab) -> sparsect.Slab:
    if not isinstance(slab.geometry, sparsect.ConeBeam):
        return replace(slab, sinogram=slab.sinogram[:2], wanted=range(min(2, len(slab.sinogram))))
    middle = slab.geometry.slices // 2
    rows, views, block = slab.geometry.window(slice(middle, middle + 2))
    return replace(slab, sinogram=slab.sinogram[rows][:, views], geometry=block, wanted=range(block.slices))


def _timed(job: Reconstruction, seconds: list[float]) -> Iterator[Slices]:
    """The method's own time: reading or simulating the scan is left out, and so is compiling on the first call."""
    method = job.method
    spent: list[float] = []

    def timed(slab: sparsect.Slab) -> sparsect.Images:
        if not seconds:
            method.reconstruct(_small_part(slab))
        started = time.perf_counter()
        images = method.reconstruct(slab)
        images.attenuation.sum().item()  # waits for a GPU
        spent.append(time.perf_counter() - started)
        return images

    job.method = copy(method)
    job.method.reconstruct = timed  # type: ignore[method-assign]
    for piece in job:
        seconds += [sum(spent) / len(piece.values)] * len(piece.values)
        spent.clear()
        yield piece.values


def _record(
    case: Case, label: str, results: Iterator[Slices], benchmark: bool, advance: Callable[[int], object]
) -> None:
    scores, pictures = case.scores.setdefault(label, {}), case.pictures.setdefault(label, [])
    if case.truth:
        truths = []
        for number, (image, truth, metrics) in enumerate(scored_slices(results, case.truth, benchmark), case.scored[0]):
            for name, value in metrics.items():
                scores.setdefault(name, []).append(value)
            if number in case.shown:
                pictures.append(image.numpy().copy())
                truths.append(truth.numpy().clip(min=-1000))
            advance(1)
        case.pictures = {"": truths} | case.pictures
        return

    def shown() -> Iterator[Slices]:
        done = 0
        for images in results:
            pictures.extend(image.copy() for number, image in enumerate(images, done) if number in case.shown)
            yield images
            done += len(images)
            advance(len(images))

    if not case.whole or case.whole.geometry.views == case.scan.geometry.views:
        deque(shown(), maxlen=0)
    elif errors := unseen_errors(case.whole, case.scan, shown()):
        scores["unseen_error"] = errors


def open_result(case: Case, path: Path) -> Volume:
    """Another tool's reconstruction of `case`, which must be on the same grid."""
    volume, expected = sparsect.read_volume(path), case.scan.shape
    if volume.shape != expected or case.scan.unit != "HU":
        raise InputError(f"{path} has shape {volume.shape}, while {case.name} needs {expected} in {case.scan.unit}.")
    # A tool that records no positions leaves the axes as they are; one that does may have turned them.
    ours, theirs = case.scan.placement, volume.placement
    if case.truth and np.allclose(ours.centres_mm.mean(0), theirs.centres_mm.mean(0), atol=0.1):
        same = np.allclose(ours.orientation, theirs.orientation, atol=1e-3) and np.allclose(
            ours.centres_mm, theirs.centres_mm, atol=0.1
        )
        if not same:
            raise InputError(
                f"{path} stores its axes in another direction than {case.name}; resample it onto that grid."
            )
    return volume.part(case.scored.start, case.scored.stop)


def job_for(case: Case, method: Method) -> Reconstruction:
    """A score belongs to the method that it is listed under, so no other may stand in."""
    return prepare(case.scan, method, fall_back=False, slices=slice(case.scored.start, case.scored.stop))


def run_case(
    case: Case, entrants: dict[str, Method | Volume], benchmark: bool, advance: Callable[[int], object]
) -> None:
    for label, entrant in entrants.items():
        if isinstance(entrant, Volume):
            _record(case, label, slabs(entrant.stack), benchmark, advance)
            continue
        with notes_about(f"{case.name}, {label}"):
            job, seconds = job_for(case, entrant), list[float]()
            _record(case, label, _timed(job, seconds), benchmark, advance)
        case.warnings[label] = job.warnings
        case.scores[label] |= {"residual": [100 * job.residual], "seconds_per_slice": seconds}


def paired_differences(cases: list[Case], baseline: str) -> list[dict[str, Any]]:
    """Each label minus `baseline`, with Student's 95% interval over patients. Slices are not independent."""
    gaps: dict[tuple[str, str], dict[str, list[float]]] = {}
    for case in cases:
        for label, scores in case.scores.items():
            for metric in "psnr", "ssim", "vif", "rmse", "unseen_error":
                if label != baseline and metric in scores:
                    gap = np.subtract(scores[metric], case.scores[baseline][metric])
                    gaps.setdefault((label, metric), {}).setdefault(case.patient, []).extend(gap)
    rows = []
    for (label, metric), patients in gaps.items():
        means = np.array([np.mean(values) for values in patients.values()])
        half = stats.t.ppf(0.975, len(means) - 1) * stats.sem(means) if len(means) > 1 else None
        ends = {"low": half and means.mean() - half, "high": half and means.mean() + half}
        if half == 0:
            ends = dict.fromkeys(ends, means.mean())
        rows.append(
            {
                "method": label,
                "baseline": baseline,
                "metric": metric,
                "patients": len(means),
                "mean": means.mean(),
                **ends,
            }
        )
    return rows
