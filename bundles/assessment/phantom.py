"""CT numbers, resolution and noise in the phantom's sections."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from sparsect import Fbp, Geometry, Method
from sparsect.quality.ct_numbers import artefact_level, mean_hu, uniformity
from sparsect.quality.noise_spectrum import noise_power_spectrum
from sparsect.quality.regions import Array, distance_mm
from sparsect.quality.resolution import LEAST_CNR, REACH, task_mtf
from sparsect.simulation.phantoms import LOW_CONTRAST_RODS, MATERIAL_RODS, ROD_RADIUS_MM, WATER, Disc, project_discs

from .scanner import Scanner, Section

SHAPE, SPACING_MM = (256, 256), (0.85, 0.85)  # a body scan's pixel, on a field that just holds the phantom
EDGE_MM = 5.0  # from any edge, within which water does not count as uniform
NPS_SIDE_MM = 55.0
NPS_CENTRES = [(WATER.x_mm + x, WATER.y_mm + y) for x, y in product((-NPS_SIDE_MM / 2, 0, NPS_SIDE_MM / 2), repeat=2)]
# A faint edge drowns in FBP's noise. FBP is linear, so a scan at this many times the dose is the mean of as many.
FBP_AVERAGES = 1000

Row = dict[str, Any]


def section(name: str, rods: Iterable[Disc], geometry: Geometry) -> Section:
    return Section(name, project_discs([WATER, *rods], geometry), geometry)


def noise_row(water: Array) -> Row:
    spectrum = noise_power_spectrum(water, SPACING_MM, NPS_CENTRES, NPS_SIDE_MM)
    return {name: value for name, value in spectrum._asdict().items() if name != "nps_2d"}


def ct_number_row(materials: Array, water: Array) -> Row:
    measured = {name: mean_hu(materials, SPACING_MM, rod, REACH * rod.radius_mm) for name, rod in MATERIAL_RODS.items()}
    clear = [distance_mm(SHAPE, SPACING_MM, rod) > rod.radius_mm + EDGE_MM for rod in MATERIAL_RODS.values()]
    between = np.all(clear, 0) & (distance_mm(SHAPE, SPACING_MM, WATER) < WATER.radius_mm - EDGE_MM)
    return {
        "error_hu": {name: hu - MATERIAL_RODS[name].contrast_hu for name, hu in measured.items()},
        "uniformity_hu": uniformity(water, SPACING_MM, WATER, WATER.radius_mm),
        "artefact_hu": artefact_level(materials, between),
    }


def _task_mtf(images: Array, rods: list[Disc]) -> Row:
    curve = task_mtf(images, SPACING_MM, rods, ROD_RADIUS_MM)
    return {"true_contrast_hu": rods[0].contrast_hu, "reliable": curve.total_cnr >= LEAST_CNR} | curve._asdict()


@dataclass
class Rods:
    """The two sections with rods. Their figures settle in fewer scans than the `repeats` that detection needs."""

    geometry: Geometry
    scanner: Scanner
    repeats: int

    def __post_init__(self) -> None:
        self.materials = section("materials", MATERIAL_RODS.values(), self.geometry), max(2, self.repeats // 4)
        self.low_contrast = section("low contrast", LOW_CONTRAST_RODS, self.geometry), max(2, self.repeats // 2)

    def scans(self, method: Method) -> int:
        """At each dose."""
        return (self.materials[1] + self.low_contrast[1]) * (2 if isinstance(method, Fbp) else 1)

    def images(self, dose: float, label: str, method: Method) -> list[Array]:
        """Of the materials, and of the low-contrast rods."""
        scans = (self.scanner.scan(part, dose, count) for part, count in (self.materials, self.low_contrast))
        return [self.scanner.images(scan, label, method) for scan in scans]

    def resolution_row(self, images: list[Array], dose: float, label: str, method: Method) -> Row:
        materials, faint = self.images(FBP_AVERAGES * dose, label, method) if isinstance(method, Fbp) else images
        return {
            "high_contrast": _task_mtf(materials, [MATERIAL_RODS["bone"]]),
            "low_contrast": _task_mtf(faint, LOW_CONTRAST_RODS),
        }
