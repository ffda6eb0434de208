"""What a few frames show: the open beam, no beam, an object that turns, or a reconstructed slice."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...corrections.flat_field import LIT_PERCENTILE
from .frames import Frames, Numbers

Thumbnails = NDArray[np.float32]

THUMBNAIL_SIDE = 64
LEAST_BLOCK = 3  # pixels along a side that are averaged, so that noise does not pass for structure
UNLIT_SHARE = 0.05  # of the lit level, added before a logarithm so that the noise of unlit pixels does not count
DARK_SHARE = 0.25  # of the projections' lit level, which a dark frame stays below
LEAST_SHADOW = 0.02  # the line integral of the faintest object
LEAST_MOTION = 0.005  # in line integrals
DEEP_SHADOW = 0.4  # more than a source's flicker, so that it marks an object even if that fills the frame evenly


def thumbnail(frame: NDArray[Any]) -> Thumbnails:
    small = np.nan_to_num(frame, posinf=0, neginf=0) if frame.dtype.kind == "f" else frame
    down, across = (min(side, max(LEAST_BLOCK, side // THUMBNAIL_SIDE)) for side in frame.shape)
    rows, columns = len(frame) // down, frame.shape[1] // across
    small = small[: rows * down, : columns * across].reshape(rows, down, -1).mean(1, dtype=np.float32)
    return small.reshape(rows, columns, across).mean(2)


def thumbnails(frames: Frames, numbers: Numbers) -> Thumbnails:
    return np.stack([thumbnail(frames.whole(number)) for number in numbers])


def lit_level(sample: Thumbnails) -> float:
    return float(np.median(np.percentile(sample, LIT_PERCENTILE, axis=(-2, -1))))


def logarithm(sample: Thumbnails, level: float) -> Thumbnails:
    return np.log(sample.clip(min=0) + np.float32(UNLIT_SHARE * max(level, 0) or 1))


def turns(sample: Thumbnails) -> bool:
    """Whether most frames differ from the usual one in more than brightness and noise, on which neighbours disagree."""
    logs = logarithm(sample, lit_level(sample))
    change = logs - np.median(logs, axis=0)
    change = (change - change.mean((1, 2), keepdims=True)).reshape(len(sample), -1)
    agreed, whole = (np.median((change * np.roll(change, step, 1)).mean(1)) for step in (1, 0))
    return bool(agreed > 0.3 * whole and whole > LEAST_MOTION**2)


def is_dark(frame: Thumbnails, projections: Thumbnails) -> bool:
    return lit_level(frame) < DARK_SHARE * lit_level(projections)


def is_open_beam(frame: Thumbnails, projections: Thumbnails) -> bool:
    """Against a flat, every projection has a shadow and no highlight, and a change of the source would be even."""
    level = lit_level(projections)
    shadows = logarithm(frame, level) - logarithm(projections, level)
    least, deepest = float(np.percentile(shadows, 0.5)), float(np.median(shadows.max((1, 2))))
    uneven = least < 0.3 * deepest or shadows.mean() > DEEP_SHADOW
    return bool(deepest > LEAST_SHADOW and least > -0.1 * deepest and uneven)


def is_slice(sample: Thumbnails) -> bool:
    """A reconstruction is square, with a bright object on a dark ground. In counts it is the other way round."""
    mean, side = sample.mean(0), sample.shape[1]
    if mean.shape != (side, side) or side < 4:
        return False
    corners, middle = mean[:: side - 1, :: side - 1], mean[side // 4 : -(side // 4), side // 4 : -(side // 4)]
    return bool(middle.mean() - corners.max() > 0.2 * np.ptp(mean))
