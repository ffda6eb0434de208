"""From images to the scan that a protocol would have measured."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..checks import positive
from ..devices import Device, choose_device
from ..errors import InputError, unknown_name
from ..geometry import MAX_SIDE, ConeBeam, FanBeam, Geometry, ParallelBeam
from ..geometry.cone import FEWEST_VIEWS_PER_TURN
from ..scan import Scan
from ..stack import LazyStack, Slices, slabs
from ..volume import AIR_HU, MU_WATER, Placement, Volume, to_attenuation
from .noise import add_poisson_noise
from .rays import cone_sinogram, measure

MAX_HU = 3071
MATTER_HU = -900  # above the noise in air
MARGIN = 4  # bins and rows on each side of the volume's shadow on a cone's detector
PANEL_STEP = 8  # of which that detector's sides are a multiple
UPRIGHT_DEG = 0.1  # the shear that rounded positions can feign


def _with_margins(elements: float) -> int:
    return PANEL_STEP * math.ceil(round(elements + 2 * MARGIN, 3) / PANEL_STEP)


@dataclass(frozen=True)
class Protocol:
    """Evenly spaced views from `first_deg`. A fan beam has its source `source_ratio` image widths from the axis.

    A `cone` has `detector_rows`, by default enough for the whole volume. With a `pitch`, which is the feed per turn
    over the detector's height at the axis, it is a helix of as many turns as the volume needs, each with `views`.
    """

    views: int
    step_deg: float
    photons: float | None = None
    source_ratio: float | None = None
    detector: str = "flat"
    first_deg: float = 0.0
    magnification: float = 2.0  # of the axis on the detector
    cone: bool = False
    detector_rows: int | None = None
    pitch: float | None = None

    def __post_init__(self) -> None:
        if not self.cone and (self.detector_rows or self.pitch):
            raise InputError("A protocol with detector_rows or a pitch is a cone beam; set its `cone` too.")
        if self.cone and not self.source_ratio:
            raise InputError("A cone-beam protocol needs a source_ratio.")
        if self.pitch is None:
            return
        positive("pitch", self.pitch)
        if not self.detector_rows:
            raise InputError("A protocol with a pitch needs detector_rows.")
        if self.views < FEWEST_VIEWS_PER_TURN or not math.isclose(self.views * abs(self.step_deg), 360, rel_tol=1e-3):
            raise InputError(
                f"A helix counts its views per turn, so it needs at least {FEWEST_VIEWS_PER_TURN} over 360°, "
                f"not {self.views} over {self.views * self.step_deg:g}°."
            )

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

    def geometry(self, shape: tuple[int, ...], spacing_mm: tuple[float, ...], benchmark: bool = False) -> Geometry:
        """Bins are as wide as a pixel. They cover the image's corners, or for the benchmark its inner circle.

        A cone beam needs the `shape` and the `spacing_mm` of a volume: (slices, rows, columns).
        """
        bin_mm, sides_mm = min(spacing_mm[-2:]), np.multiply(shape[-2:], spacing_mm[-2:])
        radius = (min(sides_mm) if benchmark else math.hypot(*sides_mm)) / 2
        grid = {"angles_deg": self.angles_deg, "image_size": shape[-2:], "pixel_mm": spacing_mm[-2:]}
        if not self.source_ratio:
            bins = math.ceil(2 * radius / bin_mm - 1e-6)
            return ParallelBeam(bins=bins + (bins - shape[-1]) % 2, bin_mm=bin_mm, **grid)
        source = self.source_ratio * max(sides_mm)
        if source <= radius:
            raise InputError(f"With source_ratio {self.source_ratio:g} the source passes through the image.")
        half_fan = math.asin(radius / source)
        bins = math.ceil(2 * source * (half_fan if self.detector == "arc" else math.tan(half_fan)) / bin_mm)
        grid |= {"source_origin_mm": source, "source_detector_mm": self.magnification * source}
        grid |= {"bin_mm": self.magnification * bin_mm, "detector": self.detector}
        if not self.cone:
            return FanBeam(bins=bins, **grid)
        if len(shape) != 3 or len(spacing_mm) != 3:
            raise InputError("A cone beam needs a volume's shape and spacing, each as (slices, rows, columns).")
        height_mm = shape[0] * spacing_mm[0]
        rows = self.detector_rows or _with_margins(height_mm / bin_mm * source / (source - radius))
        if self.pitch:
            # It starts before the detector meets the volume, and ends once it has left it.
            grid |= self._helix(height_mm + rows * bin_mm * (1 + radius / source), self.pitch * rows * bin_mm)
        grid |= {"slices": shape[0], "slice_mm": spacing_mm[0]}
        return ConeBeam(bins=_with_margins(bins), detector_rows=rows, row_mm=grid["bin_mm"], **grid)

    def _helix(self, travel_mm: float, feed_mm: float) -> dict[str, Any]:
        rise_mm = feed_mm * abs(self.step_deg) / 360
        steps = np.arange(math.ceil(max(travel_mm, feed_mm) / rise_mm) + 1)
        return {"angles_deg": self.first_deg + steps * self.step_deg, "source_z_mm": (steps - steps[-1] / 2) * rise_mm}


PROTOCOLS = {
    "sparse45": Protocol(45, 4),
    "sparse23": Protocol(23, 8),
    "sparse12": Protocol(12, 16),
    "noisy45": Protocol(45, 4, photons=1e6),
    "lowdose240": Protocol(240, 1.5, photons=2.5e5),
    "fan64": Protocol(64, 360 / 64, source_ratio=1.6),
    "cone60": Protocol(60, 6, 1e6, source_ratio=3, magnification=1.5, cone=True),
    "helix120": Protocol(120, 3, 1e6, 3, "arc", magnification=1.5, cone=True, detector_rows=32, pitch=1),
}


def get_protocol(protocol: str | Protocol | dict[str, Any]) -> Protocol:
    """A protocol from its name, or from its fields as a config gives them."""
    if isinstance(protocol, str):
        if protocol not in PROTOCOLS:
            raise unknown_name("protocol", protocol, PROTOCOLS)
        return PROTOCOLS[protocol]
    if not isinstance(protocol, dict):
        return protocol
    known = [item.name for item in fields(Protocol)]
    for name in protocol.keys() - known:
        raise unknown_name("protocol setting", name, known)
    return Protocol(**protocol)


def benchmark_circle(shape: tuple[int, ...], spacing_mm: tuple[float, float] = (1, 1), beyond: float = -1) -> Tensor:
    """The centred circle that ends one pixel inside the image: radius 255 for 512². Or this many pixels `beyond` it."""
    y, x = (
        (torch.arange(n) - (n - 1) / 2) * mm / min(spacing_mm) for n, mm in zip(shape[-2:], spacing_mm, strict=True)
    )
    return y[:, None] ** 2 + x**2 <= (min(y[-1], x[-1]) + (beyond + 0.5)) ** 2


def benchmark_truth(hu: Tensor, spacing_mm: tuple[float, float] = (1, 1)) -> Tensor:
    """Images as the benchmark defines their truth: clipped, with air outside the circle."""
    return hu.clamp(AIR_HU, MAX_HU).where(benchmark_circle(hu.shape, spacing_mm).to(hu.device), AIR_HU)


def _slice_step_mm(placement: Placement) -> float:
    """Of a volume whose voxels form the upright, regular grid that a cone beam's geometry has."""
    centres, instead = placement.centres_mm, "Resample it, or simulate a 2D protocol such as fan64."
    if len(centres) == 1:
        return placement.slice_mm
    if not placement.is_even:
        raise InputError(f"A cone beam needs evenly spaced slices, and these are uneven or have gaps. {instead}")
    span = centres[-1] - centres[0]
    along, across = abs(float(span @ placement.normal)), float(np.linalg.norm(placement.orientation @ span))
    if (tilt_deg := math.degrees(math.atan2(across, along))) > UPRIGHT_DEG:
        raise InputError(
            f"A cone beam needs upright slices, and these have a gantry tilt of {tilt_deg:.1f}°. {instead}"
        )
    return along / (len(centres) - 1)


