"""Runs each method on each case."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

import sparsect
from sparsect import InputError, Method, Reconstruction, Scan, Volume
from sparsect.corrections import corrected
from sparsect.devices import Device
from sparsect.files.faults import existing
from sparsect.files.images import read_ct
from sparsect.files.raw import is_scan
from sparsect.reconstruction import Piece
from sparsect.simulation import get_protocol
from sparsect.stack import Slices, slabs
from sparsect.volume import AIR_HU

from ..console import notes_about
from ..methods import prepare
from ..scoring import benchmark_slices, scored_slices, unlogged_warnings
from .gallery import Gallery, Layer
from .metrics import HEADLINES, METRICS, worst
from .ranking import Scores
from .unseen import unseen_errors

BODY_HU = -950  # air is known exactly, and would flatter an uncertainty
NORMAL_95 = 1.96

Advance = Callable[[int], object]


@dataclass
class Case:
    """An image has a truth. A scan file has none, so some of its views are kept back to be predicted."""

    name: str  # a number or the user's label: nothing from a path or a header, since reports get passed on
    scan: Scan
    scored: range  # the slices that are reconstructed
    truth: Volume | None = None
    whole: Scan | None = None
    patient: int = 1
    device: Device = None
    scores: Scores = field(default_factory=dict)
    warnings: dict[str, list[str]] = field(default_factory=dict)  # by label
    gallery: Gallery = field(init=False)

    @property
    def is_anatomy(self) -> bool:
        """Whether its axes are a patient's, and not just those of the scanner."""
        return self.scan.simulated or bool(self.scan.study)

    @property
    def has_unused_views(self) -> bool:
        return self.whole is not None and self.whole.geometry.views > self.scan.geometry.views

    @property
    def about(self) -> str:
        scan, (slices, rows, columns) = self.scan, self.scan.shape
        kind = "Simulated scan file" if scan.simulated else "Measured scan"
        beam = "cone" if scan.is_cone_beam else "fan" if isinstance(scan.geometry, sparsect.FanBeam) else "parallel"
        of_all = f" of {self.whole.geometry.views}" if self.whole and self.has_unused_views else ""
        scored = f", of which {self.scored[0]} to {self.scored[-1]} are scored" * (len(self.scored) < slices)
        return (
            f"{'Image with a simulated scan' if self.truth else kind}: {beam} beam, {scan.geometry.views}{of_all} "
            f"views. {slices} slice{'s' * (slices > 1)} of {rows} × {columns} in {scan.unit}{scored}."
        )

    @property
    def slice_metrics(self) -> list[str]:
        """Those with a value for each slice. A ray of a cone beam belongs to none."""
        whole_scan = {"residual", "seconds_per_slice", *["unseen_error"] * self.scan.is_cone_beam}
        return [name for name in METRICS if name not in whole_scan and any(name in own for own in self.scores.values())]

    @property
    def headline(self) -> str | None:
        return next((name for name in HEADLINES if name in self.slice_metrics), None)

    @property
    def worst_slices(self) -> dict[str, int]:
        """By label, counted from the first that is scored."""
        metric = self.headline
        return {label: worst(metric, own[metric]) for label, own in self.scores.items()} if metric else {}


def open_case(
    name: str,
    path: Path,
    series: str | None,
    protocol: str,
    benchmark: bool,
    views: int | None,
    seed: int,
    device: Device = None,
) -> Case:
    if not is_scan(existing(path)):
        volume, chosen = sparsect.read_volume(path, series), get_protocol(protocol).changed(views)
        scan = sparsect.simulate(volume, chosen, seed, benchmark, device)
        scored = range(scan.shape[0])[benchmark_slices(scan) if benchmark else slice(None)]
        return Case(name, scan, scored, volume.part(scored.start, scored.stop), device=device)
    whole = corrected(sparsect.read_scan(path))
    if views is None:
        return Case(name, whole, range(whole.shape[0]), device=device)
    # The two are read side by side, and a zip file can go back only by starting again.
    used = corrected(sparsect.read_scan(path)) if path.suffix.lower() == ".npz" and not whole.is_cone_beam else whole
    return Case(name, used.with_views(views), range(whole.shape[0]), whole=whole, device=device)


