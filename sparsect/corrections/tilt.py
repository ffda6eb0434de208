"""Resamples the pictures of a scan whose axis leans sideways, so that it stands upright at `centre_bin`."""

import math

import numpy as np
from numpy.typing import NDArray

from ..geometry import ConeBeam, Geometry
from ..geometry.views import catmull_rom
from ..stack import LazyStack, Slices, Stack, Views, empty_part, read_part
from .ray_kernels import add_resampled

STEEPEST_DEG = 5  # a tilt that looks steeper comes from rows that are not a bin apart


def middle_row(geometry: Geometry, rows: int) -> float:
    """The detector row to which `centre_bin` refers if the axis is tilted."""
    return geometry.centre_row if isinstance(geometry, ConeBeam) else (rows - 1) / 2


def row_aspect(geometry: Geometry) -> float:
    """The rows' spacing over the bins'."""
    return geometry.row_mm / geometry.bin_mm if isinstance(geometry, ConeBeam) else 1.0


def tilt_deg(geometry: Geometry, bins_per_row: float) -> float:
    return math.degrees(math.atan(bins_per_row / row_aspect(geometry)))


def _taps(places: NDArray[np.float64], bins: int, smooth: bool) -> tuple[NDArray[np.uint32], NDArray[np.float64]]:
    """Catmull-Rom's, which blur far less than linear ones, or else the nearest bin."""
    taps = np.floor(places)[:, None] + np.arange(-1, 3) if smooth else places.round()[:, None]
    away = np.abs(taps - places[:, None]) * smooth
    return taps.clip(0, bins - 1).astype(np.uint32), catmull_rom(away)


def upright(stack: Stack, geometry: Geometry, bins_per_row: float, turn: bool = True, smooth: bool = True) -> LazyStack:
    """The axis of `stack` moves by `bins_per_row`. Without `turn` each row is only shifted along itself.

    Without `smooth` the values are picked and not interpolated.
    """
    rows, across = len(stack), np.arange(geometry.bins) - geometry.centre_bin
    angle, middle = math.radians(tilt_deg(geometry, bins_per_row)) * turn, middle_row(geometry, rows)
    held: dict[int, Slices] = {}  # the rows that the last one was made of, which the next needs again
    held_views = np.empty(0, np.intp)

    def read(start: int, stop: int, views: Views) -> Slices:
        nonlocal held, held_views
        chosen, part = np.arange(geometry.views)[views], empty_part(stack.shape, start, stop, views)
        held, held_views = held if np.array_equal(chosen, held_views) else {}, chosen
        for row, target in enumerate(part, start):
            height = (row - middle) * math.cos(angle)
            places = geometry.centre_bin + across * math.cos(angle) + height * bins_per_row
            taps, weights = _taps(places, geometry.bins, smooth)
            sources = (middle + height - across * math.sin(angle) / row_aspect(geometry)).clip(0, rows - 1)
            sources = sources if smooth else sources.round()
            needed = range(math.floor(sources.min()), math.ceil(sources.max()) + 1)
            held = {
                n: held[n] if n in held else np.ascontiguousarray(read_part(stack, n, n + 1, views)[0]) for n in needed
            }
            target[:] = 0
            for number, source in held.items():
                shares = (1 - np.abs(sources - number)).clip(min=0)
                if (used := np.flatnonzero(shares)).size:
                    add_resampled(
                        target, source, used[0], taps[used], (weights * shares[:, None])[used].astype(np.float32)
                    )
        return part

    return LazyStack.by_views(stack.shape, read)
