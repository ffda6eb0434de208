"""Detection tasks: a lesion, and the sites in the phantom or in a user's anatomy where it is put."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from scipy.signal import fftconvolve

from sparsect import Geometry, InputError, Protocol, Volume, to_attenuation
from sparsect.checks import numbers
from sparsect.quality.detectability import FEWEST_SITES, REGION_RADIUS
from sparsect.quality.false_lesions import contrast_weights
from sparsect.quality.regions import Array, distance_mm, pixel_centres
from sparsect.simulation import measure
from sparsect.simulation.phantoms import WATER, Disc, project_discs

from .phantom import EDGE_MM, section
from .scanner import Section

FEWEST_PIXELS = 3  # across a lesion
LARGEST_CONTRAST_HU = 1000
SOFT_TISSUE_HU = (-30, 300)  # of the image once it is smoothed
# In lesion diameters: the soft tissue around a site, and the distance to others in the same scan and in another.
SOFT_RADIUS, SITES_APART, SETS_APART = 1.5, 3.0, 1.25
WANTED_SITES, MOST_SECTIONS = 40, 10
SMOOTHING_MM = 1.5
LOOKALIKE = 0.25  # of the lesion's contrast, from which the anatomy has something like it already
MOST_SLICES, SLICES_APART_MM = 4, 10.0  # closer slices would repeat each other's anatomy
ANATOMY_REPEATS = 0.5  # of the phantom's, over all sections, since their images are larger


@dataclass(frozen=True)
class Lesion:
    diameter_mm: float
    contrast_hu: float

    def changed(self, diameter_mm: float | None, contrast_hu: float | None) -> "Lesion":
        return Lesion(
            self.diameter_mm if diameter_mm is None else diameter_mm,
            self.contrast_hu if contrast_hu is None else contrast_hu,
        )

    def __post_init__(self) -> None:
        numbers("The lesion", [self.diameter_mm, self.contrast_hu])
        if not 0 < abs(self.contrast_hu) <= LARGEST_CONTRAST_HU:
            raise InputError(f"A lesion needs a contrast within ±{LARGEST_CONTRAST_HU} HU, other than 0.")

    @property
    def reach_mm(self) -> float:
        """Of a site's region."""
        return REGION_RADIUS * self.diameter_mm

    def check(self, geometry: Geometry) -> None:
        if self.diameter_mm < (least := FEWEST_PIXELS * max(geometry.spacing_mm)):
            raise InputError(
                f"On pixels of {max(geometry.spacing_mm):.3g} mm a lesion must be at least {least:.3g} mm wide, "
                f"not {self.diameter_mm:g}; set --lesion-mm."
            )


PHANTOM_LESION, ANATOMY_LESION = Lesion(5.0, 10.0), Lesion(6.0, -30.0)


class Pair(NamedTuple):
    """A section without lesions, and with one at each of its sites."""

    absent: Section
    present: Section
    sites: list[Disc]


class Task(NamedTuple):
    lesion: Lesion
    pairs: list[Pair]
    repeats: int

    @property
    def geometry(self) -> Geometry:
        return self.pairs[0].absent.geometry

    @property
    def sites(self) -> int:
        return sum(len(pair.sites) for pair in self.pairs)

    @property
    def scans(self) -> int:
        """At each dose."""
        return 2 * len(self.pairs) * self.repeats


def _packed_sites(cost: Array, geometry: Geometry, lesion: Lesion, apart_mm: float) -> list[Disc]:
    """Lesions on the pixels of least finite `cost`, as many as fit."""
    (x, y), cost, sites = pixel_centres(geometry.shape, geometry.spacing_mm), cost.copy(), []
    while np.isfinite(cost.min()):
        row, column = np.unravel_index(cost.argmin(), cost.shape)
        sites.append(Disc(float(x[column]), float(y[row]), lesion.diameter_mm / 2, lesion.contrast_hu))
        cost[distance_mm(geometry.shape, geometry.spacing_mm, sites[-1]) < apart_mm] = np.inf
    return sites


def _pair(absent: Section, sites: list[Disc]) -> Pair:
    sinogram = absent.sinogram + project_discs(sites, absent.geometry)
    return Pair(absent, Section(f"{absent.name} with lesions", sinogram, absent.geometry), sites)


