"""The cascade as a method. Images are in units of water throughout."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sparsect import Images, InputError, Network, Scan, Slab, Tv
from sparsect.geometry.angles import distinct_angles
from sparsect.methods.measurements import Measurements
from sparsect.solvers.stopping import StoppingRule
from sparsect.solvers.sums import TINY, problem_mean

from .neighbours import trusted_neighbours
from .unet import UNet

CHANNELS, CONDITIONS = 8, 7
PRIOR_VARIANCE = 0.05  # of a pixel before anything is known
START_STEPS = 3  # at least
TOLERANCE = 0.1  # of the expected error; a solver's step that is smaller ends it
MOST_STEPS = 100
FEWEST_STAGES = 6
SPARSEST = 21  # pixels of width per direction, from which a scan gets all stages
FEWEST_VIEWS = 10
SPREAD_FLOOR = 0.05  # of the slice's typical error, so that a correction can reach every pixel
LARGEST_SPREAD = 0.3  # that counts in the typical error, or metal would set the size of every step and they diverge
MIRRORS = [[], [-2, -1], [-1], [-2]]
LAST_CORRECTION = 0.1  # of the usual weight, since no network follows to take the noise out again
OVERSHOOT = 1.5  # later stages take small, cautious steps, and get further with longer ones


class Estimate(NamedTuple):
    """Slices `first` onwards of a slab."""

    image: Tensor
    spread: Tensor  # the Laplace scale of each pixel's error
    first: int

    @property
    def typical(self) -> Tensor:
        """Each slice's spread as one number, which does not depend on how much air there is."""
        # Slice by slice: the square of a whole slab needs fresh memory, which takes longer than the arithmetic.
        spreads = (one.clamp(max=LARGEST_SPREAD) for one in self.spread.split(1))
        return torch.cat([problem_mean(one.square()) / (problem_mean(one) + TINY) for one in spreads])

    def part(self, wanted: range) -> "Estimate":
        chosen = slice(wanted.start - self.first, wanted.stop - self.first)
        return Estimate(self.image[chosen], self.spread[chosen], wanted.start)

    @classmethod
    def of(cls, steps: Iterable["Step"], first: int = 0) -> "Estimate":
        images, spreads = zip(*((step.image, step.spread) for step in steps), strict=True)
        return cls(torch.stack(images), torch.stack(spreads).detach(), first)


class Step(NamedTuple):
    """One slice's pass through the network, whose output is a change to `corrected` in units of `typical`."""

    input: Tensor
    condition: Tensor
    corrected: Tensor
    typical: Tensor
    image: Tensor
    spread: Tensor


def posed(images: Tensor, pose: int) -> Tensor:
    """One of the eight ways to mirror and transpose a square. Pose 8 is pose 0 again."""
    return (images.mT if pose // 4 % 2 else images).flip(MIRRORS[pose % 4])


def _unposed(images: Tensor, pose: int) -> Tensor:
    mirrored = images.flip(MIRRORS[pose % 4])
    return mirrored.mT if pose // 4 % 2 else mirrored


def _stacked(items: Sequence[Tensor]) -> Tensor:
    """A batch of one needs no copy."""
    return torch.stack(list(items)) if len(items) > 1 else items[0][None]


def _detail(image: Tensor) -> Tensor:
    padded = pad(image[None], (1, 1, 1, 1), "replicate")[0]
    return image - (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]) / 4


def _stopping_rule(fewest: int) -> StoppingRule:
    return StoppingRule(TOLERANCE, fewest, max(fewest, MOST_STEPS))


