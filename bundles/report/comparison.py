"""Runs each method on each case."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import stats

import sparsect
from sparsect import InputError, Method, Reconstruction, Scan, Volume
from sparsect.files.dicom_reader import choose_series, open_series
from sparsect.files.dicom_series import read_dataset
from sparsect.files.faults import existing
from sparsect.files.nifti import is_nifti
from sparsect.files.scans import is_scan
from sparsect.geometry.views import spread_views
from sparsect.stack import Slices, slabs

from ..methods import prepare
from ..scoring import scored_slices

SHOWN_SLICES = 24  # over all cases, but at least three of each


@dataclass
class Case:
    """An image has a truth. A measured scan has none, so some of its views are kept back to be predicted."""

    name: str
    scan: Scan
    truth: Volume | None = None
    whole: Scan | None = None
    shown: list[int] = field(default_factory=list)
    pictures: dict[str, list[Any]] = field(default_factory=dict)
    scores: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # label, metric, slice

    @property
    def patient(self) -> str:
        return self.scan.study.get("PatientID") or self.name


def _open_image(path: Path) -> tuple[Volume, bool]:
    """The image, and whether its file or folder is named after the patient."""
    if is_nifti(path):
        return sparsect.read_volume(path), False
    series = choose_series(path)
    header = read_dataset(series.frames[0].path, header_only=True)
    name = "" if header.get("PatientName") == header.get("PatientID") else header.get("PatientName", "")
    words = re.findall(r"\w{3,}", f"{name} {header.get('PatientBirthDate', '')}".casefold())
    return open_series(series), any(word in path.resolve().name.casefold() for word in words)


def open_cases(paths: list[Path], protocol: str, benchmark: bool, views: int | None, seed: int) -> list[Case]:
    cases: list[Case] = []
    for number, path in enumerate(map(existing, paths), 1):
        name = path.resolve().name
        if is_scan(path):
            whole = sparsect.read_scan(path)
            case = Case(name, whole.with_views(views) if views else whole, whole=whole)
        else:
            volume, personal = _open_image(path)
            chosen = sparsect.simulation.get_protocol(protocol).changed(views)
            case = Case(
                f"case {number}" if personal else name, sparsect.simulate(volume, chosen, seed, benchmark), volume
            )
        if any(other.name == case.name for other in cases):
            case.name = f"{case.name} ({number})"
        slices = len(case.scan.stack)
        case.shown = sorted(
            set(np.linspace(0, slices - 1, max(3, SHOWN_SLICES // len(paths))).round().astype(int).tolist())
        )
        cases.append(case)
    return cases


def _timed(job: Reconstruction, seconds: list[float]) -> Iterator[Slices]:
    """The method's own time: reading or simulating the scan is left out, and so is compiling on the first call."""
    method = job.method
    spent: list[float] = []

    class Timed(Method):
        name, context, fits_measurements = method.name, method.context, method.fits_measurements

        def reconstruct(self, slab: sparsect.Slab) -> sparsect.Images:
            if not seconds:
                method.reconstruct(replace(slab, sinogram=slab.sinogram[:2], wanted=range(min(2, len(slab.sinogram)))))
            started = time.perf_counter()
            images = sparsect.Images(method.reconstruct(slab).attenuation)
            images.attenuation.sum().item()  # waits for a GPU
            spent.append(time.perf_counter() - started)
            return images

    job.method = Timed()
    for piece in job:
        seconds += [spent[-1] / len(piece.values)] * len(piece.values)
        yield piece.values


def _unseen_error(case: Case, images: Slices, first: int) -> list[float]:
    assert case.whole
    geometry, water = case.whole.geometry, case.whole.mu_water
    unseen = np.setdiff1d(np.arange(geometry.views), spread_views(geometry.angles_deg, case.scan.geometry.views))
    attenuation = torch.tensor(water * (1 + images / 1000) if water else images)
    measured = case.whole.stack[first : first + len(images)][:, unseen]
    missed = sparsect.project(attenuation, geometry.take(unseen)).numpy() - measured
    return (100 * np.linalg.norm(missed, axis=(1, 2)) / np.linalg.norm(measured, axis=(1, 2)).clip(min=1e-30)).tolist()


def _record(
    case: Case, label: str, results: Iterator[Slices], benchmark: bool, advance: Callable[[int], object]
) -> None:
    scores, pictures = case.scores.setdefault(label, {}), case.pictures.setdefault(label, [])
    if case.truth:
        truths = []
        for number, (image, truth, metrics) in enumerate(scored_slices(results, case.truth, benchmark)):
            for name, value in metrics.items():
                scores.setdefault(name, []).append(value)
            if number in case.shown:
                pictures.append(image.numpy().copy())
                truths.append(truth.numpy().clip(min=-1000))
            advance(1)
        case.pictures = {"": truths} | case.pictures
        return
    done = 0
    for images in results:
        if case.whole and case.whole.geometry.views > case.scan.geometry.views:
            scores.setdefault("unseen_error", []).extend(_unseen_error(case, images, done))
        pictures += [image.copy() for number, image in enumerate(images, done) if number in case.shown]
        done += len(images)
        advance(len(images))


def open_result(case: Case, path: Path) -> Volume:
    """Another tool's reconstruction of `case`, which must be on the same grid."""
    volume, expected = sparsect.read_volume(path), (len(case.scan.stack), *case.scan.geometry.shape)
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
    return volume


def run_case(
    case: Case, entrants: dict[str, Method | Volume], benchmark: bool, advance: Callable[[int], object]
) -> None:
    for label, entrant in entrants.items():
        if isinstance(entrant, Volume):
            _record(case, label, slabs(entrant.stack), benchmark, advance)
            continue
        job, seconds = prepare(case.scan, entrant), list[float]()
        _record(case, label, _timed(job, seconds), benchmark, advance)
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
