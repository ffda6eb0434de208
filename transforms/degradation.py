"""From a scanner's image to the image that a worse scan, on another scanner, would have given."""

import math
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from monai.transforms import RandomizableTransform
from torch import Tensor
from torch.nn.functional import interpolate

from sparsect import FanBeam, ParallelBeam, Projector, to_attenuation, to_hu
from sparsect.quality.image_noise import noise_level, quiet_level
from sparsect.volume import MU_WATER

from .dictionary import RandomKeyed, Sample

# The scanners that make noise, as (views, pixels per bin, fan beam). They are few, so that their tables are kept.
SCANNERS = ((360, 1.0, False), (720, 1.0, False), (512, 0.7, False), (600, 1.0, True), (480, 0.8, True))
SOURCE_WIDTHS = 1.5  # from the axis to a fan beam's source
FAN_SHARE = 0.3  # of the scans with few views
SHARP_SHARE, BOWTIE_SHARE, MODULATED_SHARE, CORRELATED_SHARE, CIRCLE_SHARE = 0.25, 0.6, 0.5, 0.6, 0.5
STREAKY_VIEWS, NOISY_SHARE = 140, 0.25  # up to these views streaks dominate, and only this share gets noise too
CUTOFF = (0.22, 1.2)  # cycles per pixel, at which a kernel has fallen to 1/e
STEEPNESS = (2.0, 4.0)
BOOST, BOOST_FREQUENCY = 1.2, 0.3  # a sharp kernel's largest overshoot, and where it has it
BOWTIE = 4.0  # the largest line integral of the filter, at the edge of the field
LONGEST_PATH = 9.0  # line integral, beyond which scanners smooth their starved rays
ELECTRONIC_PATH = (6.0, 12.0)  # line integral at which electronic noise equals that of the photons
SLICE_CORRELATION = 0.75  # at most, between the noise of neighbours
OVER_OWN_NOISE = (1.4, 2.6)  # the least that is added; a quarter of the dose adds √3 times the image's own noise
LEAST_IN_TISSUE = 0.1  # of the whole image's noise, in case no tissue is found
FLOORS_HU = (-1024.0, -1024.0, -1000.0, -math.inf, -math.inf)  # where files cut their values off


def _projector(size: int, views: int, bin_pixels: float, fan: bool) -> Projector:
    """In pixels, over the whole square."""
    reach = size / math.sqrt(2)
    angles_deg = np.arange(views) * (360 if fan else 180) / views
    grid: dict[str, Any] = {"image_size": size, "pixel_mm": 1.0, "angles_deg": angles_deg}
    if not fan:
        return Projector(ParallelBeam(bins=2 * math.ceil(reach / bin_pixels), bin_mm=bin_pixels, **grid))
    source = SOURCE_WIDTHS * size
    bins = 2 * math.ceil(source * math.asin(reach / source) / bin_pixels)
    distances = {"source_origin_mm": source, "source_detector_mm": 2 * source}
    return Projector(FanBeam(bins=bins, bin_mm=2 * bin_pixels, detector="arc", **grid, **distances))


_kept_projector = lru_cache(maxsize=4 * len(SCANNERS))(_projector)


def _filtered(images: Tensor, response: Tensor) -> Tensor:
    return torch.fft.irfft2(torch.fft.rfft2(images) * response, images.shape[-2:])


