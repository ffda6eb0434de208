"""RFDN-sino: noisy views to three times as many clean ones.

A parallel scan over 360° sees each direction twice. Opposite views are averaged first, which halves
both the noise variance and the work, and all that follows is on half a turn, which goes on `mirrored`.
A fan's views stay a full turn.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparsect.geometry.views import catmull_rom
from sparsect.methods.network import StockNetwork, zeroed

from .blocks import EFDB, conv

UPSAMPLING = 3
WRAPPED_VIEWS = 8
DETAIL_GAIN = 100.0  # noise is this much smaller than the sinogram


def fold(full_turn: Tensor) -> Tensor:
    first, second = full_turn.chunk(2, -2)
    return (first + second.flip(-1)) / 2


def wrap(views: Tensor, extra: int = WRAPPED_VIEWS, mirrored: bool = True) -> Tensor:
    """Continue by `extra` views at each end."""
    before, after = (end.flip(-1) if mirrored else end for end in (views[..., -extra:, :], views[..., :extra, :]))
    return torch.cat([before, views, after], -2)


def resample_views(sinogram: Tensor, views: int, mirrored: bool = True) -> Tensor:
    """Cubic interpolation, periodic in angle, that keeps view 0 where it is."""
    place = torch.arange(views, device=sinogram.device) * sinogram.shape[-2] / views
    before, padded = place.floor(), wrap(sinogram, 2, mirrored)
    result = sinogram.new_zeros(())
    for tap in range(-1, 3):
        weight = catmull_rom((place - before - tap).abs()[:, None])
        result = result + weight * padded[..., before.long() + tap + 2, :]
    return result


def as_channels(dense: Tensor) -> Tensor:
    """(batch, 1, 3 × views, bins) to (batch, 3, views, bins): sparse view i is dense view 3i."""
    return dense[:, 0].unflatten(1, (-1, UPSAMPLING)).transpose(1, 2)


def _with_details(views: Tensor) -> Tensor:
    """Second differences are taken in float32 and scaled up, since bfloat16 would round the noise away."""
    padded = functional.pad(views, (1, 1, 1, 1), "replicate")
    details = padded[..., 1:-1, :].diff(2, dim=-1), padded[..., 1:-1].diff(2, dim=-2) / 3
    inputs = torch.cat([views, *(detail * DETAIL_GAIN for detail in details)], 1)
    return inputs.contiguous(memory_format=torch.channels_last)


class Rfdn(nn.Module):
    """What to add to the cubic interpolation of a sinogram or a patch of one, `as_channels`."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.head = conv(3, width)
        self.blocks = nn.ModuleList(EFDB(width) for _ in range(blocks))
        self.join = nn.Sequential(conv(blocks * width, width, 1), nn.LeakyReLU(0.05), conv(width, width))
        self.tail = zeroed(conv(width, UPSAMPLING))

    def forward(self, views: Tensor) -> Tensor:
        outputs = [self.head(_with_details(views))]
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        return self.tail(self.join(torch.cat(outputs[1:], 1)) + outputs[0]).float() / DETAIL_GAIN


class StockResidual(nn.Module):
    """Any network from 3 channels to 3, in the place of `Rfdn`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.body = StockNetwork(network, "sinogram_network", 3, UPSAMPLING)

    def forward(self, views: Tensor) -> Tensor:
        return self.body(_with_details(views)) / DETAIL_GAIN


class RfdnSino(nn.Module):
    """(batch, 1, views, bins) to (batch, 1, 3 × views, bins)."""

    def __init__(self, residual: nn.Module, mirrored: bool = True) -> None:
        super().__init__()
        self.residual, self.mirrored = residual, mirrored

    def forward(self, views: Tensor) -> Tensor:
        residual = self.residual(wrap(views, WRAPPED_VIEWS, self.mirrored))[..., WRAPPED_VIEWS:-WRAPPED_VIEWS, :]
        cubic = resample_views(views, UPSAMPLING * views.shape[-2], self.mirrored)
        return cubic + residual.transpose(1, 2).flatten(1, 2)[:, None]
