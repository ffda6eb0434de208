"""The network that finds the noise and the streaks in an image. Images are in HU throughout."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

import torch
from torch import Tensor

from cascade_bundle.unet import UNet
from sparsect import Fbp, Images, InputError, Scan, Slab, to_attenuation, to_hu
from sparsect.methods.method import neighbours
from sparsect.quality.image_noise import fine_detail, local_mean, quiet_level
from sparsect.restoration import ImageNetwork, Proposal, Verdict, Voxel
from sparsect.volume import MU_WATER

from . import restraint

CHANNELS, CONDITIONS = 5, 2
RANGE_HU = (-1500.0, 4000.0)  # that the network sees
QUIETEST_HU, USUAL_HU = 2.0, 30.0  # of noise
LINEAR_UNITS = 4  # differences of more noise units than this, which are edges, are compressed
LOG_SPREAD = (-4.0, 4.0)
SIGMA_PER_SPREAD = 1.2  # so that ±1.96 σ covers about 95% of the body in validation patients
MIRRORS = ((), (-2, -1), (-1,), (-2,))  # the network errs differently in each, so their mean is better
LEVEL_WIDTH = 33  # pixels, over about which the image keeps its mean
TILE, MARGIN = 1024, 128  # pixels; a larger slice goes through the network in overlapping parts


class View(NamedTuple):
    """What the network is shown of one slice. Its output is in `unit`, which is about the slice's noise in HU."""

    input: Tensor
    condition: Tensor
    unit: Tensor

    @classmethod
    def of(cls, below: Tensor, image: Tensor, above: Tensor) -> Self:
        """A slice without neighbours stands in for them itself."""
        trio = torch.stack([below, image, above]).clamp_(*RANGE_HU)
        own, band = trio[1:2], fine_detail(trio[1:2])
        unit = quiet_level(band[0], own[0]).clamp(min=QUIETEST_HU)
        # Differences are taken in float32, since bfloat16 resolves bone and air to only 8 HU.
        sides = (trio[::2] - own) / 2
        differences = torch.cat([own - local_mean(own, 3), sides, band]) / unit
        compressed = differences * (1 + differences.abs() / LINEAR_UNITS).rsqrt()
        condition = torch.stack([(unit / USUAL_HU).log(), (sides == 0).all().to(unit)])
        return cls(torch.cat([own / 1000, compressed]), condition, unit)


class Restorer(ImageNetwork):
    """The cascade's U-Net, on a slice and its two neighbours."""

    name = "restore"
    context = 1

    def __init__(self, widths: Sequence[int] = (32, 64, 96, 128), extra_blocks: Sequence[int] = (0, 0, 1, 2)) -> None:
        super().__init__()
        self.unet = UNet(CHANNELS, CONDITIONS, widths, extra_blocks)

    def forward(self, images: Tensor, condition: Tensor | None = None) -> Tensor:
        """The change to the image, and the log of the standard deviation of what error is left, in noise units."""
        return self.unet(images, images.new_zeros(len(images), CONDITIONS) if condition is None else condition)

    def _mirrored_mean(self, images: Tensor, condition: Tensor) -> Tensor:
        with self.precision(images.device):
            outputs = [self(images.flip(axes)[None], condition[None])[0].flip(axes) for axes in MIRRORS]
        return torch.stack(outputs).mean(0)

    def propose(self, below: Tensor, image: Tensor, above: Tensor) -> Proposal:
        view, output = View.of(below, image, above), image.new_empty(2, *image.shape)
        for top, left in product(*(range(0, side, TILE) for side in image.shape)):
            up, back = min(top, MARGIN), min(left, MARGIN)
            part = view.input[:, top - up : top + TILE + MARGIN, left - back : left + TILE + MARGIN]
            kept = self._mirrored_mean(part, view.condition)[:, up : up + TILE, back : back + TILE]
            output[:, top : top + TILE, left : left + TILE] = kept
        # Noise has next to no power at the lowest frequencies, so what the network changes there is bias.
        drift = local_mean(local_mean(output[:1], LEVEL_WIDTH), LEVEL_WIDTH)[0]
        change, spread = (output[0] - drift) * (image < RANGE_HU[1]), output[1].clamp(*LOG_SPREAD).exp()
        return Proposal(change * view.unit, spread * view.unit * SIGMA_PER_SPREAD)

    def judge(self, image: Tensor, change: Tensor, voxel_mm: Voxel, strength: float) -> Verdict:
        return restraint.judge(image, change, voxel_mm, strength)

    def check(self, scan: Scan) -> None:
        if not scan.mu_water:
            raise InputError("The restorer works in HU, so it needs a scan with mu_water.")

    def reconstruct(self, slab: Slab) -> Images:
        """FBP with all that the network finds taken out, which is what validation scores."""
        mu_water = slab.mu_water or MU_WATER
        hu = to_hu(Fbp().reconstruct(slab).attenuation, mu_water)
        proposals = [self.propose(*trio) for trio in hu[neighbours(slab.wanted, len(hu), 1)]]
        change, error = map(torch.stack, zip(*proposals, strict=True))
        restored = hu[slab.wanted.start : slab.wanted.stop] + change
        return Images(to_attenuation(restored, mu_water), error * mu_water / 1000)
