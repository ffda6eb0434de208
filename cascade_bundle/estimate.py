"""What passes from one stage of the cascade to the next."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from sparsect.solvers.sums import TINY, problem_mean

LARGEST_SPREAD = 0.3  # that counts in the typical error, or metal would set the size of every step and they diverge


class Step(NamedTuple):
    """One slice's pass through the network, whose output is a change to `corrected` in units of `typical`."""

    input: Tensor
    condition: Tensor
    corrected: Tensor
    typical: Tensor
    image: Tensor
    spread: Tensor


class Correction(NamedTuple):
    """A change towards the measurements, and for each slice the `blur` and `excess` of the residual behind it."""

    change: Tensor
    blur: Tensor
    excess: Tensor


class Estimate(NamedTuple):
    """Slices `first` onwards of a slab."""

    image: Tensor
    spread: Tensor  # the Laplace scale of each pixel's error
    first: int

    @property
    def slices(self) -> slice:
        return slice(self.first, self.first + len(self.image))

    def typical(self, unseen: Tensor | None) -> Tensor:
        """Each slice's spread in the field of view as one number, which does not depend on how much air there is."""
        # Slice by slice: the square of a whole slab needs fresh memory, which takes longer than the arithmetic.
        spreads = (one.clamp(max=LARGEST_SPREAD) for one in self.spread.split(1))
        spreads = (one if unseen is None else one.masked_fill_(unseen, 0) for one in spreads)
        return torch.cat([problem_mean(one.square()) / (problem_mean(one) + TINY) for one in spreads])

    def part(self, wanted: range) -> "Estimate":
        chosen = slice(wanted.start - self.first, wanted.stop - self.first)
        return Estimate(self.image[chosen], self.spread[chosen], wanted.start)

    @classmethod
    def of(cls, steps: Iterable[Step], first: int = 0) -> "Estimate":
        images, spreads = zip(*((step.image, step.spread) for step in steps), strict=True)
        return cls(torch.stack(images), torch.stack(spreads).detach(), first)
