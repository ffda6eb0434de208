"""Weights for scans that measure some lines twice. The two rays on one line have weights that add up to one."""

import math

import numpy as np
from numpy.typing import NDArray

FADE_DEG = 10


def _rise(progress: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.sin(np.clip(progress, 0, 1) * math.pi / 2) ** 2


def offset_weights(distance_mm: NDArray[np.float64], low_mm: float, high_mm: float) -> NDArray[np.float64]:
    """Of rays at these signed distances from the axis, over a full turn of a detector from -`low_mm` to `high_mm`."""
    short, outward = min(low_mm, high_mm), distance_mm * np.sign(high_mm - low_mm)
    blend = min(short, abs(high_mm - low_mm))
    return (_rise((outward + short) / blend) + _rise((outward - short) / blend + 1)) / 2


def parker_weights(travelled: NDArray[np.float64], fan_angle: NDArray[np.float64], arc: float) -> NDArray[np.float64]:
    """(views, bins) for a short scan over `arc`, with the fan widened to all of it beyond 180°. All in radians."""
    travelled, overscan = travelled[:, None], arc - math.pi
    opening = _rise(travelled / np.maximum(overscan + 2 * fan_angle, 1e-9))
    closing = _rise((arc - travelled) / np.maximum(overscan - 2 * fan_angle, 1e-9))
    return opening * closing


def gap_weights(
    angles_deg: NDArray[np.float64], fan_angle: NDArray[np.float64], arcs: NDArray[np.float64]
) -> NDArray[np.float64]:
    """(views, bins) for several `arcs`. Each ray yields to its opposite as its arc ends (Noo et al., 2002)."""

    def trust(angles: NDArray[np.float64]) -> NDArray[np.float64]:
        into = (((angles - begin) % 360, length) for begin, length in arcs)
        return sum(_rise(np.minimum(way, length - way) / min(FADE_DEG, length / 2)) for way, length in into)  # type: ignore[return-value]

    own, opposite = trust(angles_deg[:, None]), trust(angles_deg[:, None] + 180 - 2 * np.rad2deg(fan_angle))
    return own / (own + opposite)