class Cascade(Network):
    """All stages share one U-Net, which is told how sparse and noisy the scan is and how large its own error was.

    Each correction takes at least `correction_steps`, and goes on until it has converged; 0 leaves them out.
    `weight_power` of 0 makes them unweighted, and `use_neighbours` off treats each slice alone. `sigma_per_spread`
    is set so that ±1.96 σ covers about 95% of body pixels in validation patients.
    """

    name = "cascade"
    estimates_error = fits_measurements = takes_cone_beams = True
    fallback = Tv()

    def __init__(
        self,
        widths: Sequence[int] = (32, 64, 96, 128),
        stages: int = 12,
        correction_steps: int = 3,
        weight_power: float = 1.5,
        use_neighbours: bool = True,
        extra_blocks: Sequence[int] = (),
        sigma_per_spread: float = 1.1,
    ) -> None:
        super().__init__()
        self.unet = UNet(CHANNELS, CONDITIONS, widths, extra_blocks)
        self.stages, self.correction_steps = stages, correction_steps
        self.weight_power, self.use_neighbours, self.sigma_per_spread = weight_power, use_neighbours, sigma_per_spread

    @property
    def context(self) -> int:  # type: ignore[override]
        return self.stages * self.use_neighbours

    def forward(self, images: Tensor, condition: Tensor | None = None) -> Tensor:
        """One stage's network: the change to the image and the log of the new spread, in typical errors."""
        return self.unet(images, images.new_zeros(len(images), CONDITIONS) if condition is None else condition)

    def check(self, scan: Scan) -> None:
        if min(scan.geometry.shape[-2:]) < 2:
            raise InputError("The cascade needs an image of at least 2 × 2 pixels.")
        if (views := len(distinct_angles(scan.geometry.angles_deg).angles_deg)) < FEWEST_VIEWS:
            raise InputError(
                f"The cascade needs at least {FEWEST_VIEWS} views from different angles, and would invent the image "
                f"from {views}. The method tv takes any number."
            )

    def _correction(self, data: Measurements, estimate: Estimate, typical: Tensor, strength: float = 1.0) -> Tensor:
        """The change towards the measurements, placed where the network is unsure."""
        if not self.correction_steps:
            return torch.zeros_like(estimate.image)
        own, changes = data.part(slice(estimate.first, estimate.first + len(estimate.image))), []
        for part in own.batches():
            prior = (estimate.spread[part] / typical[part]).add_(SPREAD_FLOOR).pow_(self.weight_power)
            prior.mul_(2 * strength * typical[part] ** 2)
            changes.append(
                own.part(part).correction(estimate.image[part], prior, _stopping_rule(self.correction_steps))
            )
        return torch.cat(changes)

    def start(self, data: Measurements, wanted: range) -> Estimate:
        """The minimum-norm image, with a first guess at its error."""
        own, rule = data.part(slice(wanted.start, wanted.stop)), _stopping_rule(START_STEPS)
        image = torch.cat([own.part(part).minimum_norm(PRIOR_VARIANCE, rule) for part in own.batches()])
        return Estimate(image, torch.full_like(image, data.streak_error), wanted.start)

    def steps(self, data: Measurements, estimate: Estimate, wanted: range, stage: int) -> Iterator[Step]:
        """One stage for the `wanted` slices: correct the estimate, then let the network improve it."""
        typical = estimate.typical
        change = self._correction(data, estimate, typical) if stage else torch.zeros_like(estimate.image)
        corrected = estimate.image + change
        data = data.part(slice(estimate.first, estimate.first + len(corrected)))
        noise, neighbours = data.slice_noise / data.width, trusted_neighbours(*data.slice_views(corrected))

        def network_input(index: int) -> tuple[Tensor, Tensor]:
            below, above = neighbours[index] if self.use_neighbours else (index, index)
            image, unit = corrected[index], typical[index]
            # Differences are taken in float32 and scaled up, since bfloat16 resolves only about 8 HU.
            sides = (corrected[[below, above]] - image) / (2 * unit)
            detail = _detail(image) / unit
            signs = [(image - 1).clamp(-2, 4)[None], detail[None], sides, change[[below, index, above]] * (2 / unit)]
            squeezed = torch.cat(signs[1:])
            squeezed = squeezed * squeezed.abs().div_(4).add_(1).rsqrt_()
            inputs = torch.cat([signs[0], squeezed, (estimate.spread[index] / unit + 0.02).log()[None] / 2])
            levels = [
                unit / 0.03,
                (noise[index].sqrt() / unit + 0.01) * 3,
                (problem_mean(change[index, None].detach().square()).sqrt() / unit + 0.02) * 5,
                unit.new_tensor(10 / data.sparsity).clamp(max=20),
            ]
            flags = unit.new_tensor([stage == 0, 2 - 6 / (stage + 2), below == index])
            return inputs, torch.cat([torch.cat([level.flatten() for level in levels]).log().clamp(-4, 4), flags])

        indices, size = range(wanted.start - estimate.first, wanted.stop - estimate.first), self.batch_size(corrected)
        for batch in (indices[first : first + size] for first in range(0, len(indices), size)):
            inputs, conditions = zip(*map(network_input, batch), strict=True)
            with self.precision(corrected.device):
                # A new pose at each stage keeps the network's own errors from piling up.
                outputs = _unposed(self(posed(_stacked(inputs), stage), _stacked(conditions)), stage)
            for index, given, condition, output in zip(batch, inputs, conditions, outputs, strict=True):
                image, unit = corrected[index], typical[index]
                improved = torch.addcmul(image, unit * (OVERSHOOT if stage > 1 else 1), output[0])
                spread = output[1].clamp(-6, 5).exp().mul(unit).mul_(data.covered).add_(1e-6)
                yield Step(given, condition, image, unit, improved.clamp_(min=0).mul_(data.covered), spread)

    def stage_count(self, data: Measurements) -> int:
        """Denser scans settle sooner, and their corrections cost more."""
        return min(self.stages, max(FEWEST_STAGES, round(self.stages * (data.sparsity / SPARSEST) ** 0.4)))

    def estimates(self, data: Measurements, wanted: range, stages: int) -> Iterator[Estimate]:
        """The `wanted` slices after each stage, and at the end. Neighbours are dropped once they no longer matter."""

        def needed(stages_left: int) -> range:
            reach = stages_left * self.use_neighbours
            return range(max(wanted.start - reach, 0), min(wanted.stop + reach, len(data.water)))

        estimate = before = self.start(data, needed(stages))
        for stage in range(stages):
            kept = needed(stages - 1 - stage)
            before, estimate = estimate, Estimate.of(self.steps(data, estimate, kept, stage), kept.start)
            yield estimate.part(wanted)
        if stages > 2:
            # The last two stages saw different poses, so their mean is better than either.
            estimate = estimate._replace(image=(estimate.image + before.part(wanted).image) / 2)
        yield estimate._replace(
            image=(estimate.image + self._correction(data, estimate, estimate.typical, LAST_CORRECTION)).clamp_(min=0)
        )

    def reconstruct(self, slab: Slab) -> Images:
        data = Measurements.of(slab)
        (estimate,) = deque(self.estimates(data, slab.wanted, self.stage_count(data)), maxlen=1)
        water = data.water[slab.wanted.start : slab.wanted.stop]
        return Images(estimate.image * water, estimate.spread * water * self.sigma_per_spread)
