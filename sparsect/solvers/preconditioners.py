"""Approximate inverses of the two normal operators of weighted least squares.

A is the projector, W a variance per pixel and Σ a variance per ray. Lengths are in pixels. Both operators blur like
1 / frequency down to a floor, and where the floor lies varies by a factor of thousands from ray to ray, or from pixel
to pixel. So each inverse blends a few ramp-like filters by place (Fessler and Booth, 1999).
"""

import math
from collections.abc import Callable

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from ..geometry.sampling import slice_sampling
from ..operators import Projector
from .sums import TINY, problem_mean

Operator = Callable[[Tensor], Tensor]

FILTER_SPACING = 10  # the ratio between the floors of neighbouring filters
GRAZING = 0.02  # of the mean ray; rays that only graze the object would otherwise get a huge weight
SHORTEST_CHORD = 1 / 6  # of the longest, likewise
PADDING = 1.25  # enough to keep opposite edges apart
IMAGE_FILTERS = 4


def _shares(place: Tensor, count: int) -> list[Tensor]:
    """Linear interpolation weights of `count` filters, for places from 0 to 1."""
    place = place.clamp(0, 1) * (count - 1)
    return [(place - number).abs_().neg_().add_(1).clamp_(min=0) for number in range(count)]


def _blend(scalings: list[Tensor], responses: list[Tensor], padded: tuple[int, ...]) -> Operator:
    """Gᵀ G with G = Σ filter × scaling, which is symmetric and positive whatever the parts are."""
    axes = tuple(range(-len(padded), 0))
    kept = (..., *(slice(side) for side in scalings[0].shape[-len(padded) :]))

    def apply(values: Tensor) -> Tensor:
        parts = list(zip(scalings, responses, strict=True))
        spectrum = sum(torch.fft.rfftn(values * scaling, padded, axes) * response for scaling, response in parts)
        return sum(torch.fft.irfftn(spectrum * response, padded, axes)[kept] * scaling for scaling, response in parts)  # type: ignore[return-value]

    return apply


def _pixel_blur(frequency: Tensor) -> Tensor:
    return torch.sinc(frequency.clamp(max=0.5)).square()


def data_preconditioner(projector: Projector, prior: Tensor, variance: Tensor, chords: Tensor) -> Operator:
    """About (A W Aᵀ + Σ)⁻¹, with W = `prior`. `chords` is each ray's length inside the pixels that may change."""
    geometry, width = projector.geometry, float(chords.max()) + TINY
    views, _, rows = slice_sampling(geometry)
    signal = projector(prior) * (rows / max(1, geometry.axis_bin_mm))
    signal = signal + GRAZING * problem_mean(signal)
    length = 2 * next_fast_len(math.ceil(PADDING * geometry.bins / 2) + 1, real=True)
    frequency = torch.fft.rfftfreq(length, geometry.axis_bin_mm, device=prior.device).clamp_(min=0.2 / width)
    # Views overlap, and so add up, where the frequency is low.
    overlap = (views / (math.pi * width * frequency)).square_().add_(1).sqrt_().clamp_(max=views)
    total = signal + variance + TINY
    # How much of a ray's diagonal grows with the overlap. Short rays overlap as much as long ones.
    growing = (signal / total * width / (chords + GRAZING * chords.mean() + TINY)).clamp_(max=1 / SHORTEST_CHORD)
    span = math.log1p(views / SHORTEST_CHORD)
    count = 1 + math.ceil(span / math.log(FILTER_SPACING))
    levels = [math.expm1(span * number / (count - 1)) / views for number in range(count)]
    blur = _pixel_blur(frequency)
    responses = [((1 + level * (overlap - 1)) * (1 + min(level, 1) * (blur - 1))).rsqrt_() for level in levels]
    scale = total.rsqrt_()
    shares = _shares(growing.mul_(views).log1p_().div_(span), count)
    return _blend([share.mul_(scale) for share in shares], responses, (length,))


def image_preconditioner(projector: Projector, prior: Tensor, variance: Tensor) -> Operator:
    """About (Aᵀ Σ⁻¹ A + W⁻¹)⁻¹, with W = `prior`. It is zero where W is."""
    geometry, free = projector.geometry, prior > 0
    certainty = (
        projector.adjoint(1 / variance).mul_(max(1, geometry.axis_bin_mm) / geometry.axis_bin_mm / math.pi) + TINY
    )
    padded = tuple(2 * next_fast_len(math.ceil(PADDING * side / 2), real=True) for side in geometry.shape)
    down, across = torch.fft.fftfreq(padded[0], device=prior.device), torch.fft.rfftfreq(padded[1], device=prior.device)
    frequency = torch.hypot(down[:, None], across).clamp_(min=0.5 / max(geometry.shape))
    blur = _pixel_blur(frequency) / frequency
    # A floor beyond the blur's own range changes the filter's shape no more, but only its scale.
    lowest, highest = float(blur.min()), float(blur.max())
    floor = 1 / (prior * certainty + TINY)
    span = math.log(highest / lowest)
    levels = [lowest * math.expm1(span * number / (IMAGE_FILTERS - 1)) for number in range(IMAGE_FILTERS)]
    responses = [((lowest + level) / (blur + level)).sqrt_() for level in levels]
    scale = (certainty * (lowest + floor)).rsqrt_().mul_(free)
    shares = _shares(floor.div_(lowest).log1p_().div_(span), IMAGE_FILTERS)
    return _blend([share.mul_(scale) for share in shares], responses, padded)
