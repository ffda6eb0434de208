"""RFDN-sino: noisy views to three times as many clean ones.

A parallel scan over 360° sees each direction twice. Opposite views are averaged first, which halves
both the noise variance and the work, and all that follows is on half a turn.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparsect.methods.network import zeroed

from .blocks import EFDB, conv

UPSAMPLING = 3
WRAPPED_VIEWS = 8
DETAIL_GAIN = 100.0  # noise is this much smaller than the sinogram


def fold(full_turn: Tensor) -> Tensor:
    first, second = full_turn.chunk(2, -2)
    return (first + second.flip(-1)) / 2


def unfold(half_turn: Tensor) -> Tensor:
    return torch.cat([half_turn, half_turn.flip(-1)], -2)


def wrap(half_turn: Tensor, views: int = WRAPPED_VIEWS) -> Tensor:
    """Continue half a turn by `views` at each end."""
    return torch.cat([half_turn[..., -views:, :].flip(-1), half_turn, half_turn[..., :views, :].flip(-1)], -2)


def resample_views(half_turn: Tensor, views: int) -> Tensor:
    """Cubic interpolation, periodic in angle, that keeps view 0 where it is."""
    place = torch.arange(views, device=half_turn.device) * half_turn.shape[-2] / views
    before, padded = place.floor(), wrap(half_turn, 2)
    result = half_turn.new_zeros(())
    for tap in range(-1, 3):
        away = (place - before - tap).abs()[:, None]
        weight = torch.where(away < 1, (1.5 * away - 2.5) * away**2 + 1, ((2.5 - 0.5 * away) * away - 4) * away + 2)
        result = result + weight * padded[..., before.long() + tap + 2, :]
    return result


def as_channels(dense: Tensor) -> Tensor:
    """(batch, 1, 3 × views, bins) to (batch, 3, views, bins): sparse view i is dense view 3i."""
    return dense[:, 0].unflatten(1, (-1, UPSAMPLING)).transpose(1, 2)


class Rfdn(nn.Module):
    """What to add to the cubic interpolation of a sinogram or a patch of one, `as_channels`."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.head = conv(3, width)
        self.blocks = nn.ModuleList(EFDB(width) for _ in range(blocks))
        self.join = nn.Sequential(conv(blocks * width, width, 1), nn.LeakyReLU(0.05), conv(width, width))
        self.tail = zeroed(conv(width, UPSAMPLING))

    def forward(self, views: Tensor) -> Tensor:
        # Differences are taken in float32 and scaled up, since bfloat16 would round the noise away.
        padded = functional.pad(views, (1, 1, 1, 1), "replicate")
        details = padded[..., 1:-1, :].diff(2, dim=-1), padded[..., 1:-1].diff(2, dim=-2) / 3
        inputs = torch.cat([views, *(detail * DETAIL_GAIN for detail in details)], 1)
        outputs = [self.head(inputs.contiguous(memory_format=torch.channels_last))]
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        return self.tail(self.join(torch.cat(outputs[1:], 1)) + outputs[0]).float() / DETAIL_GAIN


class RfdnSino(nn.Module):
    """(batch, 1, views, bins) to (batch, 1, 3 × views, bins), both over half a turn."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.residual = Rfdn(width, blocks)

    def forward(self, views: Tensor) -> Tensor:
        residual = self.residual(wrap(views))[..., WRAPPED_VIEWS:-WRAPPED_VIEWS, :]
        return resample_views(views, UPSAMPLING * views.shape[-2]) + residual.transpose(1, 2).flatten(1, 2)[:, None]
