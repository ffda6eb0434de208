"""SART over ordered subsets of the views, with momentum."""

import math
from collections.abc import Iterator
from itertools import count

import torch
from torch import Tensor

from ..operators import Projector
from .preconditioners import Operator

MOST_MOMENTUM = 0.9
FADING = 0.996  # per sweep; with momentum that lasts, an inexact denoiser keeps the image circling for ever
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def sart(
    projector: Projector,
    data: Tensor,
    start: Tensor,
    support: Tensor,
    subsets: int,
    denoise: Operator,
    measured: Tensor | None = None,
) -> Iterator[Tensor]:
    """The image after each sweep over all `subsets`, and then through `denoise`. Rays not `measured` are skipped."""
    subsets, parts = min(subsets, projector.geometry.views), []
    # In golden-ratio order each subset is far in angle from the one before.
    for first in sorted(range(subsets), key=lambda number: number * GOLDEN_RATIO % 1):
        part = projector.take(slice(first, None, subsets))
        chords = part(support)
        hits = part.adjoint(torch.ones_like(chords))
        weights = (1 if measured is None else measured[..., first::subsets, :]) / chords.clamp(min=1)
        parts.append((part, data[..., first::subsets, :], weights, support / hits.clamp(min=0.1)))
    image, fitted = start, start.clone()
    for sweep in count():
        yield image
        for part, views, per_ray, per_pixel in parts:
            fitted.addcmul_(part.adjoint((views - part(fitted)) * per_ray), per_pixel)
        earlier, image = image, denoise(fitted)
        fitted = torch.lerp(earlier, image, 1 + min(sweep / (sweep + 3), MOST_MOMENTUM * FADING**sweep))
