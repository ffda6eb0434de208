"""The whole assessment, from methods and a protocol to figures."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import sparsect
from sparsect import InputError, Method, Protocol, Reconstruction, Volume
from sparsect.devices import Device, choose_device
from sparsect.files.faults import PathName
from sparsect.operators.filters import WINDOWS
from sparsect.quality.regions import Array
from sparsect.simulation import get_protocol
from sparsect.simulation.noise import MAX_PHOTONS

from ..methods import load_method
from ..scoring import unlogged_warnings
from .detection import REFERENCE_DOSES, Detection
from .phantom import FBP_AVERAGES, SHAPE, SPACING_MM, Rods, ct_number_row, noise_row
from .scanner import DOSES, Scanner
from .tasks import ANATOMY_LESION, PHANTOM_LESION, anatomy_task, phantom_task

DEFAULT_METHODS = ("fbp", "tv", "cascade")
DEFAULT_PHOTONS = 1e6  # for a protocol without noise; it is noisy45's
Progress = Callable[[int], AbstractContextManager[Callable[[int], object]]]


@dataclass
class Assessment:
    """`metrics` is what metrics.json holds. The pictures are each method's, at the protocol's dose."""

    metrics: dict[str, Any]
    sections: dict[str, list[Array]] = field(repr=False)  # the materials, the low-contrast rods and the lesions
    lesions: dict[str, Array] = field(repr=False)  # a site in the background, without and with its lesion


def _plain(value: Any) -> Any:
    """As JSON has it, with None for a figure that could not be measured."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _scanner(protocol: Protocol, seed: int, device: Device) -> Scanner:
    if protocol.cone:
        raise InputError("The assessment is of single slices, and takes no cone beam. Choose a 2D protocol, as fan64.")
    if seed < 0:
        raise InputError(f"The seed must not be negative, and is {seed}.")
    photons, least, most = protocol.photons or DEFAULT_PHOTONS, 1 / REFERENCE_DOSES[0], MAX_PHOTONS / FBP_AVERAGES
    if not least <= photons <= most:
        raise InputError(f"photons must be from {least:g} to {most:g}, since lower and higher doses are scanned too.")
    return Scanner(photons, seed, device=choose_device(device))


def _run(methods: Mapping[str, Method], rods: Rods, phantom: Detection, anatomy: Detection | None) -> Assessment:
    metrics: dict[str, Any] = {name: {label: [] for label in methods} for name in ("hu", "mtf", "nps")}
    sections = {}
    for dose in REFERENCE_DOSES:
        scans = phantom.scans(dose)
        phantom.read_reference(dose, scans)
        for label, method in methods.items() if dose in DOSES else ():
            water, lesions = phantom.read_method(dose, scans, label, method)
            materials, faint = rods.images(dose, label, method)
            metrics["hu"][label].append({"dose": dose} | ct_number_row(materials, water))
            metrics["mtf"][label].append({"dose": dose} | rods.resolution_row([materials, faint], dose, label, method))
            metrics["nps"][label].append({"dose": dose} | noise_row(water))
            sections[label] = [images[0].copy() for images in (materials, faint, lesions)]
    metrics["detectability"] = phantom.results()
    if not anatomy:
        return Assessment(metrics, sections, {})
    for dose in REFERENCE_DOSES:
        scans = anatomy.scans(dose)
        anatomy.read_reference(dose, scans)
        for label, method in methods.items() if dose in DOSES else ():
            anatomy.read_method(dose, scans, label, method)
    examples = {label: readings[DOSES[-1]].example for label, readings in anatomy.readings.items()}
    return Assessment(metrics | {"background": anatomy.results()}, sections, examples)


def assess(
    methods: Sequence[str] | Mapping[str, Method] = DEFAULT_METHODS,
    protocol: str | Protocol = "lowdose240",
    background: Volume | PathName | None = None,
    *,
    views: int | None = None,
    photons: float | None = None,
    seed: int = 0,
    repeats: int = 40,
    lesion_mm: float | None = None,
    lesion_hu: float | None = None,
    device: Device = None,
    progress: Progress = lambda total: nullcontext(int),
) -> Assessment:
    """Measure `methods`, given as names or by label. Options are named as in `sparsect assess`.

    `progress` is entered with the number of images to make, and gives the function that counts them.
    """
    if isinstance(methods, str) or not methods:
        raise InputError("methods must be a list of names, even of one, or a dictionary of methods by label.")
    if repeats < 2:
        raise InputError(f"Noise is what differs between scans, so repeats must be at least 2, not {repeats}.")
    chosen = get_protocol(protocol).changed(views, None, photons)
    scanner = _scanner(chosen, seed, device)
    built = methods if isinstance(methods, Mapping) else {name: load_method(name) for name in methods}
    rods = Rods(chosen.geometry(SHAPE, SPACING_MM), scanner, repeats)
    tasks = [phantom_task(rods.geometry, PHANTOM_LESION.changed(lesion_mm, lesion_hu), repeats)]
    if background is not None:
        volume = background if isinstance(background, Volume) else sparsect.read_volume(background)
        tasks.append(anatomy_task(volume, chosen, ANATOMY_LESION.changed(lesion_mm, lesion_hu), repeats))
    with unlogged_warnings():  # a method that refuses the protocol should do so before the others have run
        for task in tasks:
            for method in built.values():
                Reconstruction(scanner.scan(task.pairs[0].absent, 1, 1), method, scanner.device)

    total = sum(task.scans for task in tasks) * (len(REFERENCE_DOSES) * len(WINDOWS) + len(DOSES) * len(built))
    total += len(DOSES) * sum(map(rods.scans, built.values()))
    with progress(total) as scanner.advance:
        phantom, *anatomy = (Detection(task, scanner) for task in tasks)
        result = _run(built, rods, phantom, anatomy[0] if anatomy else None)
    setup = {
        "protocol": protocol if isinstance(protocol, str) else "custom",
        "views": chosen.views,
        "photons": scanner.photons,
        "doses": DOSES,
        "pixel_mm": SPACING_MM[0],
        "fbp_averages": FBP_AVERAGES,
        "seed": seed,
        "version": sparsect.__version__,
    }
    result.metrics = _plain({"setup": setup} | result.metrics | {"warnings": scanner.warnings})
    return result
