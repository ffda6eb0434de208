"""Random shapes, fields and cells on a stack of slices, from which objects are built."""

import math
from itertools import product

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import interpolate

ELLIPSE, BOX = 2.0, 30.0  # the powers of a superellipse
KNOTS_PER_GRAIN = 1.2


class Canvas:
    """`slices` squares of `side` points that span -1 to 1, `step` apart. Each call draws anew from `random`."""

    def __init__(self, random: np.random.Generator, slices: int, side: int, step: float) -> None:
        self.random, self.size = random, (slices, side, side)
        self.point = 2 / side
        self.z = (torch.arange(slices) - (slices - 1) / 2)[:, None, None] * step
        self.x = (torch.arange(side) + 0.5) * self.point - 1
        self.y = self.x[:, None]

    def between(self, low: float, high: float) -> float:
        """Uniform in its logarithm."""
        return math.exp(self.random.uniform(math.log(low), math.log(high)))

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def place(self, reach: float) -> tuple[float, float]:
        """Uniform in a disc about the axis."""
        radius, angle = reach * math.sqrt(self.random.random()), self.random.uniform(0, math.tau)
        return radius * math.cos(angle), radius * math.sin(angle)

    def _turned(self, x: Tensor, y: Tensor, angle: float | None = None) -> tuple[Tensor, Tensor]:
        angle = self.random.uniform(0, math.tau) if angle is None else angle
        return x * math.cos(angle) + y * math.sin(angle), y * math.cos(angle) - x * math.sin(angle)

    def shape(
        self,
        centre: tuple[float, float],
        radius: float,
        squash: float = 1.0,
        power: float = ELLIPSE,
        angle: float | None = None,
    ) -> Tensor:
        """Below one inside a superellipse, which leans and tapers from slice to slice."""
        lean, taper = self.random.normal(0, 0.2, 2), self.random.uniform(0, 1)
        along, across = self._turned(
            self.x - centre[0] - lean[0] * self.z, self.y - centre[1] - lean[1] * self.z, angle
        )
        terms = along.abs_() / radius, across.abs_() / (radius * squash)
        flat = torch.maximum(*terms) if power == BOX else (terms[0] ** power + terms[1] ** power) ** (1 / power)
        return flat + (taper * self.z / radius).square()

    def field(self, grain: float, stretch: float = 1.0) -> Tensor:
        """Unit normal noise, blurred over `grain`, and `stretch` times as far along the rows."""
        knots = [min(self.size[-1], math.ceil(2 * KNOTS_PER_GRAIN / length) + 2) for length in (grain, grain * stretch)]
        noise = gaussian_filter(
            self.random.normal(size=(2, *knots)), (0, KNOTS_PER_GRAIN, KNOTS_PER_GRAIN), mode="wrap"
        )
        pair = interpolate(torch.tensor(noise / noise.std()).float()[None], self.size[1:], mode="bicubic")[0]
        phase = self.z * (0.7 / grain)
        return pair[0] * phase.cos() + pair[1] * phase.sin()

    def cells(self, size: float) -> tuple[Tensor, Tensor, Tensor]:
        """Each point's distances to its Voronoi cell's seed and wall, in `size`s, and that cell's number, 0 to 1."""
        count = math.ceil(4 / size) + 6
        seeds = torch.tensor(self.random.random((3, count * count)), dtype=torch.float32)
        seeds[:2] = 0.5 + (seeds[:2] - 0.5) * self.random.uniform(0.3, 1)
        turned = self._turned(self.x + self.random.normal(0, 0.3) * self.z, self.y)
        x, y = (values / size + count / 2 for values in turned)
        column, row = x.long().clamp_(1, count - 2), y.long().clamp_(1, count - 2)
        nearest, second, number = torch.full_like(x, 9), torch.full_like(x, 9), torch.zeros_like(x)
        for down, right in product((-1, 0, 1), repeat=2):
            own = seeds[:, (row + down) * count + column + right]
            distance = torch.hypot(column + right + own[0] - x, row + down + own[1] - y)
            number = own[2].where(distance < nearest, number)
            nearest, second = distance.minimum(nearest), distance.maximum(nearest).minimum(second)
        return nearest, (second - nearest) / 2, number