def _enough(task: Task, where: str, remedy: str) -> Task:
    if task.sites < FEWEST_SITES:
        raise InputError(
            f"{where} has room for {task.sites} lesions of {task.lesion.diameter_mm:g} mm, and the observer needs "
            f"{FEWEST_SITES}. {remedy}"
        )
    return task


def phantom_task(geometry: Geometry, lesion: Lesion, repeats: int) -> Task:
    lesion.check(geometry)
    distance = distance_mm(geometry.shape, geometry.spacing_mm, WATER)
    # From the rim inwards, which packs them closely but in no rows that a view could line up with.
    cost = np.where(distance <= WATER.radius_mm - EDGE_MM - lesion.reach_mm, -distance, np.inf)
    pair = _pair(section("water", [], geometry), _packed_sites(cost, geometry, lesion, 2 * lesion.reach_mm))
    return _enough(Task(lesion, [pair], repeats), "The phantom", "Choose a smaller --lesion-mm.")


def _unevenness(hu: Array, spacing_mm: tuple[float, float], lesion: Lesion) -> Array:
    """The variance around each pixel. It is infinite outside soft tissue, and where the lesion has a lookalike."""
    smooth = ndimage.gaussian_filter(hu.astype(np.float64), np.divide(SMOOTHING_MM, spacing_mm))
    soft = np.pad((SOFT_TISSUE_HU[0] <= smooth) & (smooth <= SOFT_TISSUE_HU[1]), 1)
    roomy = ndimage.distance_transform_edt(soft, spacing_mm)[1:-1, 1:-1] > SOFT_RADIUS * lesion.diameter_mm
    window = 2 * np.divide(lesion.reach_mm, spacing_mm).astype(int) + 1
    roomy &= ndimage.minimum_filter(np.ones_like(roomy), window, mode="constant")
    own = fftconvolve(hu, contrast_weights(tuple(window), spacing_mm, lesion.diameter_mm), "same")
    variance = ndimage.uniform_filter(smooth**2, window) - ndimage.uniform_filter(smooth, window) ** 2
    return np.where(roomy & (np.abs(own) < LOOKALIKE * abs(lesion.contrast_hu)), variance, np.inf)


def _anatomy_pairs(hu: Array, name: str, geometry: Geometry, lesion: Lesion) -> Iterator[Pair]:
    """One set of sites in this slice after another, each between the earlier ones."""
    cost = _unevenness(hu, geometry.spacing_mm, lesion)
    sinogram = measure(to_attenuation(torch.tensor(hu, dtype=torch.float32)), geometry).numpy()
    for number in count():
        if not (sites := _packed_sites(cost, geometry, lesion, SITES_APART * lesion.diameter_mm)):
            return
        yield _pair(Section(f"{name}, set {number}", sinogram, geometry), sites)
        for site in sites:
            cost[distance_mm(hu.shape, geometry.spacing_mm, site) < SETS_APART * lesion.diameter_mm] = np.inf


def _spread_slices(volume: Volume) -> list[int]:
    """The middles of equal parts of the volume."""
    length_mm = np.ptp(volume.placement.centres_mm @ volume.placement.normal)
    parts = min(MOST_SLICES, len(volume.stack), max(1, int(length_mm / SLICES_APART_MM)))
    return [(2 * part + 1) * len(volume.stack) // (2 * parts) for part in range(parts)]


def anatomy_task(volume: Volume, protocol: Protocol, lesion: Lesion, repeats: int) -> Task:
    if volume.unit != "HU":
        raise InputError(f"The background must be an image in HU, not in {volume.unit}.")
    geometry = protocol.geometry(volume.shape, volume.spacing_mm)
    lesion.check(geometry)
    slices = [
        _anatomy_pairs(volume.stack[number : number + 1][0], f"slice {number}", geometry, lesion)
        for number in _spread_slices(volume)
    ]
    pairs: list[Pair] = []
    for sets in zip_longest(*slices):
        pairs = [*pairs, *filter(None, sets)][:MOST_SECTIONS]
        if len(pairs) == MOST_SECTIONS or sum(len(pair.sites) for pair in pairs) >= WANTED_SITES:
            break
    task = Task(lesion, pairs, max(2, math.ceil(ANATOMY_REPEATS * repeats / max(1, len(pairs)))))
    return _enough(task, "The background's soft tissue", "Give more slices, or a smaller --lesion-mm.")
