"""Serves detector rows from frames, without a visit to every frame for each row."""

import numpy as np

from ...stack import LazyStack, Slices, Views, empty_part
from .frames import Frames

BAND_BYTES = 2**27
GROWTH = 4  # of the band, each time that a reader runs off its end


class RowCache:
    """Holds one band of rows of all frames. Only reading in order makes it read ahead, so a sample stays cheap."""

    def __init__(self, frames: Frames) -> None:
        self.frames = frames
        count, rows, bins = frames.shape
        self.shape = (rows, count, bins)
        self.row_bytes = bins * frames.dtype.itemsize
        self.band = 0, np.empty((count, 0, bins), frames.dtype)

    def _most_rows(self, views: int) -> int:
        return max(1, BAND_BYTES // (views * self.row_bytes))

    def read(self, start: int, stop: int, views: Views) -> Slices:
        rows, count, _ = self.shape
        part, numbers, row = empty_part(self.shape, start, stop, views), np.arange(count)[views], start
        while row < stop and numbers.size:
            first, band = self.band
            end = first + band.shape[1]
            if first <= row < end:
                values = band[views, row - first : stop - first]
            elif 2 * len(numbers) < count:
                values = self.frames.read(numbers, row, min(stop, row + self._most_rows(len(numbers))))
            else:
                height = min(max(stop - row, GROWTH * band.shape[1] * (row == end)), self._most_rows(count))
                self.band = row, self.frames.read(np.arange(count), row, min(row + height, rows))
                continue
            part[row - start : row - start + values.shape[1]] = values.swapaxes(0, 1)
            row += values.shape[1]
        return part


def row_stack(frames: Frames) -> LazyStack:
    """(rows, frames, bins)."""
    cache = RowCache(frames)
    return LazyStack.by_views(cache.shape, cache.read)


def field_stack(frames: Frames | None) -> LazyStack | None:
    """The stack of flats or darks, if there are any."""
    return row_stack(frames) if frames else None
