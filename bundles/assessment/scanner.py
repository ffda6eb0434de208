"""Repeated scans of one section, and their images."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sparsect import Geometry, Method, Placement, Reconstruction, Scan, add_poisson_noise
from sparsect.devices import Device
from sparsect.quality.regions import Array
from sparsect.volume import GAP_MM, MU_WATER

from ..scoring import unlogged_warnings

DOSES = (0.25, 0.5, 1.0)  # as shares of the protocol's


class Section(NamedTuple):
    """One slice of an object, as its noise-free line integrals. Its `name` sets its noise apart from any other's."""

    name: str
    sinogram: Array
    geometry: Geometry


@dataclass
class Scanner:
    """Every method gets the same noisy scans. `advance` is told of each image that is made."""

    photons: float
    seed: int
    advance: Callable[[int], object] = int
    device: Device = None
    warnings: dict[str, list[str]] = field(default_factory=dict, init=False)

    def scan(self, section: Section, dose: float, repeats: int) -> Scan:
        photons = dose * self.photons
        key = self.seed, round(photons), *section.name.encode()
        views = [add_poisson_noise(section.sinogram, photons, (repeat, *key)) for repeat in range(repeats)]
        return Scan(np.array(views, np.float32), section.geometry, photons=photons, mu_water=MU_WATER, simulated=True)

    def images(self, scan: Scan, label: str, method: Method) -> Array:
        """(repeats, rows, columns) in HU, by the path that `sparsect reconstruct` takes."""
        if method.context:
            # Repeats that passed for neighbours would lend each other their dose, and no longer be independent.
            apart = Placement.regular(len(scan.stack), 2 * GAP_MM)
            scan = replace(scan, placement=replace(apart, slice_mm=scan.placement.slice_mm))
        with unlogged_warnings():
            job = Reconstruction(scan, method, self.device)
            images = job.collect().values
        for warning in job.warnings:
            if (note := f"At {scan.photons:,.0f} photons: {warning}") not in self.warnings.setdefault(label, []):
                self.warnings[label].append(note)
        self.advance(len(images))
        return images
