"""The cascade as a method. Images are in units of water throughout."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from sparsect import Images, InputError, Network, Scan, Slab, Tv
from sparsect.files.checkpoint import Checkpoint
from sparsect.files.faults import PathName
from sparsect.geometry.angles import distinct_angles
from sparsect.methods.fineness import without_detector_blur
from sparsect.methods.measurements import Measurements
from sparsect.methods.network import grown, has_bfloat16
from sparsect.quality.image_noise import local_mean
from sparsect.solvers.stopping import StoppingRule

from .estimate import LARGEST_SPREAD, Correction, Estimate, Step, binned
from .inputs import CHANNELS, CONDITIONS, StageInputs, detail_of
from .neighbours import trusted_neighbours
from .priors import floored, polished
from .schedule import by_sparsity, gains_by_splitting, is_dense, stage_grids, step_unit
from .sketch import sketch
from .unet import UNet

PRIOR_VARIANCE = 0.05  # of a pixel before anything is known
START_STEPS = 3  # at least
START_NOISE = 0.3  # of the rays' noise over the root of the views: the least error of the first image
TOLERANCE = 0.1  # of the expected error; a solver's step that is smaller ends it
MOST_STEPS = 100
FEWEST_VIEWS = 10
SPREAD_FLOOR = 0.05  # of the slice's typical error, so that a correction can reach every pixel
MIRRORS = [[], [-2, -1], [-1], [-2]]
# The last correction goes evenly into the object and is smoothed, since no network follows to take the noise out. That
# gives a faint lesion back the contrast that the others leave to the edges in line with it.
LAST_CORRECTION = (1.0, 20.0)  # times the usual weight; a dense scan has mostly noise left to give back
LAST_SPREAD = 0.25  # the most, of the typical error
LAST_WIDTH = 5  # pixels
GATE = 0.25  # of the image's detail, per unit of the U-Net's third output
GROWN = "unet.embed.0.weight", "unet.tail.weight", "unet.tail.bias"
OVERSHOOT = (1.5, 1.8)  # later stages take small, cautious steps, and get further with longer ones


def posed(images: Tensor, pose: int) -> Tensor:
    """One of the eight ways to mirror and transpose a square. Pose 8 is pose 0 again."""
    return (images.mT if pose // 4 % 2 else images).flip(MIRRORS[pose % 4])


def _unposed(images: Tensor, pose: int) -> Tensor:
    mirrored = images.flip(MIRRORS[pose % 4])
    return mirrored.mT if pose // 4 % 2 else mirrored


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
        self.unet = UNet(CHANNELS, CONDITIONS, widths, extra_blocks, outputs=3)
        self.stages, self.correction_steps = stages, correction_steps
        self.weight_power, self.use_neighbours, self.sigma_per_spread = weight_power, use_neighbours, sigma_per_spread

    @property
    def context(self) -> int:  # type: ignore[override]
        return self.stages * self.use_neighbours

    def forward(self, images: Tensor, condition: Tensor | None = None) -> Tensor:
        """One stage's network: the change to the image and the log of the new spread, in typical errors."""
        outputs = self.unet(images, images.new_zeros(len(images), CONDITIONS) if condition is None else condition)
        # At half resolution the U-Net cannot blur or sharpen an edge to within its error, but it can say how much.
        change = torch.addcmul(outputs[:, 0], outputs[:, 2], detail_of(images), value=GATE)
        return torch.stack([change, outputs[:, 1]], 1)

    def check(self, scan: Scan) -> None:
        if min(scan.geometry.shape[-2:]) < 2:
            raise InputError("The cascade needs an image of at least 2 × 2 pixels.")
        if (views := len(distinct_angles(scan.geometry.angles_deg).angles_deg)) < FEWEST_VIEWS:
            raise InputError(
                f"The cascade needs at least {FEWEST_VIEWS} views from different angles, and would invent the image "
                f"from {views}. The method tv takes any number."
            )

    def _grown(self, weights: Mapping[str, Any]) -> dict[str, Any]:
        """Weights that were trained with fewer conditions and no gate leave the new ones unused."""
        own = self.state_dict()
        return {name: grown(value, own[name].shape) if name in GROWN else value for name, value in weights.items()}

    def load_weights(self, checkpoint: Checkpoint, source: PathName) -> None:
        super().load_weights(checkpoint._replace(weights=self._grown(checkpoint.weights)), source)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        return super().load_state_dict(self._grown(state_dict), strict, assign)

    def _correction(self, data: Measurements, estimate: Estimate, typical: Tensor, strength: float) -> Correction:
        """The change towards the measurements of the estimate's slices, placed where the network is unsure."""
        if not self.correction_steps or not strength:
            return Correction(torch.zeros_like(estimate.image), torch.zeros_like(typical), torch.ones_like(typical))
        parts = []
        for part in data.batches():
            prior = (estimate.spread[part] / typical[part]).add_(SPREAD_FLOOR).pow_(self.weight_power)
            prior.mul_(2 * strength * typical[part] ** 2)
            own = data.part(part)
            missed = own.residual(estimate.image[part])
            change = own.correction(missed, prior, _stopping_rule(self.correction_steps))
            parts.append([change, *(each.view(-1, 1, 1).expand(len(change), 1, 1) for each in missed[-2:])])
        return Correction(*map(torch.cat, zip(*parts, strict=True)))

    def start(self, data: Measurements, wanted: range) -> Estimate:
        """The minimum-norm image, with a first guess at its error."""
        own, rule = data.part(slice(wanted.start, wanted.stop)), _stopping_rule(START_STEPS)
        parts = map(own.part, own.batches())
        image = torch.cat([part.minimum_norm(PRIOR_VARIANCE, rule, sketch(part)) for part in parts])
        noise = START_NOISE * (own.slice_noise / data.sampling.views).sqrt()
        spread = noise.clamp_(max=LARGEST_SPREAD).clamp_(min=data.streak_error).expand_as(image)
        return Estimate(image, spread if data.unseen is None else spread + LARGEST_SPREAD * data.unseen, wanted.start)

    def steps(self, data: Measurements, estimate: Estimate, wanted: range, stage: int) -> Iterator[Step]:
        """One stage for the `wanted` slices: correct the estimate, then let the network improve it."""
        data, estimate = data.part(estimate.slices), estimate.on_grid(data.covered)
        typical = step_unit(data, estimate, stage)
        correction = self._correction(data, estimate, typical, strength=stage > 0)
        corrected = estimate.image + correction.change
        alone = [(index, index) for index in range(len(corrected))]
        sides = trusted_neighbours(*data.slice_views(corrected)) if self.use_neighbours else alone
        neighbours = torch.tensor(sides, device=typical.device)
        given = StageInputs(data, estimate, typical, correction, corrected, neighbours, stage)
        length = by_sparsity(OVERSHOOT, data) if stage > 1 else 1
        dtype = torch.bfloat16 if self.reduced_precision and has_bfloat16(corrected.device) else corrected.dtype
        start, stop, size = wanted.start - estimate.first, wanted.stop - estimate.first, self.batch_size(corrected)
        for batch in (slice(first, min(first + size, stop)) for first in range(start, stop, size)):
            channels, conditions, unit = given.channels(batch, dtype), given.conditions(batch), typical[batch]
            with self.precision(corrected.device):
                # A new pose at each stage keeps the network's own errors from piling up.
                outputs = _unposed(self(posed(channels, stage), conditions), stage)
            spread = outputs[:, 1].clamp(-6, 5).exp().mul(unit).mul_(data.covered).add_(1e-6)
            improved = floored(torch.addcmul(corrected[batch], unit * length, outputs[:, 0]), spread)
            yield Step(channels, conditions, corrected[batch], unit, improved.mul_(data.covered), spread)

    def grids(self, data: Measurements, split: bool = True) -> list[Measurements]:
        """What each stage works on. Without `split`, that is the scan's own grid."""
        return stage_grids(data, self.stages, split and gains_by_splitting(data))

    def estimates(self, data: Measurements, wanted: range) -> Iterator[Estimate]:
        """The `wanted` slices after each stage, and at the end. Neighbours are dropped once they no longer matter."""

        def needed(stages_left: int) -> range:
            reach = stages_left * self.use_neighbours
            return range(max(wanted.start - reach, 0), min(wanted.stop + reach, len(data.water)))

        grids = self.grids(data)
        estimate = before = self.start(data, needed(len(grids)))
        for stage, grid in enumerate(grids):
            kept = needed(len(grids) - 1 - stage)
            before, estimate = estimate, Estimate.of(self.steps(grid, estimate, kept, stage), kept.start)
            yield estimate.part(wanted)
        if len(grids) > 2:
            # The last two stages saw different poses, so their mean is better than either.
            estimate = estimate._replace(image=(estimate.image + before.part(wanted).image) / 2)
        yield estimate._replace(image=self._finished([data, *grids][-1].part(estimate.slices), estimate))

    def _finished(self, data: Measurements, estimate: Estimate) -> Tensor:
        typical = step_unit(data, estimate, self.stages)
        even = estimate._replace(spread=estimate.spread.minimum(LAST_SPREAD * typical))
        change = self._correction(data, even, typical, by_sparsity(LAST_CORRECTION, data)).change
        smooth = local_mean(change, LAST_WIDTH)
        smooth += local_mean(change - smooth, LAST_WIDTH)  # which keeps more of the coarse detail
        images = smooth.mul_(data.covered).add_(estimate.image).clamp_(min=estimate.image.clamp(max=0))
        return polished(images, estimate) if is_dense(data) else images

    def reconstruct(self, slab: Slab) -> Images:
        data = Measurements.of(slab)
        (estimate,) = deque(self.estimates(data, slab.wanted), maxlen=1)
        water = data.water[slab.wanted.start : slab.wanted.stop]
        image, spread = (binned(values, data.covered.shape) for values in estimate[:2])
        if gains_by_splitting(data):
            own = data.part(estimate.slices)
            image = without_detector_blur(image, own.sinogram, own.variance) * data.covered
        return Images(image * water, spread * water * self.sigma_per_spread)
