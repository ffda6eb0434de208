"""What the network is shown of a slice. The numbers here bring each input to about one, and weights depend on them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sparsect.methods.measurements import Block, Measurements
from sparsect.solvers.sums import TINY, problem_mean

from .estimate import MATTER, Correction, Estimate

CHANNELS, CONDITIONS = 8, 16
SQUEEZE = 4  # typical errors, beyond which a difference is shown by its root
SAMPLED_ROWS = 64  # from which an image's texture is judged


def _detail(images: Tensor) -> Tensor:
    padded = pad(images, (1, 1, 1, 1), "replicate")
    return images - (padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]) / 4


def _squeezed(values: Tensor) -> Tensor:
    return values * values.abs().div_(SQUEEZE).add_(1).rsqrt_()


def detail_of(channels: Tensor) -> Tensor:
    """A batch's images less the mean of the four pixels around, in typical errors."""
    squeezed = channels[:, 1].float()
    knee = squeezed.abs() / (2 * SQUEEZE)
    return squeezed * (knee + (knee.square() + 1).sqrt())


def _texture(images: Tensor) -> list[Tensor]:
    """How rough each object is between its edges, and how sharp those are. That tells a patient from a part."""
    rows, plane = images[:, :: max(1, images.shape[1] // SAMPLED_ROWS)].clamp(0, 4), (1, 2)
    slopes, matter = rows.diff(prepend=rows[..., :1], append=rows[..., -1:]), rows > MATTER
    bends = slopes.diff()
    roughness = (bends.abs().div_(0.01).add_(0.1).log_() * matter).sum(plane) / (matter.sum(plane) + 1)
    sharpness = (bends.square().sum(plane) / (slopes.square().sum(plane) + TINY) + 0.05).log()
    return [2 * roughness, 3 * sharpness]


class StageInputs(NamedTuple):
    """Of all slices of `estimate`, which `correction` has turned into `corrected`."""

    data: Measurements
    estimate: Estimate
    typical: Tensor
    correction: Correction
    corrected: Tensor
    neighbours: Tensor  # (slices, 2): the numbers of those below and above
    stage: int

    def channels(self, batch: slice, dtype: torch.dtype) -> Tensor:
        """In the type and order that the convolutions take, which is also the quickest to pose."""
        images, unit, sides = self.corrected[batch], self.typical[batch], self.neighbours[batch]
        change = self.correction.change
        # Differences are taken in float32 and scaled up, since bfloat16 resolves only about 8 HU.
        below, above = ((self.corrected.index_select(0, side) - images) / (2 * unit) for side in sides.T)
        changes = change.index_select(0, sides[:, 0]), change[batch], change.index_select(0, sides[:, 1])
        differences = _detail(images) / unit, below, above, *(each * (2 / unit) for each in changes)
        spread = (self.estimate.spread[batch] / unit + 0.02).log() / 2
        channels = (images - 1).clamp(-2, 4), *map(_squeezed, differences), spread
        return torch.stack([each.to(dtype) for each in channels], 1).contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def conditions(self, batch: slice) -> Tensor:
        data, unit, (change, blur, excess) = self.data, self.typical[batch], (part[batch] for part in self.correction)

        def shared(*values: float) -> Tensor:
            return unit.new_tensor(values).expand(len(unit), -1)

        levels = [
            unit / 0.03,
            ((data.slice_noise[batch] / data.width).sqrt() / unit + 0.01) * 3,
            (problem_mean(change.square()).sqrt() / unit + 0.02) * 5,
            torch.full_like(unit, min(20, 10 / data.sparsity)),
        ]
        parts = [
            torch.cat(levels, 1).log().clamp(-4, 4),
            shared(self.stage == 0, 2 - 6 / (self.stage + 2)),
            self.neighbours[batch, 0] == torch.arange(batch.start, batch.stop, device=unit.device),
            *_texture(self.estimate.image[batch]),
            (30 * blur).clamp(-4, 4),
            excess.log().clamp(-2, 8) / 2,
            2.0 * ~data.calibrated[batch],
            shared(8 * data.wedge, 3 * (data.unseen is not None), 3 * isinstance(data, Block), 3 * data.split),
        ]
        return torch.cat([part.reshape(len(unit), -1) for part in parts], 1)
