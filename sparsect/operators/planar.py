"""Forward projection, backprojection and FBP of parallel and fan beams, on plain (slices, height, width) tensors."""

import math
from dataclasses import replace
from functools import cache, cached_property
from importlib import import_module
from types import ModuleType

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..geometry import MAX_SIDE, Geometry
from ..geometry.coverage import field_radius_mm
from .filters import filter_views, ramp_response
from .kernels.planar.tables import RayTables

WIDE_BIN_SLACK = 0.15  # pixels by which a bin may be wider than its rays cover, before it gets another
CACHED_RAYS = 2**17  # filtered in one go on a CPU, so that the spectra stay in cache


@cache
def _kernels(device: torch.device) -> ModuleType:
    return import_module(".kernels.planar.gpu" if device.type == "cuda" else ".kernels.planar.cpu", __package__)


class PlanarOperators:
    """One geometry's operators and their adjoints, with the tables that they have needed so far."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        # Rays further apart than pixels would skip some, so a wide bin is the mean of several rays.
        needed = math.ceil(geometry.axis_bin_mm / min(geometry.spacing_mm) - WIDE_BIN_SLACK)
        self._rays_per_bin = max(1, min(needed, MAX_SIDE // geometry.bins))
        self.rays = math.prod(geometry.data_shape) * self._rays_per_bin
        self._filters: dict[tuple[str, torch.dtype, torch.device], tuple[Tensor, Tensor]] = {}

    @cached_property
    def _joseph_tables(self) -> RayTables:
        return RayTables(self.geometry.with_split_bins(self._rays_per_bin) if self._rays_per_bin > 1 else self.geometry)

    def project(self, images: Tensor) -> Tensor:
        rays = _kernels(images.device).project(images, self._joseph_tables)
        return rays.unflatten(-1, (-1, self._rays_per_bin)).mean(-1) if self._rays_per_bin > 1 else rays

    def backproject(self, sinograms: Tensor) -> Tensor:
        if self._rays_per_bin > 1:
            sinograms = sinograms.repeat_interleave(self._rays_per_bin, -1) / self._rays_per_bin
        return _kernels(sinograms.device).backproject(sinograms, self._joseph_tables)

    @cached_property
    def _padding(self) -> tuple[int, int]:
        """Filtering spreads a view past the detector's short side, and an offset scan needs that part."""
        missing = math.ceil(self.geometry.off_centre_bins) if self.geometry.is_offset_scan else 0
        return max(missing, 0), max(-missing, 0)

    @cached_property
    def _fbp_tables(self) -> RayTables:
        geometry, (before, after) = self.geometry, self._padding
        widened = replace(geometry, bins=before + geometry.bins + after, centre_bin=before + geometry.centre_bin)
        return RayTables(widened, field_radius_mm(geometry))

    def _weights_and_response(self, window: str, like: Tensor) -> tuple[Tensor, Tensor]:
        key = window, like.dtype, like.device
        if key not in self._filters:
            geometry = self.geometry
            weights = geometry.redundancy_weights() * np.cos(geometry.rays()[0]) / geometry.axis_bin_mm
            response = ramp_response(self._fbp_tables.geometry.bins, window, geometry.arc_step)
            self._filters[key] = like.new_tensor(weights), like.new_tensor(response)
        return self._filters[key]

    def fbp(self, sinograms: Tensor, window: str) -> Tensor:
        weights, response = self._weights_and_response(window, sinograms)
        shape = len(sinograms), *self._fbp_tables.geometry.data_shape
        if sinograms.is_cuda:
            filtered, step = sinograms.new_empty(shape), len(sinograms)
        else:
            # NumPy asks for huge pages, which spares a long volume most of its page faults.
            filtered = torch.from_numpy(np.empty(shape, sinograms.numpy().dtype))
            step = max(1, CACHED_RAYS // math.prod(shape[1:]))
        for views, target in zip(sinograms.split(step), filtered.split(step), strict=True):
            weighted = views * weights
            target.copy_(filter_views(pad(weighted, self._padding) if any(self._padding) else weighted, response))
        return _kernels(sinograms.device).backproject(filtered, self._fbp_tables)

    def fbp_adjoint(self, images: Tensor, window: str) -> Tensor:
        weights, response = self._weights_and_response(window, images)
        filtered = filter_views(_kernels(images.device).project(images, self._fbp_tables), response)
        return filtered.narrow(-1, self._padding[0], self.geometry.bins) * weights
