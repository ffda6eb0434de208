"""The broad features that the cascade starts from, where a scan leaves them open. The network barely changes those."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool1d, interpolate

from sparsect import Projector, Tv, fbp
from sparsect.corrections.truncation import extend_views
from sparsect.methods.measurements import Block, Measurements
from sparsect.solvers.stopping import StoppingRule, converge

SIDE = 128  # pixels; a finer grid gives no better start
STEPS = 100  # with many more, total variation makes a uniform object wider and fainter


def _coarser(data: Measurements) -> Measurements:
    """As total variation needs it, on a grid of at most `SIDE` and with bins to match."""
    geometry, factor = data.geometry, max(1, max(data.covered.shape) / SIDE)
    shape = math.ceil(geometry.shape[0] / factor), math.ceil(geometry.shape[1] / factor)
    sizes = tuple(mm * side / own for mm, side, own in zip(geometry.spacing_mm, geometry.shape, shape, strict=True))
    scale, joined = math.sqrt(math.prod(sizes)), min(max(1, int(factor / geometry.axis_bin_mm)), geometry.bins)
    centre = (geometry.centre_bin + 0.5) / joined - 0.5
    binned = replace(geometry, bins=geometry.bins // joined, bin_mm=geometry.bin_mm * joined, centre_bin=centre)
    projector = Projector(replace(binned, image_size=shape, pixel_mm=sizes).in_pixels())
    covered = (adaptive_avg_pool2d(data.covered[None], shape)[0] > 0).to(data.covered)
    return replace(
        data,
        sinogram=avg_pool1d(data.sinogram, joined) / scale,
        variance=avg_pool1d(data.fitting_variance, joined) / (joined * scale**2),
        projector=projector,
        covered=covered,
        chords=projector(covered),
        measured=None,
    )


@torch.no_grad()
def sketch(data: Measurements) -> Tensor | None:
    """(slices, rows, columns). None is needed unless some of the object is seen in only some of the views."""
    if isinstance(data, Block):
        rows, columns = (math.ceil(side * min(1, 0.5 / data.sparsity)) for side in data.covered.shape)
        coarse = adaptive_avg_pool2d(data.fbp()[0], (rows, columns))  # without the detail that holds the streaks
    elif data.unseen is not None:
        # Of all images that fit truncated views, a flat one has about the right level.
        small = _coarser(data)
        start = fbp(*extend_views(small.sinogram, small.geometry), "hann").clamp_(min=0).mul_(small.covered)
        coarse = converge(Tv().iterates(small, start), StoppingRule.after(STEPS))
    else:
        return None
    return interpolate(coarse[None], data.covered.shape, mode="bilinear")[0].mul_(data.covered)