def _fills_corners(volume: Volume) -> bool:
    """Whether anything but air lies outside the inner circle."""
    corners = ~benchmark_circle(volume.shape, volume.spacing_mm, MARGIN / 2).numpy()
    return any((slab[:, corners] > MATTER_HU).any() for slab in slabs(volume.stack))


def simulate(
    volume: Volume,
    protocol: str | Protocol | dict[str, Any] = "sparse45",
    seed: int = 0,
    benchmark: bool = False,
    device: Device = "cpu",
) -> Scan:
    """The scan of `volume` under `protocol`. It is projected on `device` when it is read."""
    chosen, device = get_protocol(protocol), choose_device(device)
    if volume.unit != "HU":
        raise InputError(f"Simulation needs an image in HU, not in {volume.unit}.")
    if seed < 0:
        raise InputError(f"The seed must not be negative, and is {seed}.")

    def attenuation(start: int, stop: int) -> Tensor:
        hu = torch.tensor(volume.stack[start:stop], dtype=torch.float32, device=device)
        return to_attenuation(benchmark_truth(hu, volume.spacing_mm) if benchmark else hu)

    def detect(views: Slices, number: int) -> Slices:
        """A seed per slice or detector row keeps the noise the same however the scan is cut."""
        return add_poisson_noise(views, chosen.photons, (seed, number)) if chosen.photons else views

    def read(start: int, stop: int) -> Slices:
        sinogram = measure(attenuation(start, stop), geometry).cpu().numpy()
        for number, views in enumerate(sinogram, start):
            views[:] = detect(views, number)
        return sinogram

    if chosen.cone:
        spacing_mm = _slice_step_mm(volume.placement), *volume.spacing_mm
        geometry = chosen.geometry(volume.shape, spacing_mm, benchmark or not _fills_corners(volume))
        assert isinstance(geometry, ConeBeam)
        stack = cone_sinogram(attenuation, geometry, detect)
    else:
        geometry = chosen.geometry(volume.shape, volume.spacing_mm, benchmark)
        stack = LazyStack((len(volume.stack), *geometry.data_shape), read)
    return Scan(stack, geometry, volume.placement, chosen.photons, MU_WATER, simulated=True, study=volume.study)