def _small_part(slab: sparsect.Slab) -> sparsect.Slab:
    if not isinstance(slab.geometry, sparsect.ConeBeam):
        return slab.with_rays(lambda rays: rays[:2], wanted=range(min(2, len(slab.sinogram))))
    middle = slab.geometry.slices // 2
    rows, views, block = slab.geometry.window(slice(middle, middle + 2))
    return slab.with_rays(lambda rays: rays[rows][:, views], geometry=block, wanted=range(block.slices))


def _timed(job: Reconstruction, seconds: list[float]) -> Iterator[Piece]:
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
        yield piece


def _coverage(image: NDArray, truth: NDArray, deviation: NDArray) -> float:
    within, body = np.abs(image - truth.clip(min=AIR_HU)) <= NORMAL_95 * deviation, truth > BODY_HU
    return 100 * float(np.mean(within[body] if body.any() else within))


def _record(case: Case, label: str, pieces: Iterable[Piece], benchmark: bool, advance: Advance) -> None:
    """Score a method's result, and hand it to the gallery."""
    scores, deviations = case.scores.setdefault(label, {}), deque[NDArray]()
    with ExitStack() as recordings:
        recorder = cache(lambda *layer: recordings.enter_context(case.gallery.recording(Layer(*layer))))

        def recorded() -> Iterator[Slices]:
            for values, error in pieces:
                for number, image in enumerate(values):
                    recorder("image", label)(image)
                    if error is not None:
                        recorder("uncertainty", label)(error[number])
                if case.truth and error is not None:
                    deviations.extend(error)
                yield values
                advance(len(values))

        if case.truth:
            for image, truth, metrics in scored_slices(recorded(), case.truth, benchmark):
                if deviations:
                    metrics["coverage"] = _coverage(image.numpy(), truth.numpy(), deviations.popleft())
                for name, value in metrics.items():
                    scores.setdefault(name, []).append(value)
                if len(case.scores) == 1:
                    recorder("reference", "Truth")(truth.numpy())
        elif not case.whole or not case.has_unused_views:
            deque(recorded(), maxlen=0)
        elif errors := unseen_errors(case.whole, case.scan, recorded()):
            scores["unseen_error"] = errors


def _record_all_views(case: Case, whole: Scan) -> None:
    """The nearest thing to a truth that a scan has. It is only shown, and no score rests on it."""
    layer = Layer("reference", f"FBP of all {whole.geometry.views} views")
    with unlogged_warnings(), case.gallery.recording(layer) as add:
        for piece in prepare(whole, "fbp", device=case.device):
            for image in piece.values:
                add(image)


def open_result(case: Case, path: Path) -> Volume:
    """Another tool's reconstruction of `case`, which must be on the same grid."""
    volume, expected = read_ct(path), case.scan.shape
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
    scored = slice(case.scored.start, case.scored.stop)
    return prepare(case.scan, method, device=case.device, fall_back=False, slices=scored)


def run_case(
    case: Case, entrants: dict[str, Method | Volume], benchmark: bool, spool: IO[bytes], advance: Advance
) -> None:
    scan = case.scan
    placement = replace(scan.placement, centres_mm=scan.placement.centres_mm[case.scored])
    case.gallery = Gallery((len(case.scored), *scan.shape[1:]), scan.spacing_mm, placement, scan.unit, spool)
    for label, entrant in entrants.items():
        if isinstance(entrant, Volume):
            _record(case, label, (Piece(slab, None) for slab in slabs(entrant.stack)), benchmark, advance)
            continue
        with notes_about(f"{case.name}, {label}"):
            job, seconds = job_for(case, entrant), list[float]()
            _record(case, label, _timed(job, seconds), benchmark, advance)
        case.warnings[label] = job.warnings
        case.scores[label] |= {"residual": [100 * job.residual], "seconds_per_slice": seconds}
    # Other methods also take paths of the source that FBP refuses.
    if case.whole and case.has_unused_views and any(isinstance(one, sparsect.Fbp) for one in entrants.values()):
        _record_all_views(case, case.whole)
