"""FBP of a cone beam: the steps that every path shares, and FDK for a circle."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..geometry import ConeBeam
from ..geometry.coverage import covered_slices, field_radius_mm
from .back_ends import kernels_for
from .kernels.cone.layout import zero_columns
from .kernels.cone.tables import frame_of, subdivided, tables_of
from .sampling import add_up, repeat
from .view_filter import ViewFilter

THICKEST_SLICE = 1.5  # rows at the axis. A thicker one is the mean of several, or it would waste rows.
WIDEST_FIELD = 0.75  # of the source's radius, as far as rows beyond the detector go


class ConeFbp(ABC):
    """Filters the views, backprojects them into slices about a row thick, and keeps the covered voxels."""

    _filtered_shape: tuple[int, int, int]

    def __init__(self, geometry: ConeBeam) -> None:
        self.geometry = geometry
        self._parts = max(1, math.ceil(geometry.slice_mm / geometry.axis_row_mm - THICKEST_SLICE) + 1)
        self._frame = subdivided(frame_of(geometry), slices=self._parts)
        self._thin_shape = self._frame.slices, *geometry.shape[1:]
        self._covered = np.stack(covered_slices(geometry), -1)
        self._partly_covered = np.diff(self._covered).squeeze(-1) % geometry.slices > 0
        self._cosines = torch.from_numpy((geometry.cone_cosines() / self._parts).astype(np.float32)[:, None])

    def reconstruct(self, data: Tensor, volume: Tensor, window: str) -> None:
        kernels, thin = kernels_for("cone", data), zero_columns(self._thin_shape, data)
        filtered = kernels.to_columns(lambda views: self._filter(data, views, window), self._filtered_shape, data)
        self._backproject(thin, filtered, adjoint=False)
        del filtered

        def slices(rows: slice) -> Tensor:
            return self._keep_covered(
                add_up(kernels.read_columns(thin, self._frame.slices, rows), 0, self._parts), rows
            )

        kernels.assemble(slices, volume)

    def adjoint(self, volume: Tensor, data: Tensor, window: str) -> None:
        def slices(rows: slice) -> Tensor:
            return repeat(self._keep_covered(volume[:, rows], rows), 0, self._parts)

        filtered = zero_columns(self._filtered_shape, volume)
        self._backproject(kernels_for("cone", volume).to_columns(slices, self._thin_shape, volume), filtered, True)
        self._filter_adjoint(filtered, data, window)

    def _keep_covered(self, values: Tensor, rows: slice) -> Tensor:
        """Of the volume's `[:, rows]`. The kernels themselves leave out columns that have no covered voxel."""
        if not self._partly_covered[rows].any():
            return values
        first, end = (torch.from_numpy(self._covered[rows, :, side].copy()).to(values.device) for side in (0, 1))
        slices = torch.arange(len(values), dtype=torch.int32, device=values.device)[:, None, None]
        return values.where((first <= slices) & (slices < end), 0)

    @abstractmethod
    def _filter(self, data: Tensor, chosen: slice, window: str) -> Tensor:
        """The part `[:, chosen]` of the filtered views."""

    @abstractmethod
    def _filter_adjoint(self, filtered: Tensor, data: Tensor, window: str) -> None:
        """From the columns of all filtered views, into `data`."""

    @abstractmethod
    def _backproject(self, volume: Tensor, filtered: Tensor, adjoint: bool) -> None:
        """Between columns, in place."""


class Feldkamp(ConeFbp):
    """FDK: the fan beam's FBP on each detector row, with the rays weighted by their rise.

    Near its top and bottom the volume leaves the detector in some views. The outermost row stands in there,
    which is right for an object that goes on unchanged.
    """

    def __init__(self, geometry: ConeBeam) -> None:
        if np.ptp(geometry.source_heights_mm) >= geometry.axis_height_mm:
            raise InputError(
                "FBP needs a circle, or a helix of at least 180° plus the fan angle; source_z_mm describes neither."
            )
        super().__init__(geometry)
        self._view_filter = ViewFilter(geometry.fan)
        self._below, self._above = self._missing_rows()
        widened, rows = self._view_filter.widened, self._below + geometry.detector_rows + self._above
        centres = {"centre_row": geometry.centre_row + self._below, "centre_bin": widened.centre_bin}
        frame = self._frame._replace(detector_rows=rows, bins=widened.bins, **centres)
        self._tables = tables_of(geometry, frame, geometry.slice_mm / self._parts, self._covered)
        self._filtered_shape = rows, geometry.views, widened.bins

    def _missing_rows(self) -> tuple[int, int]:
        """How far below and above the detector the covered voxels land."""
        geometry, (first, end) = self.geometry, self._covered.reshape(-1, 2).max(0)
        if not end:
            return 0, 0
        radius_mm = min(field_radius_mm(geometry), geometry.corner_mm, WIDEST_FIELD * geometry.source_origin_mm)
        low_mm, high_mm = (np.array([first, end]) - geometry.slices / 2) * geometry.slice_mm
        low, high = geometry.rows_meeting(low_mm, high_mm, radius_mm)
        return max(-low, 0), max(high - geometry.detector_rows, 0)

    def _filter(self, data: Tensor, chosen: slice, window: str) -> Tensor:
        rows = self._view_filter(data[:, chosen] * self._cosines.to(data), window, chosen)
        if self._below or self._above:
            return torch.cat([rows[:1].expand(self._below, -1, -1), rows, rows[-1:].expand(self._above, -1, -1)])
        return rows

    def _filter_adjoint(self, filtered: Tensor, data: Tensor, window: str) -> None:
        kernels, cosines = kernels_for("cone", data), self._cosines.to(data)

        def unfiltered(views: slice) -> Tensor:
            extended = kernels.read_columns(filtered, self._filtered_shape[0], views)
            below, rows, above = extended.split([self._below, len(data), self._above])
            rows = rows.clone()
            rows[0] += below.sum(0)
            rows[-1] += above.sum(0)
            return self._view_filter.adjoint(rows, window, views) * cosines

        kernels.assemble(unfiltered, data)

    def _backproject(self, volume: Tensor, filtered: Tensor, adjoint: bool) -> None:
        kernels_for("cone", volume).feldkamp(volume, filtered, self._tables, adjoint)
