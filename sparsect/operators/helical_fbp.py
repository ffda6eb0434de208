"""The weighted FBP of a helix (after Stierstorfer and others, 2004).

The rays are rebinned into wedges and ramp-filtered along the rows. A voxel meets each direction in one or more half
turns, and takes their mean, with weights that fall towards the detector's top and bottom.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..geometry.helix import Helix
from .back_ends import kernels_for
from .cone_fbp import ConeFbp
from .filters import filter_views, ramp_response
from .kernels.cone.tables import Frame, WedgeTables, directions, level_slices, subdivided

FLAT_TOP = 0.7  # of the detector's height has the full weight
OVERSAMPLING = 2  # wedge bins per detector bin, so that rebinning leaves the image as sharp as FDK's
WEDGE_RAYS = 2**20  # rebinned in one go by the adjoint


class _Cubic(NamedTuple):
    """Catmull-Rom interpolation along one axis of (rows, views, bins), at the same places in each row."""

    axis: int
    indices: Tensor  # (4, views, bins), where either may be 1
    weights: Tensor

    @classmethod
    def at(cls, places: NDArray[np.float64], axis: int, count: int, like: Tensor) -> "_Cubic":
        whole = np.floor(places)
        t = places - whole
        weights = [((2 - t) * t - 1) * t, (3 * t - 5) * t * t + 2, ((4 - 3 * t) * t + 1) * t, (t - 1) * t * t]
        indices = np.clip(whole.astype(np.int64) + np.arange(-1, 3)[:, None, None], 0, count - 1)
        return cls(axis, torch.from_numpy(indices).to(like.device), like.new_tensor(np.stack(weights) / 2))

    def __call__(self, values: Tensor) -> Tensor:
        shape = [*values.shape[: self.axis], self.indices.shape[self.axis], *values.shape[self.axis + 1 :]]
        terms = (
            values.gather(self.axis, index.expand(shape)) * weight for index, weight in zip(*self[1:], strict=True)
        )
        return sum(terms, next(terms))

    def add_adjoint(self, values: Tensor, total: Tensor) -> Tensor:
        for index, weight in zip(self.indices, self.weights, strict=True):
            total.scatter_add_(self.axis, index.expand(values.shape), values * weight)
        return total


def _row_weights(rows: int) -> NDArray[np.float64]:
    from_middle = np.abs(np.arange(rows) - (rows - 1) / 2) / (rows / 2)
    return np.cos(np.maximum(from_middle - FLAT_TOP, 0) / (1 - FLAT_TOP) * math.pi / 2) ** 2


class WeightedFbp(ConeFbp):
    """Rebins, filters and backprojects every wedge for which all rays were measured."""

    def __init__(self, helix: Helix) -> None:
        helix.check_pitch()
        super().__init__(geometry := helix.geometry)
        self._helix, wedges, step_deg = helix, helix.wedges, helix.wedge_step_deg
        self._angles_deg = np.array(wedges) * step_deg
        frame, self._bins = self._wedge_bins()
        # The path reaches as far beyond the wedges as their fans do, with a step to spare for interpolation.
        lead, tail = math.ceil(-helix.fan_deg[0] / step_deg) + 1, math.ceil(helix.fan_deg[1] / step_deg) + 2
        path_mm = helix.height_at(np.arange(wedges.start - lead, wedges.stop + tail) * step_deg)
        self._tables = WedgeTables(
            frame,
            geometry.arc_step > 0,
            helix.wedges_per_half_turn,
            directions(self._angles_deg),
            level_slices(frame, path_mm, geometry.slice_mm / self._parts),
            lead,
            self._covered,
            _row_weights(geometry.detector_rows),
        )
        self._filtered_shape = geometry.detector_rows, len(wedges), frame.bins
        scale = math.radians(step_deg) * OVERSAMPLING / geometry.axis_bin_mm
        self._weights = self._cosines * torch.from_numpy(self._tables.row_weights * scale).float()[:, None, None]
        self._responses: dict[str, Tensor] = {}

    def _wedge_bins(self) -> tuple[Frame, NDArray[np.float64]]:
        """The frame of the wedges, whose rays are evenly spaced, and the detector's bin for each of these."""
        geometry, frame = self.geometry, subdivided(self._frame, bins=OVERSAMPLING)
        low, high = np.sin(np.deg2rad(self._helix.fan_deg))
        offsets = np.arange(math.floor(low * frame.source), math.floor(high * frame.source) + 2)
        fan_angle = np.arcsin(np.clip(offsets / frame.source, low, high))
        bins = geometry.centre_bin + self._frame.source * (fan_angle if geometry.arc_step else np.tan(fan_angle))
        return frame._replace(bins=len(offsets), centre_bin=-float(offsets[0])), bins

    def _steps(self, chosen: slice, window: str, like: Tensor) -> tuple[_Cubic, Tensor, _Cubic, Tensor]:
        """From the views to the `chosen` filtered wedges: across views, the weights, across bins, and the filter."""
        helix, geometry = self._helix, self.geometry
        angles_deg = self._angles_deg[chosen, None] + np.rad2deg(geometry.rays()[0])
        views = _Cubic.at(np.interp(angles_deg, helix.angles_deg, np.arange(geometry.views)), 1, geometry.views, like)
        views = views._replace(indices=torch.from_numpy(helix.order.copy()).to(like.device)[views.indices])
        if window not in self._responses:
            self._responses[window] = torch.from_numpy(
                ramp_response(len(self._bins), window, oversampling=OVERSAMPLING)
            )
        bins = _Cubic.at(self._bins[None], 2, geometry.bins, like)
        return views, self._weights.to(like), bins, self._responses[window].to(like)

    def _filter(self, data: Tensor, chosen: slice, window: str) -> Tensor:
        views, weights, bins, response = self._steps(chosen, window, data)
        return filter_views(bins(views(data) * weights), response)

    def _filter_adjoint(self, filtered: Tensor, data: Tensor, window: str) -> None:
        rows, wedges, width = self._filtered_shape
        step = max(1, WEDGE_RAYS // (rows * width))
        data.zero_()
        for chosen in (slice(first, first + step) for first in range(0, wedges, step)):
            views, weights, bins, response = self._steps(chosen, window, data)
            part = filter_views(kernels_for("cone", data).read_columns(filtered, rows, chosen), response)
            views.add_adjoint(bins.add_adjoint(part, part.new_zeros(*part.shape[:2], data.shape[2])) * weights, data)

    def _backproject(self, volume: Tensor, filtered: Tensor, adjoint: bool) -> None:
        kernels_for("cone", volume).weighted(volume, filtered, self._tables, adjoint)
