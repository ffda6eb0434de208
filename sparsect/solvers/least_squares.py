"""The likeliest change d to an image: it minimises ‖A d − r‖² / Σ + ‖d‖² / W.

r is the residual, Σ each ray's `variance` and W the `prior` variance of each pixel's error. Gradients reach r alone,
and take the step lengths as fixed.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..operators import Projector
from .krylov import conjugate_gradients, conjugate_residuals
from .preconditioners import data_preconditioner, image_preconditioner
from .sums import TINY


def in_data_domain(
    projector: Projector, residual: Tensor, variance: Tensor, prior: Tensor, chords: Tensor
) -> Iterator[Tensor]:
    """The iterates of d = W Aᵀ (A W Aᵀ + Σ)⁻¹ r, which suits scans with fewer rays than pixels."""

    def operator(rays: Tensor) -> tuple[Tensor, Tensor]:
        change = projector.adjoint(rays).mul_(prior)
        return torch.addcmul(projector(change), variance, rays), change

    precondition = data_preconditioner(projector, prior, variance, chords)
    return conjugate_residuals(operator, residual, precondition, torch.zeros_like(prior))


def in_image_domain(projector: Projector, residual: Tensor, variance: Tensor, prior: Tensor) -> Iterator[Tensor]:
    """The iterates of d = (Aᵀ Σ⁻¹ A + W⁻¹)⁻¹ Aᵀ Σ⁻¹ r, which suits scans with more rays than pixels."""
    stiffness = (prior > 0) / (prior + TINY)

    def operator(change: Tensor) -> Tensor:
        return torch.addcmul(projector.adjoint(projector(change) / variance), stiffness, change)

    precondition = image_preconditioner(projector, prior, variance)
    return conjugate_gradients(operator, projector.adjoint(residual / variance), precondition)
