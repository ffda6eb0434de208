"""What a scan's angles and detector cover, and how much each ray counts in FBP."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .beams import FanBeam, Geometry

WEDGE_RATIO = 3  # a gap this many times the next largest is a missing wedge, not sparse sampling
OFFSET_BINS = 16  # a detector lopsided by more than this, over a full turn, is there to widen the field


class Sweep(NamedTuple):
    """How views divide a circle of directions. Angles are in degrees."""

    shares: NDArray[np.float64]  # of each view; repeated views split theirs
    travelled: NDArray[np.float64]  # by each view, from the start of the covered arc
    directions: int  # distinct ones
    complete: bool  # no wedge is missing


def sweep(angles_deg: NDArray[np.float64], period: float) -> Sweep:
    folded = np.round(angles_deg % period, 3) % period
    distinct, which, repeats = np.unique(folded, return_inverse=True, return_counts=True)
    gaps = np.diff(distinct, append=distinct[0] + period)
    widest = int(gaps.argmax())
    others = np.delete(gaps, widest)
    complete = not others.size or gaps[widest] <= WEDGE_RATIO * others.max()
    if not complete:
        gaps[widest] = np.median(others)
    shares = (gaps + np.roll(gaps, 1)) / 2 / repeats
    travelled = (folded - distinct[(widest + 1) % distinct.size]) % period + gaps[widest] / 2
    return Sweep(shares[which], travelled, distinct.size, bool(complete))


def _edges_mm(geometry: Geometry) -> NDArray[np.float64]:
    return np.abs(geometry.rays([-0.5, geometry.bins - 0.5])[1])


def is_offset_scan(geometry: Geometry) -> bool:
    """Whether opposite views make up for a detector that reaches further to one side."""
    lopsided = abs(2 * geometry.centre_bin - (geometry.bins - 1)) > OFFSET_BINS
    return lopsided and sweep(geometry.angles_deg, 360).complete


@lru_cache(maxsize=32)
def field_radius_mm(geometry: Geometry) -> float:
    """The radius of the disc that is seen from every direction."""
    return float((max if is_offset_scan(geometry) else min)(_edges_mm(geometry)))


def field_mask(geometry: Geometry, radius_mm: float | None = None) -> NDArray[np.bool_]:
    """The pixels inside that disc, or inside one of `radius_mm`."""
    y, x = ((np.arange(n) - (n - 1) / 2) * mm for n, mm in zip(geometry.shape, geometry.spacing_mm, strict=True))
    return y[:, None] ** 2 + x**2 <= (radius_mm or field_radius_mm(geometry)) ** 2


def _rise(progress: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.sin(np.clip(progress, 0, 1) * math.pi / 2) ** 2


def ray_weights(geometry: Geometry) -> NDArray[np.float64]:
    """(views, bins or 1): the angle in radians that each ray stands for, so that each line counts once."""
    fan_angle, distance = geometry.rays()
    turn = sweep(geometry.angles_deg, 360)
    shares = np.deg2rad(turn.shares)[:, None]
    if is_offset_scan(geometry):
        low, high = _edges_mm(geometry)
        short, outward = min(low, high), distance * np.sign(high - low)
        blend = min(short, abs(high - low))
        return shares * (_rise((outward + short) / blend) + _rise((outward - short) / blend + 1)) / 2
    if not isinstance(geometry, FanBeam):
        half_turn = sweep(geometry.angles_deg, 180).shares[:, None]
        return half_turn * math.pi / half_turn.sum()
    if turn.complete:
        return shares / 2
    arc = shares.sum()
    if arc <= math.pi - 2 * np.abs(fan_angle).max():
        return shares * math.pi / arc
    # Parker's weights, with the fan widened to all of the arc beyond 180°.
    travelled, spare = np.deg2rad(turn.travelled)[:, None], arc - math.pi
    opening = _rise(travelled / np.maximum(spare + 2 * fan_angle, 1e-9))
    closing = _rise((arc - travelled) / np.maximum(spare - 2 * fan_angle, 1e-9))
    return shares * opening * closing * max(1, math.pi / arc)
