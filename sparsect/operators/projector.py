"""One geometry's operators as an object, which is all that a solver knows of a scan."""

from typing import Self

import numpy as np
from torch import Tensor

from ..geometry import Geometry
from .radon import backproject, fbp, project


class Projector:
    """Forward projection, its exact adjoint and FBP, all differentiable."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry

    def __call__(self, image: Tensor) -> Tensor:
        return project(image, self.geometry)

    def adjoint(self, data: Tensor) -> Tensor:
        return backproject(data, self.geometry)

    def fbp(self, data: Tensor, filter: str = "ramp") -> Tensor:
        return fbp(data, self.geometry, filter)

    def take(self, views: slice | np.ndarray) -> Self:
        """The projector of these views alone."""
        return type(self)(self.geometry.with_angles(self.geometry.angles_deg[views]))
