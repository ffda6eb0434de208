"""From images to the scan that a protocol would have measured."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..checks import positive
from ..errors import InputError, unknown_name
from ..geometry import MAX_SIDE, FanBeam, Geometry, ParallelBeam
from ..operators import project
from ..scan import Scan
from ..stack import LazyStack, Slices
from ..volume import AIR_HU, MU_WATER, Volume, to_attenuation
from .noise import add_poisson_noise

MAX_HU = 3071


@dataclass(frozen=True)
class Protocol:
    """Evenly spaced views from `first_deg`. A fan beam has its source `source_ratio` image widths from the axis."""

    views: int
    step_deg: float
    photons: float | None = None
    source_ratio: float | None = None
    detector: str = "flat"
    first_deg: float = 0.0

    @property
    def angles_deg(self) -> Any:
        return self.first_deg + np.arange(self.views) * self.step_deg

    def changed(self, views: int | None = None, arc_deg: float | None = None, photons: float | None = None) -> Self:
        """With other views, over `arc_deg` or else the half or full turn that this protocol has."""
        protocol = self if photons is None else replace(self, photons=positive("photons", photons))
        if views is None and arc_deg is None:
            return protocol
        views = self.views if views is None else views
        if not 1 <= views <= MAX_SIDE:
            raise InputError(f"views must be from 1 to {MAX_SIDE}, not {views}.")
        arc_deg = 180 * round(self.views * self.step_deg / 180) if arc_deg is None else positive("arc", arc_deg)
        return replace(protocol, views=views, step_deg=arc_deg / views)

    def geometry(self, shape: tuple[int, ...], spacing_mm: tuple[float, float], benchmark: bool = False) -> Geometry:
        """Bins are as wide as a pixel. They cover the image's corners, or for the benchmark its inner circle."""
        bin_mm, sides_mm = min(spacing_mm), np.multiply(shape[-2:], spacing_mm)
        radius = (min(sides_mm) if benchmark else math.hypot(*sides_mm)) / 2
        grid = {"angles_deg": self.angles_deg, "image_size": shape[-2:], "pixel_mm": spacing_mm}
        if self.source_ratio:
            source = self.source_ratio * max(sides_mm)
            half_fan = math.asin(radius / source)
            bins = math.ceil(2 * source * (half_fan if self.detector == "arc" else math.tan(half_fan)) / bin_mm)
            distances = {"source_origin_mm": source, "source_detector_mm": 2 * source}
            return FanBeam(bins=bins, bin_mm=2 * bin_mm, detector=self.detector, **distances, **grid)
        bins = math.ceil(2 * radius / bin_mm - 1e-6)
        return ParallelBeam(bins=bins + (bins - shape[-1]) % 2, bin_mm=bin_mm, **grid)


PROTOCOLS = {
    "sparse45": Protocol(45, 4),
    "sparse23": Protocol(23, 8),
    "sparse12": Protocol(12, 16),
    "noisy45": Protocol(45, 4, photons=1e6),
    "lowdose240": Protocol(240, 1.5, photons=2.5e5),
    "fan64": Protocol(64, 360 / 64, source_ratio=1.6),
}


def get_protocol(protocol: str | Protocol | dict[str, Any]) -> Protocol:
    """A protocol from its name, or from its fields as a config gives them."""
    if isinstance(protocol, str):
        if protocol not in PROTOCOLS:
            raise unknown_name("protocol", protocol, PROTOCOLS)
        return PROTOCOLS[protocol]
    return Protocol(**protocol) if isinstance(protocol, dict) else protocol


def benchmark_circle(shape: tuple[int, ...], spacing_mm: tuple[float, float] = (1, 1)) -> Tensor:
    """The centred circle that ends one pixel inside the image: radius 255 for 512²."""
    y, x = (
        (torch.arange(n) - (n - 1) / 2) * mm / min(spacing_mm) for n, mm in zip(shape[-2:], spacing_mm, strict=True)
    )
    return y[:, None] ** 2 + x**2 <= (min(y[-1], x[-1]) - 0.5) ** 2


def benchmark_truth(hu: Tensor, spacing_mm: tuple[float, float] = (1, 1)) -> Tensor:
    """Images as the benchmark defines their truth: clipped, with air outside the circle."""
    return hu.clamp(AIR_HU, MAX_HU).where(benchmark_circle(hu.shape, spacing_mm).to(hu.device), AIR_HU)


def measure(attenuation: Tensor, geometry: Geometry) -> Tensor:
    """Project on a grid twice as fine, so that no method meets the very model that made its data."""
    (rows, columns), (height, width) = geometry.shape, geometry.spacing_mm
    fine = replace(geometry.with_split_bins(2), image_size=(2 * rows, 2 * columns), pixel_mm=(height / 2, width / 2))
    images = torch.nn.functional.interpolate(attenuation.reshape(-1, 1, rows, columns), scale_factor=2)
    rays = project(images.reshape(*attenuation.shape[:-2], *fine.shape), fine)
    return (rays[..., ::2] + rays[..., 1::2]) / 2


def simulate(
    volume: Volume, protocol: str | Protocol | dict[str, Any] = "sparse45", seed: int = 0, benchmark: bool = False
) -> Scan:
    """The scan of `volume` under `protocol`. Slabs are computed when they are read."""
    chosen = get_protocol(protocol)
    geometry = chosen.geometry(volume.shape, volume.spacing_mm, benchmark)
    if volume.unit != "HU":
        raise InputError(f"Simulation needs an image in HU, not in {volume.unit}.")
    if seed < 0:
        raise InputError(f"The seed must not be negative, and is {seed}.")

    def read(start: int, stop: int) -> Slices:
        hu = torch.tensor(volume.stack[start:stop], dtype=torch.float32)
        sinogram = measure(to_attenuation(benchmark_truth(hu, volume.spacing_mm) if benchmark else hu), geometry)
        if chosen.photons:
            # A seed per slice keeps the noise the same however the slabs are cut.
            for number, views in enumerate(sinogram, start):
                views.copy_(add_poisson_noise(views, chosen.photons, (seed, number)))
        return sinogram.numpy()

    stack = LazyStack((len(volume.stack), geometry.views, geometry.bins), read)
    return Scan(stack, geometry, volume.placement, chosen.photons, MU_WATER, simulated=True, study=volume.study)
