"""Forward projection, backprojection and FBP of cone beams, on plain (problems, z, height, width) tensors."""

from functools import cached_property

from torch import Tensor

from ..geometry import ConeBeam
from .back_ends import empty
from .cone_fbp import Feldkamp
from .cone_joseph import Joseph
from .helical_fbp import WeightedFbp


class ConeOperators:
    """One geometry's operators and their adjoints, with the tables that they have needed so far."""

    def __init__(self, geometry: ConeBeam) -> None:
        self.geometry = geometry
        # There are no ray tables. The largest ones have an entry per detector element, or per ray of one row.
        self.rays = (geometry.detector_rows + geometry.views) * geometry.bins

    @cached_property
    def _joseph(self) -> Joseph:
        return Joseph(self.geometry)

    @cached_property
    def _fbp(self) -> Feldkamp | WeightedFbp:
        return WeightedFbp(self.geometry.helix) if self.geometry.helix else Feldkamp(self.geometry)

    def project(self, volumes: Tensor) -> Tensor:
        result = empty((len(volumes), *self.geometry.data_shape), volumes)
        for volume, data in zip(volumes, result, strict=True):
            self._joseph.project(volume, data)
        return result

    def backproject(self, scans: Tensor) -> Tensor:
        result = empty((len(scans), *self.geometry.shape), scans)
        for data, volume in zip(scans, result, strict=True):
            self._joseph.backproject(data, volume)
        return result

    def fbp(self, scans: Tensor, window: str) -> Tensor:
        result = empty((len(scans), *self.geometry.shape), scans)
        for data, volume in zip(scans, result, strict=True):
            self._fbp.reconstruct(data, volume, window)
        return result

    def fbp_adjoint(self, volumes: Tensor, window: str) -> Tensor:
        result = empty((len(volumes), *self.geometry.data_shape), volumes)
        for volume, data in zip(volumes, result, strict=True):
            self._fbp.adjoint(volume, data, window)
        return result
