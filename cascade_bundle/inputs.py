"""What the network is shown of a slice. The numbers here bring each input to about one, and weights depend on them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sparsect.methods.measurements import Block, Measurements
from sparsect.solvers.sums import TINY, problem_mean

from .estimate import Correction, Estimate

CHANNELS, CONDITIONS = 8, 15
SQUEEZE = 4  # typical errors, beyond which a difference is shown by its root
MATTER = 0.3
SAMPLED_ROWS = 64  # from which an image's texture is judged


def _detail(image: Tensor) -> Tensor:
    padded = pad(image[None], (1, 1, 1, 1), "replicate")[0]
    return image - (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]) / 4


def _squeezed(values: Tensor) -> Tensor:
    return values * values.abs().div_(SQUEEZE).add_(1).rsqrt_()


def detail_of(channels: Tensor) -> Tensor:
    """A batch's images less the mean of the four pixels around, in typical errors."""
    squeezed = channels[:, 1].float()
    knee = squeezed.abs() / (2 * SQUEEZE)
    return squeezed * (knee + (knee.square() + 1).sqrt())


def _texture(image: Tensor) -> Tensor:
    """How rough the object is between its edges, and how sharp those are. That tells a patient from a part."""
    rows = image[:: max(1, len(image) // SAMPLED_ROWS)].clamp(0, 4)
    slopes, matter = rows.diff(prepend=rows[:, :1], append=rows[:, -1:]), rows > MATTER
    bends = slopes.diff()
    roughness = (bends.abs().div_(0.01).add_(0.1).log_() * matter).sum() / (matter.sum() + 1)
    sharpness = (bends.square().sum() / (slopes.square().sum() + TINY) + 0.05).log()
    return torch.stack([2 * roughness, 3 * sharpness])


class StageInputs(NamedTuple):
    """Of all slices of `estimate`, which `correction` has turned into `corrected`. `sides` are a slice's neighbours."""

    data: Measurements
    estimate: Estimate
    typical: Tensor
    correction: Correction
    corrected: Tensor
    stage: int

    def channels(self, index: int, sides: tuple[int, int]) -> Tensor:
        (below, above), image, unit = sides, self.corrected[index], self.typical[index]
        # Differences are taken in float32 and scaled up, since bfloat16 resolves only about 8 HU.
        differences = torch.cat(
            [
                _detail(image)[None] / unit,
                (self.corrected[[below, above]] - image) / (2 * unit),
                self.correction.change[[below, index, above]] * (2 / unit),
            ]
        )
        spread = (self.estimate.spread[index] / unit + 0.02).log() / 2
        return torch.cat([(image - 1).clamp(-2, 4)[None], _squeezed(differences), spread[None]])

    @torch.no_grad()
    def conditions(self, index: int, sides: tuple[int, int]) -> Tensor:
        data, unit, (change, blur, excess) = self.data, self.typical[index], (part[index] for part in self.correction)
        levels = [
            unit / 0.03,
            ((data.slice_noise[index] / data.width).sqrt() / unit + 0.01) * 3,
            (problem_mean(change[None].square()).sqrt() / unit + 0.02) * 5,
            unit.new_tensor(10 / data.sparsity).clamp(max=20),
        ]
        parts = [
            torch.cat([level.flatten() for level in levels]).log().clamp(-4, 4),
            unit.new_tensor([self.stage == 0, 2 - 6 / (self.stage + 2), sides[0] == index]),
            _texture(self.estimate.image[index]),
            (30 * blur).clamp(-4, 4),
            excess.log().clamp(-2, 8) / 2,
            2.0 * ~data.calibrated[index],
            unit.new_tensor([8 * data.wedge, 3 * (data.unseen is not None), 3 * isinstance(data, Block)]),
        ]
        return torch.cat([part.flatten() for part in parts])
