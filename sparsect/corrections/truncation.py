"""Objects that are wider than the detector."""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from ..geometry import MAX_SIDE, Geometry
from ..stack import Slices

TRUNCATED = 0.15  # of a slice's largest line integral, at the detector's ends
MET_SHARE = 0.02  # of the rays in question
CHECKED_VIEWS = 128
EXTENSION = 0.5  # of the detector, at each end
SLOPE_SPAN = 1 / 12  # of the detector
WIDEST_ARC = math.radians(75)  # from the central ray


def meets_object(sinograms: Iterable[Slices], rays: Tensor, level: float) -> bool:
    """Whether these `rays` meet something in any of the (views, bins), at `level` of its largest line integral."""
    some = slice(None, None, math.ceil(len(rays) / CHECKED_VIEWS))
    for views in (torch.tensor(views[some]) for views in sinograms) if rays[some].any() else ():
        smooth = avg_pool1d(views, 5, 1, 2, count_include_pad=False)
        # A slice of noise alone has no mean to speak of.
        holds_object = views.mean() > 0.1 * views.std()
        met = torch.minimum(views, smooth)[rays[some]] > level * smooth.max()
        if holds_object and met.float().mean() > MET_SHARE:
            return True
    return False


def _open_ends(geometry: Geometry) -> tuple[bool, bool]:
    """Beyond an offset detector's short side, the opposite views take over."""
    offset = geometry.off_centre_bins if geometry.is_offset_scan else 0
    return offset <= 0, offset >= 0


def is_truncated(sinograms: Iterable[Slices], geometry: Geometry) -> bool:
    ends = torch.zeros(geometry.views, geometry.bins, dtype=torch.bool)
    ends[:, 0], ends[:, -1] = _open_ends(geometry)
    return meets_object(sinograms, ends, TRUNCATED)


def _tail(views: Tensor, count: int) -> Tensor:
    """`count` more bins after the last. They fall to zero where a disc with the same value and slope would end."""
    span = max(1, round(SLOPE_SPAN * views.shape[-1] / 2))
    value = views[..., -1:].clamp(min=0)
    inner, outer = (part.mean(-1, keepdim=True) for part in (views[..., -2 * span :][..., :span], views[..., -span:]))
    length = (outer.square() * span / (inner.square() - outer.square()).clamp(min=1e-12) - span / 2).clamp(1, count + 1)
    beyond = torch.arange(1, count + 1, device=views.device)
    return value * (1 - beyond / length).clamp_(min=0).pow_(0.75)


def extend_views(sinogram: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:
    """Continue (..., views, bins) past the detector's ends, so that FBP leaves no bright rim."""
    count = min(math.ceil(EXTENSION * geometry.bins), (MAX_SIDE - geometry.bins) // 2)
    if geometry.arc_step:
        count = max(0, min(count, int((WIDEST_ARC - abs(geometry.rays()[0]).max()) / geometry.arc_step)))
    before, after = (count * is_open for is_open in _open_ends(geometry))
    extended = torch.cat([_tail(sinogram.flip(-1), before).flip(-1), sinogram, _tail(sinogram, after)], -1)
    return extended, replace(geometry, bins=before + geometry.bins + after, centre_bin=before + geometry.centre_bin)
