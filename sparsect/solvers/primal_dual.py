"""Weighted least squares with total variation, by Chambolle and Pock's primal-dual steps."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ..operators import Projector
from .finite_differences import TvDenoiser
from .preconditioners import data_preconditioner
from .sums import TINY, inner

RELAXATION = 1.4
FIRST_DUAL_STEP = 0.8
DENOISING_STEPS = 6


def primal_dual(
    projector: Projector, data: Tensor, variance: Tensor, start: Tensor, support: Tensor, chords: Tensor, step: float
) -> Iterator[Tensor]:
    """Iterates towards the minimum of ½ ‖A x − `data`‖² / `variance` + TV(x), over x ≥ 0 inside `support`.

    `chords` is the projection of `support`. It is quickest with a primal `step` as large as the error of `start`.
    """
    precondition = data_preconditioner(projector, step * support[None], variance, chords)
    denoise = TvDenoiser(start, projector.geometry.spacing_mm, start.new_tensor(step), support, DENOISING_STEPS)
    pixels_per_ray = math.prod(start.shape) / math.prod(data.shape)
    image, dual, pull = start, torch.zeros_like(data), torch.zeros_like(start)
    dual_step = start.new_tensor(FIRST_DUAL_STEP)
    while True:
        denoised = denoise(torch.add(image, pull, alpha=-step))
        yield denoised
        gradient = projector(torch.lerp(image, denoised, 2.0)).sub_(data).addcmul_(variance, dual, value=-1)
        direction = precondition(gradient)
        pulled = projector.adjoint(direction).mul_(support)
        # The curvature along this step bounds the step's length. A mode that starts to grow shows in it at once,
        # which spares the power iteration that would otherwise have to find the worst one.
        curvature = step * pixels_per_ray * inner(pulled, pulled)
        curvature += inner(direction, direction * variance) / (2 * (2 - RELAXATION))
        dual_step = dual_step.minimum((inner(direction, gradient) + TINY) / (curvature + TINY))
        dual.addcmul_(direction, dual_step, value=RELAXATION)
        pull.addcmul_(pulled, dual_step, value=RELAXATION)
        image = torch.lerp(image, denoised, RELAXATION)
