"""What passes from one stage of the cascade to the next."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d

from sparsect.methods.measurements import split_pixels
from sparsect.solvers.sums import TINY, problem_mean

LARGEST_SPREAD = 0.3  # that counts in the typical error, or metal would set the size of every step and they diverge
LOUDEST = 3  # times the usual spread
MATTER = 0.3
STEEPNESS, LIMITER_ROUNDS = 3, 3


def binned(images: Tensor, shape: torch.Size) -> Tensor:
    """The means over the pixels of a grid of this `shape`, which is their own or half as fine."""
    return images if images.shape[-2:] == shape[-2:] else avg_pool2d(images[None], 2)[0]


def _subdivided(images: Tensor) -> Tensor:
    """Twice as fine, with the same means and with edges as steep as the pixels around allow.

    The network would take a smoothly interpolated edge for a soft one, and keep it so.
    """
    means, fine = split_pixels(images), interpolate(images[None], scale_factor=2, mode="bicubic")[0] * STEEPNESS
    lowest, highest = (split_pixels(sign * max_pool2d(sign * images, 3, 1, 1)) for sign in (-1, 1))

    def centred(values: Tensor) -> Tensor:
        return values - split_pixels(binned(values, images.shape)) + means

    for _ in range(LIMITER_ROUNDS):
        fine = centred(fine).clamp(lowest, highest)
    return centred(fine)


class Step(NamedTuple):
    """Some slices' pass through the network, whose output is a change to `corrected` in units of `typical`."""

    input: Tensor
    condition: Tensor
    corrected: Tensor
    typical: Tensor
    image: Tensor
    spread: Tensor

    @classmethod
    def joined(cls, steps: Iterable["Step"]) -> "Step":
        return cls(*(torch.cat(parts) if parts[1:] else parts[0] for parts in zip(*steps, strict=True)))

    def binned(self, shape: torch.Size) -> "Step":
        """On the scan's own grid, where it is judged."""
        images = {name: binned(getattr(self, name), shape) for name in ("corrected", "image", "spread")}
        return self._replace(**images)


class Correction(NamedTuple):
    """A change towards the measurements, and for each slice the `blur` and `excess` of the residual behind it."""

    change: Tensor
    blur: Tensor
    excess: Tensor


class Estimate(NamedTuple):
    """Slices `first` onwards of a slab."""

    image: Tensor
    spread: Tensor  # the Laplace scale of the error in each of the scan's own pixels
    first: int

    @property
    def slices(self) -> slice:
        return slice(self.first, self.first + len(self.image))

    def typical(self, unseen: Tensor | None) -> Tensor:
        """Each slice's spread in the field of view as one number, which does not depend on how much air there is."""
        # On a CPU, the square of a whole slab needs fresh memory, which takes longer than the arithmetic.
        parts = self.spread.split(1) if self.spread.is_cpu else [self.spread]
        spreads = (part.clamp(max=LARGEST_SPREAD) for part in parts)
        spreads = (one if unseen is None else one.masked_fill_(unseen, 0) for one in spreads)
        return torch.cat([problem_mean(one.square()) / (problem_mean(one) + TINY) for one in spreads])

    def usual_spread(self) -> Tensor:
        """Each slice's geometric mean in the object, which its edges hardly change."""
        weights = (self.image > MATTER) + 1e-9  # a slice may be empty
        return (problem_mean(self.spread.log() * weights) / problem_mean(weights)).exp()

    def quiet(self) -> "Estimate":
        """With no spread far above the usual one in the object, so that steps are fine enough for its uniform parts."""
        return self._replace(spread=self.spread.minimum(LOUDEST * self.usual_spread()))

    def on_grid(self, covered: Tensor) -> "Estimate":
        """Interpolated, if `covered` is finer."""
        if self.image.shape[1:] == covered.shape:
            return self
        image = _subdivided(self.image) * covered
        return Estimate(image, interpolate(self.spread[None], covered.shape, mode="bilinear")[0], self.first)

    def part(self, wanted: range) -> "Estimate":
        chosen = slice(wanted.start - self.first, wanted.stop - self.first)
        return Estimate(self.image[chosen], self.spread[chosen], wanted.start)

    @classmethod
    def of(cls, steps: Iterable[Step], first: int = 0) -> "Estimate":
        images, spreads = zip(*((step.image, step.spread) for step in steps), strict=True)
        return cls(torch.cat(images), torch.cat(spreads).detach(), first)
