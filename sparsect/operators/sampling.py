"""How finely the projectors sample a detector, and the way between whole elements and their parts."""

import math

import torch
from torch import Tensor

from ..geometry import MAX_SIDE

WIDE_BIN_SLACK = 0.15  # pixels by which a bin may be wider than its rays cover, before it gets another


def rays_per_bin(width_in_pixels: float, bins: int = 1) -> int:
    """Rays further apart than pixels would skip some, so a wide bin or a high row is the mean of several."""
    return max(1, min(math.ceil(width_in_pixels - WIDE_BIN_SLACK), MAX_SIDE // bins))


def add_up(values: Tensor, axis: int, parts: int) -> Tensor:
    """Sum each run of `parts` along an axis."""
    first, *others = values.unflatten(axis, (-1, parts)).unbind(axis + 1)
    return sum(others, first)


def repeat(values: Tensor, axis: int, parts: int) -> Tensor:
    """The adjoint of `add_up`."""
    return values if parts == 1 else torch.stack([values] * parts, axis + 1).flatten(axis, axis + 1)
