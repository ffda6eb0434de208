"""torch-radon's two classes, so that a program only has to change its import. Lengths are in pixels."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .checks import numbers, positive
from .errors import unknown_name
from .geometry import FanBeam, Geometry, ParallelBeam
from .operators import backproject, project
from .operators.filters import WINDOWS, filter_views, ramp_response


class _Adapter:
    def __init__(self, geometry: Geometry, clip_to_circle: bool) -> None:
        self.geometry, self.clip_to_circle = geometry, clip_to_circle
        self.resolution, self.det_count, self.det_spacing = geometry.shape[0], geometry.bins, geometry.bin_mm
        # torch-radon turns the other way inside, and keeps the angles negated.
        self.angles = -torch.tensor(np.deg2rad(geometry.angles_deg), dtype=torch.float32)

    def _clipped(self, image: Tensor) -> Tensor:
        if not self.clip_to_circle:
            return image
        # The radius is half the bin count, in pixels, whatever the spacing of the bins.
        offsets = torch.arange(self.resolution, device=image.device) - (self.resolution - 1) / 2
        return image * (offsets[:, None] ** 2 + offsets**2 <= (self.det_count / 2) ** 2)

    def forward(self, x: Tensor) -> Tensor:
        return _like(project(self._clipped(x), self.geometry), x)

    def backprojection(self, sinogram: Tensor) -> Tensor:
        return _like(self._clipped(backproject(sinogram, self.geometry)), sinogram)

    backward = backprojection

    def filter_sinogram(self, sinogram: Tensor, filter_name: str = "ramp") -> Tensor:
        """Filter so that `backprojection` gives the image back, for evenly spread angles."""
        window = {"ram-lak": "ramp"}.get(filter_name.lower(), filter_name.lower())
        if window not in WINDOWS:
            raise unknown_name("filter", filter_name, WINDOWS)
        views = sinogram.to(torch.promote_types(sinogram.dtype, torch.float32))
        response = ramp_response(views.shape[-1], window) * math.pi / views.shape[-2]
        return _like(filter_views(views, torch.from_numpy(response).to(views)), sinogram)


def _like(result: Tensor, given: Tensor) -> Tensor:
    return result.to(given.dtype) if given.is_floating_point() else result


class Radon(_Adapter):
    """A parallel beam. `angles` are in radians, and `det_count` defaults to `resolution`."""

    def __init__(
        self, resolution: int, angles: Any, det_count: int = -1, det_spacing: float = 1.0, clip_to_circle: bool = False
    ) -> None:
        beam = ParallelBeam(bin_mm=_number("det_spacing", det_spacing), **_shared(resolution, angles, det_count))
        super().__init__(beam, clip_to_circle)


class RadonFanbeam(_Adapter):
    """A flat detector. Both distances are from the axis; by default they are equal, and a bin spans a pixel there."""

    def __init__(
        self,
        resolution: int,
        angles: Any,
        source_distance: float,
        det_distance: float = -1,
        det_count: int = -1,
        det_spacing: float = -1,
        clip_to_circle: bool = False,
    ) -> None:
        source_distance = positive("source_distance", source_distance)
        det_distance, det_spacing = _number("det_distance", det_distance), _number("det_spacing", det_spacing)
        self.source_distance, self.det_distance = source_distance, source_distance if det_distance < 0 else det_distance
        span = source_distance + self.det_distance
        beam = FanBeam(
            bin_mm=span / source_distance if det_spacing < 0 else det_spacing,
            source_origin_mm=source_distance,
            source_detector_mm=span,
            **_shared(resolution, angles, det_count),
        )
        super().__init__(beam, clip_to_circle)


def _number(name: str, value: Any) -> float:
    return numbers(name, value).item()


def _shared(resolution: int, angles: Any, det_count: int) -> dict[str, Any]:
    bins = det_count if det_count > 0 else resolution
    return {"angles_deg": np.rad2deg(numbers("angles", angles)), "bins": bins, "image_size": resolution, "pixel_mm": 1}