class RandDegrade(RandomizableTransform):
    """Square slices in HU to a pair: FBP images with noise or streaks, and the images that they should be.

    The kernel, the bowtie filter, the modulation of the tube current and the noise's correlation between slices are
    drawn anew each time. Noise in soft tissue is within `noise_hu`, or more if the image has much of its own: what is
    added must dominate, or a network would learn to tell simulated noise from real noise, and leave the real kind.
    With probability `sparse` the scan has few `views`, and with `zoomed` its field is up to `zoom` times smaller.
    The kernel blurs the anatomy of all sparse scans, and of the share `blurred` of the others.
    """

    def __init__(
        self,
        noise_hu: tuple[float, float] = (8, 75),
        sparse: float = 0.4,
        views: tuple[int, int] = (55, 200),
        zoomed: float = 0.12,
        zoom: float = 2.5,
        blurred: float = 0.2,
    ) -> None:
        super().__init__()
        self.noise_hu, self.sparse, self.views, self.zoomed, self.zoom = noise_hu, sparse, views, zoomed, zoom
        self.blurred = blurred

    def _between(self, low: float, high: float) -> float:
        return low * (high / low) ** self.R.rand()

    def _at_times(self, largest: float, probability: float) -> float:
        return self.R.uniform(0, largest) if self.R.rand() < probability else 0.0

    def _kernel(self, size: int) -> tuple[Tensor, Tensor]:
        """A window on FBP's ramp, as the two filters on the image that it amounts to: overshoot and roll-off."""
        frequency = torch.hypot(torch.fft.fftfreq(size)[:, None], torch.fft.rfftfreq(size))
        peak = (frequency / BOOST_FREQUENCY).square()
        overshoot = 1 + self._at_times(BOOST, SHARP_SHARE) * peak * torch.exp(1 - peak)
        return overshoot, torch.exp(-((frequency / self._between(*CUTOFF)) ** self.R.uniform(*STEEPNESS)))

    def _ray_noise(self, paths: Tensor, slices: int) -> Tensor:
        """Noise of any scale for `slices` sinograms whose line integrals are about `paths`."""
        offset = torch.linspace(-math.sqrt(2), math.sqrt(2), paths.shape[-1])
        paths = (paths + self._at_times(BOWTIE, BOWTIE_SHARE) * offset.square().clamp(max=1)).clamp(max=LONGEST_PATH)
        variance = paths.exp() * (1 + (paths - self.R.uniform(*ELECTRONIC_PATH)).exp())
        variance /= variance.mean(-1, keepdim=True) ** self._at_times(1, MODULATED_SHARE)
        lags = (torch.arange(slices)[:, None] - torch.arange(slices)).double()
        mixing = torch.linalg.cholesky(self._at_times(SLICE_CORRELATION, CORRELATED_SHARE) ** lags.square()).float()
        white = torch.randn(slices, *paths.shape, generator=torch.Generator().manual_seed(self.R.randint(2**31)))
        return torch.tensordot(mixing, white, 1) * variance.sqrt()

    def _in_field(self, pair: Tensor) -> Tensor:
        """Both as a file holds them: zoomed, cut off below air, and padded around a circle."""
        size = pair.shape[-1]
        if self.R.rand() < self.zoomed:
            side = math.ceil(size / self._between(1, self.zoom))
            top, left = ((size - side) * self.R.uniform(0.25, 0.75, 2)).astype(int)
            pair = interpolate(pair[..., top : top + side, left : left + side], (size, size), mode="bicubic")
        pair = pair.clamp(min=self.R.choice(FLOORS_HU))
        if self.R.rand() < CIRCLE_SHARE:
            offset = torch.arange(size) - (size - 1) / 2
            pair = pair.masked_fill(torch.hypot(offset[:, None], offset) > size / 2, FLOORS_HU[0])
        return pair

    def __call__(self, hu: Tensor, pixel_mm: float = 1.0) -> tuple[Tensor, Tensor]:
        size, middle, water = hu.shape[-1], len(hu) // 2, to_attenuation(hu) / MU_WATER
        overshoot, roll_off = self._kernel(size)
        kernel, clean = overshoot * roll_off, _filtered(hu, overshoot)
        if self.R.rand() < self.sparse:
            scanner = _projector(size, round(self._between(*self.views)), 1.0, self.R.rand() < FAN_SHARE)
            sinograms = scanner(water)
            paths, degraded = sinograms[middle], _filtered(to_hu(scanner.fbp(sinograms), 1), kernel)
            anatomy = _filtered(hu, kernel)
        else:
            scanner = _kept_projector(size, *SCANNERS[self.R.randint(len(SCANNERS))])
            # On a real scanner, a lower dose leaves the anatomy as sharp as it was.
            anatomy, clean = (_filtered(hu, kernel), clean) if self.R.rand() < self.blurred else (hu, hu)
            paths, degraded = scanner(water[middle]), anatomy
        if scanner.geometry.views > STREAKY_VIEWS or self.R.rand() < NOISY_SHARE:
            noise = _filtered(scanner.fbp(self._ray_noise(paths * MU_WATER * pixel_mm, len(hu))), kernel)
            noise /= noise.std()
            in_tissue = quiet_level(noise[middle], anatomy[middle], 1 / 2).clamp(min=LEAST_IN_TISSUE)
            least = self._between(*OVER_OWN_NOISE) * noise_level(anatomy[middle])
            degraded = degraded + noise * least.clamp(min=self._between(*self.noise_hu)) / in_tissue
        degraded, clean = self._in_field(torch.stack([degraded, clean]))
        return degraded, clean


class RandDegraded(RandomKeyed):
    """Sets `degraded`, and replaces the image by the one that goes with it."""

    array_form = RandDegrade

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        degraded, clean = self.transform(sample[key], sample["spacing_mm"][-1])
        return {key: clean, "degraded": degraded}
