"""The pixels of a CT image that were filled in, and not measured."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from .volume import AIR_HU, PADDING_HU

FLOOR_HU = -1024.0


def _largest_around(images: Tensor) -> Tensor:
    return max_pool2d(images, 3, 1, 1)


class Padding(NamedTuple):
    """Files pad with any value, and few say which. But what was measured has noise, and is never constant."""

    unmeasured: Tensor  # padding, and what was cut off at a constant, as air and metal often are
    as_air: Tensor  # the image, with air in place of its padding

    @classmethod
    def of(cls, hu: Tensor) -> Self:
        """Of one slice."""
        highest, negated_lowest = _largest_around(torch.stack([hu, -hu]))
        constant = _largest_around((highest == -negated_lowest).float()[None])[0] > 0
        corners = hu[[0, 0, -1, -1], [0, -1, 0, -1]]
        padding = (hu <= PADDING_HU) | (constant & torch.isin(hu, corners[corners > AIR_HU]))
        return cls(constant | padding, hu.masked_fill(padding, FLOOR_HU))
