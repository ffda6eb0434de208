"""Forward projection, backprojection and FBP: as functions, and as the object that a solver works with."""

from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import InputError, unknown_name
from ..geometry import Geometry
from .filters import WINDOWS
from .radon import radon
from .registry import operators_for


def project(image: Tensor, geometry: Geometry) -> Tensor:
    """Line integrals (..., [detector rows,] views, bins) of an attenuation image (..., [slices,] rows, columns)."""
    return _apply(image, geometry, "", to_image=False)


def backproject(sinogram: Tensor, geometry: Geometry) -> Tensor:
    """The exact adjoint of `project`."""
    return _apply(sinogram, geometry, "", to_image=True)


def fbp(sinogram: Tensor, geometry: Geometry, filter: str = "ramp") -> Tensor:
    """Filtered backprojection, in attenuation per mm. Pixels that the scan does not cover are zero.

    For a cone beam it is FDK on a circle, and a weighted FBP on a helix.
    """
    if filter not in WINDOWS:
        raise unknown_name("filter", filter, WINDOWS)
    return _apply(sinogram, geometry, filter, to_image=True)


def _apply(values: Tensor, geometry: Geometry, window: str, to_image: bool) -> Tensor:
    values = torch.as_tensor(values)
    expected = geometry.data_shape if to_image else geometry.shape
    if tuple(values.shape[-len(expected) :]) != expected or values.is_complex():
        names = ("detector rows", "views", "bins") if to_image else ("slices", "rows", "columns")
        axes = ", ".join(names[-len(expected) :])
        raise InputError(f"The geometry needs real (..., {axes}) = {expected}, not {tuple(values.shape)}.")
    # Sums of hundreds of terms need float32 at least, under autocast too.
    values = values if values.dtype == torch.float64 else values.float()
    return radon(values, geometry.key, window, to_image)


class Projector:
    """One geometry's forward projection, its exact adjoint and FBP, all differentiable.

    Its ray tables are built on first use and stay for as long as it does, however many other geometries are in use.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        # Holding them is all it takes: the operator finds them by the key. A compiled graph cannot hold objects.
        self._operators = None if torch.compiler.is_compiling() else operators_for(geometry.key)

    def __reduce__(self) -> tuple[type[Self], tuple[Geometry]]:
        """Copies and pickles carry no tables."""
        return type(self), (self.geometry,)

    def __call__(self, image: Tensor) -> Tensor:
        return project(image, self.geometry)

    def adjoint(self, data: Tensor) -> Tensor:
        return backproject(data, self.geometry)

    def fbp(self, data: Tensor, filter: str = "ramp") -> Tensor:
        return fbp(data, self.geometry, filter)

    def take(self, views: slice | ArrayLike) -> Self:
        """The projector of these views alone."""
        return type(self)(self.geometry.take(views))
