"""Transforms that make sinograms, change them, and turn them back into images."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, RandomizableTransform, Transform
from torch import Tensor

from sparsect import Geometry, InputError, Placement, Protocol, Volume, add_poisson_noise, fbp, to_hu
from sparsect.geometry.angles import SAME_ANGLE_DEG, distinct_angles
from sparsect.geometry.views import interpolate_views
from sparsect.scan import kept_views
from sparsect.simulation import benchmark_truth, get_protocol
from sparsect.simulation.noise_free import noise_free_scan
from sparsect.volume import MU_WATER

from .dictionary import Keyed, RandomKeyed, Sample

TRAINING_IS_2D = "Training takes 2D protocols, and no cone beam. The cascade meets those among its random scans."


def _log_uniform(random: np.random.RandomState, ends: Sequence[float]) -> float:
    return math.exp(random.uniform(math.log(ends[0]), math.log(ends[-1])))


class _Dense(Protocol):
    """A protocol's views, and one at each whole degree that its beam tells apart."""

    @property
    def angles_deg(self) -> Any:
        return distinct_angles(np.r_[super().angles_deg, : 360 if self.source_ratio else 180]).angles_deg


class Project(Transform):
    """HU to the noise-free sinogram of a protocol, and its geometry. `dense` adds a view at each whole degree.

    A cone beam takes one volume. Its slices lie as `placement` says, or else as the first of three `spacing_mm` does,
    or else a pixel apart.
    """

    def __init__(self, protocol: Any = "sparse45", benchmark: bool = False, dense: bool = False) -> None:
        self.protocol, self.benchmark, self.dense = get_protocol(protocol), benchmark, dense
        if dense and self.protocol.pitch:
            raise InputError("`dense` is not for a helix; give its protocol more views per turn.")

    def __call__(
        self, hu: Tensor, spacing_mm: tuple[float, ...] = (1, 1), placement: Placement | None = None
    ) -> tuple[Tensor, Geometry]:
        slices, cone = np.asarray(hu.cpu()).reshape(-1, *hu.shape[-2:]), self.protocol.cone
        if cone and math.prod(hu.shape[:-3]) > 1:
            raise InputError(f"A cone beam takes one volume (slices, rows, columns), not {tuple(hu.shape)}.")
        if not placement or len(placement.centres_mm) != len(slices):  # another transform may have cropped it
            placement = Placement.regular(len(slices), placement.slice_mm if placement else spacing_mm[0])
        protocol = _Dense(**asdict(self.protocol)) if self.dense else self.protocol
        scan = noise_free_scan(Volume(slices, (spacing_mm[-2], spacing_mm[-1]), placement), protocol, self.benchmark)
        sinogram = torch.from_numpy(scan.sinogram).reshape(*hu.shape[: -3 if cone else -2], *scan.geometry.data_shape)
        return sinogram.to(hu.device), scan.geometry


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
        project = Project(protocol, benchmark, self.transform.dense)
        sinogram, geometry = project(sample[key], spacing_mm, sample.get("placement"))
        truth = benchmark_truth(sample[key], spacing_mm[-2:]) if benchmark else sample[key]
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
        if any(protocol.cone for protocol in self.protocols):
            raise InputError(TRAINING_IS_2D)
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
    """Sets the sample's `protocol`, and its `benchmark` flag, if it has none, except with probability `wide`."""

    array_form = RandProtocol

    def __init__(self, wide: float = 0.25, **settings: Any) -> None:
        super().__init__(**settings)
        self.wide = wide

    def __call__(self, data: Mapping[Hashable, Any]) -> Sample:
        protocol, benchmark = self.transform(), self.transform.R.rand() >= self.wide
        return {"benchmark": benchmark, **data, "protocol": protocol}


class SparseSample(Transform):
    """Keeps `views` evenly spread views."""

    def __init__(self, views: int = 45) -> None:
        self.views = views

    def __call__(self, sinogram: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:  # type: ignore[override]
        kept = kept_views(geometry, self.views)
        return sinogram[..., kept, :], geometry.take(kept)


class SparseSampled(Keyed):
    """Without `views` it keeps those of the sample's protocol, if it has one."""

    array_form = SparseSample
    default_key = "sinogram"

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.fixed = "views" in settings

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        geometry = sample["geometry"]
        if self.fixed or "protocol" not in sample:
            return dict(zip((key, "geometry"), self.transform(sample[key], geometry), strict=True))
        wanted = (protocol := get_protocol(sample["protocol"])).angles_deg
        apart = np.abs((wanted[:, None] - geometry.angles_deg + 180) % 360 - 180)
        if apart.min(1).max() > SAME_ANGLE_DEG:
            raise InputError("SparseSampled needs the protocol's views among the sinogram's; set Projectd's `dense`.")
        if protocol.pitch:  # each turn has them
            kept = np.flatnonzero(apart.min(0) <= SAME_ANGLE_DEG)
            return {key: sample[key][..., kept, :], "geometry": geometry.take(kept)}
        return {key: sample[key][..., apart.argmin(1), :], "geometry": geometry.with_angles(wanted)}


class InterpolateViews(Transform):
    """Interpolates linearly to `views` even steps over `arc_deg`, and `margin` more at each end.

    By default that is a view per degree, over half a turn of a parallel beam or a full turn of a fan.
    """

    def __init__(self, views: int | None = None, arc_deg: float | None = None, margin: int = 0) -> None:
        self.views, self.arc_deg, self.margin = views, arc_deg, margin

    def __call__(self, sinogram: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:  # type: ignore[override]
        views, arc_deg = self.views or geometry.period_deg, self.arc_deg or geometry.period_deg
        angles_deg = np.arange(-self.margin, views + self.margin) * arc_deg / views
        return interpolate_views(sinogram, geometry, angles_deg), geometry.with_angles(angles_deg)


class InterpolateViewsd(Keyed):
    """With `into` it writes there, and leaves the sinogram and its geometry as they are."""

    array_form = InterpolateViews
    default_key = "sinogram"

    def __init__(self, *args: Any, into: str | None = None, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.into = into

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        sinogram, geometry = self.transform(sample[key], sample["geometry"])
        return {self.into: sinogram} if self.into else {key: sinogram, "geometry": geometry}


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
    """A sinogram to HU. Without `hu`, or without `mu_water`, it is to attenuation per mm."""

    def __init__(self, filter: str = "ramp", hu: bool = True) -> None:
        self.filter, self.hu = filter, hu

    def __call__(self, sinogram: Tensor, geometry: Geometry, mu_water: float | None = MU_WATER) -> Tensor:  # type: ignore[override]
        attenuation = fbp(sinogram, geometry, self.filter)
        return to_hu(attenuation, mu_water) if self.hu and mu_water else attenuation


class FBPd(Keyed):
    """Writes to `into`."""

    array_form = FBP
    default_key = "sinogram"

    def __init__(self, *args: Any, into: str = "pred", **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.into = into

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        return {self.into: self.transform(sample[key], sample["geometry"], sample.get("mu_water", MU_WATER))}
