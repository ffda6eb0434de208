"""Transforms that make sinograms, change them, and turn them back into images."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from monai.transforms import Randomizable, RandomizableTransform, Transform
from torch import Tensor

from sparsect import Geometry, Protocol, add_poisson_noise, fbp, to_attenuation, to_hu
from sparsect.geometry.views import interpolate_views, spread_views
from sparsect.simulation import benchmark_truth, get_protocol, measure

from .dictionary import Keyed, RandomKeyed, Sample


def _log_uniform(random: np.random.RandomState, ends: Sequence[float]) -> float:
    return math.exp(random.uniform(math.log(ends[0]), math.log(ends[-1])))


class Project(Transform):
    """HU to the noise-free sinogram of a protocol, and its geometry."""

    def __init__(self, protocol: Any = "sparse45", benchmark: bool = False) -> None:
        self.protocol, self.benchmark = get_protocol(protocol), benchmark

    def __call__(self, hu: Tensor, spacing_mm: tuple[float, float] = (1, 1)) -> tuple[Tensor, Geometry]:
        geometry = self.protocol.geometry(hu.shape, spacing_mm, self.benchmark)
        return measure(to_attenuation(benchmark_truth(hu, spacing_mm) if self.benchmark else hu), geometry), geometry


class Projectd(Keyed):
    """Writes to `into` and `geometry_key`. Without a protocol it takes the sample's, as `RandProtocold` sets it.

    For the benchmark the image is replaced by its masked truth.
    """

    array_form = Project

    def __init__(self, *args: Any, into: str = "sinogram", geometry_key: str = "geometry", **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.into, self.geometry_key, self.fixed = into, geometry_key, "protocol" in settings

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        protocol = self.transform.protocol if self.fixed else sample.get("protocol", self.transform.protocol)
        benchmark, spacing_mm = sample.get("benchmark", self.transform.benchmark), sample["spacing_mm"]
        sinogram, geometry = Project(protocol, benchmark)(sample[key], spacing_mm)
        truth = benchmark_truth(sample[key], spacing_mm) if benchmark else sample[key]
        return {key: truth, self.into: sinogram, self.geometry_key: geometry}


class RandProtocol(Randomizable, Transform):
    """Draws one of `protocols`, or with probability `free` any scan with `views` and `photons` in these ranges.

    `noisy`, `fan` and `limited` are the shares of those with noise, a fan beam, and views over only 90° to 170°.
    """

    def __init__(
        self,
        protocols: Sequence[Any] = ("sparse45",),
        free: float = 0.0,
        views: Sequence[int] = (10, 360),
        photons: Sequence[float] = (2e3, 5e6),
        noisy: float = 0.55,
        fan: float = 0.45,
        limited: float = 0.0,
    ) -> None:
        self.protocols = [get_protocol(protocol) for protocol in protocols]
        self.free, self.views, self.photons, self.noisy, self.fan = free, views, photons, noisy, fan
        self.limited = limited

    def randomize(self, data: Any = None) -> None:
        random = self.R
        self._protocol = self.protocols[random.randint(len(self.protocols))]
        if random.rand() < self.free:
            views = round(_log_uniform(random, self.views))
            self._protocol = Protocol(views, 180 / views, first_deg=random.uniform(0, 180))
            if random.rand() < self.noisy:
                self._protocol = replace(self._protocol, photons=_log_uniform(random, self.photons))
            if random.rand() < self.fan:
                fan = {"source_ratio": _log_uniform(random, (1.1, 4)), "detector": str(random.choice(["flat", "arc"]))}
                self._protocol = replace(self._protocol, step_deg=random.choice([360, 360, 230]) / views, **fan)  # type: ignore[arg-type]
            if random.rand() < self.limited:
                self._protocol = replace(self._protocol, step_deg=random.uniform(90, 170) / views)

    def __call__(self, data: Any = None) -> Protocol:
        self.randomize()
        return self._protocol


class RandProtocold(RandomKeyed):
    """Sets the sample's `protocol`, and its `benchmark` flag except with probability `wide`."""

    array_form = RandProtocol

    def __init__(self, wide: float = 0.25, **settings: Any) -> None:
        super().__init__(**settings)
        self.wide = wide

    def __call__(self, data: Mapping[Hashable, Any]) -> Sample:
        return {**data, "protocol": self.transform(), "benchmark": self.transform.R.rand() >= self.wide}


class SparseSample(Transform):
    """Keeps `views` evenly spread views."""

    def __init__(self, views: int = 45) -> None:
        self.views = views

    def __call__(self, sinogram: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:  # type: ignore[override]
        kept = spread_views(geometry.angles_deg, self.views)
        return sinogram[..., kept, :], geometry.take(kept)


class InterpolateViews(Transform):
    """Interpolates linearly to `views` even steps over `arc_deg`."""

    def __init__(self, views: int = 180, arc_deg: float = 180) -> None:
        self.angles_deg = np.arange(views) * arc_deg / views

    def __call__(self, sinogram: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:  # type: ignore[override]
        return interpolate_views(sinogram, geometry, self.angles_deg), geometry.with_angles(self.angles_deg)


class _ChangesViews(Keyed):
    default_key = "sinogram"

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        return dict(zip((key, "geometry"), self.transform(sample[key], sample["geometry"]), strict=True))


class SparseSampled(_ChangesViews):
    array_form = SparseSample


class InterpolateViewsd(_ChangesViews):
    array_form = InterpolateViews


class RandPoissonNoise(RandomizableTransform):
    """With probability `prob`, the sinogram as measured with `photons` per ray."""

    def __init__(self, photons: float | None = None, prob: float = 1.0) -> None:
        super().__init__(prob)
        self.photons = photons

    def __call__(self, sinogram: Tensor, photons: float | None = None) -> Tensor:
        self.randomize(None)
        photons, seed = self.photons or photons, int(self.R.randint(2**31))
        return add_poisson_noise(sinogram, photons, seed) if photons and self._do_transform else sinogram


class RandPoissonNoised(RandomKeyed):
    """Without `photons` it takes those of the sample's protocol, if any. It records them as `photons`."""

    array_form = RandPoissonNoise
    default_key = "sinogram"

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        photons = self.transform.photons or getattr(sample.get("protocol"), "photons", None)
        noisy = self.transform(sample[key], photons)
        return {key: noisy, "photons": None if noisy is sample[key] else photons}


class FBP(Transform):
    """A sinogram to HU."""

    def __init__(self, filter: str = "ramp") -> None:
        self.filter = filter

    def __call__(self, sinogram: Tensor, geometry: Geometry) -> Tensor:  # type: ignore[override]
        return to_hu(fbp(sinogram, geometry, self.filter))


class FBPd(Keyed):
    """Writes to `into`."""

    array_form = FBP
    default_key = "sinogram"

    def __init__(self, *args: Any, into: str = "pred", **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.into = into

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        return {self.into: self.transform(sample[key], sample["geometry"])}
