"""What FBP does to the views of a circular scan before it backprojects them."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..geometry import Geometry
from .filters import filter_views, ramp_response

ALL_VIEWS = slice(None)


class ViewFilter:
    """Weights the rays of a parallel or fan beam and filters its views, which then belong to `widened`."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        # Filtering spreads a view past the detector's short side, and an offset scan needs that part.
        missing = math.ceil(geometry.off_centre_bins) if geometry.is_offset_scan else 0
        self._padding = before, after = max(missing, 0), max(-missing, 0)
        self.widened = replace(geometry, bins=before + geometry.bins + after, centre_bin=before + geometry.centre_bin)
        self._tensors: dict[tuple[str, torch.dtype, torch.device], tuple[Tensor, Tensor]] = {}

    def _weights_and_response(self, window: str, like: Tensor) -> tuple[Tensor, Tensor]:
        key = window, like.dtype, like.device
        if key not in self._tensors:
            geometry = self.geometry
            weights = geometry.redundancy_weights() * np.cos(geometry.rays()[0]) / geometry.axis_bin_mm
            response = ramp_response(self.widened.bins, window, geometry.arc_step)
            self._tensors[key] = like.new_tensor(weights), like.new_tensor(response)
        return self._tensors[key]

    def __call__(self, views: Tensor, window: str, chosen: slice = ALL_VIEWS) -> Tensor:
        """Filter (..., views, bins), which are the `chosen` views of the scan."""
        weights, response = self._weights_and_response(window, views)
        weighted = views * weights[chosen]
        return filter_views(pad(weighted, self._padding) if any(self._padding) else weighted, response)

    def adjoint(self, filtered: Tensor, window: str, chosen: slice = ALL_VIEWS) -> Tensor:
        weights, response = self._weights_and_response(window, filtered)
        return filter_views(filtered, response).narrow(-1, self._padding[0], self.geometry.bins) * weights[chosen]
