"""Detector frames as files store them: view by view, in their own number type."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...stack import scratch_file

Numbers = NDArray[np.intp]


@dataclass(frozen=True)
class Frames:
    """Stands in for a (frames, rows, columns) array, of which `read(numbers, low, high)` is `[numbers, low:high]`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Numbers, int, int], NDArray[Any]]

    def __len__(self) -> int:
        return self.shape[0]

    def whole(self, number: int) -> NDArray[Any]:
        return self.read(np.array([number]), 0, self.shape[1])[0]

    def spread(self, count: int, first: float = 0, last: float = 1) -> Numbers:
        """The numbers of up to `count` frames, evenly spread between two shares of the series."""
        return np.unique(np.rint(np.linspace(first, last, count) * (len(self) - 1))).astype(np.intp)

    def take(self, chosen: Numbers) -> "Frames":
        return Frames(
            (len(chosen), *self.shape[1:]), self.dtype, lambda numbers, low, high: self.read(chosen[numbers], low, high)
        )

    def bottom_up(self) -> "Frames":
        rows = self.shape[1]
        return Frames(
            self.shape, self.dtype, lambda numbers, low, high: self.read(numbers, rows - high, rows - low)[:, ::-1]
        )

    def quarter_turned(self) -> "Frames":
        """Turned anticlockwise, so that the lines from the top become the columns from the left."""
        count, rows, columns = self.shape

        def read(numbers: Numbers, low: int, high: int) -> NDArray[Any]:
            return np.rot90(self.read(numbers, 0, rows), axes=(1, 2))[:, low:high]

        return Frames((count, columns, rows), self.dtype, read).unpacked()

    def unpacked(self, chunk: tuple[int, ...] | None = None) -> "Frames":
        """The same frames, for a source that decodes a `chunk` of (frames, rows) at once, by default one whole frame.

        Each chunk is decoded when it is first needed, and is read from a scratch file from then on.
        """
        count, rows, columns = self.shape
        depth, height = chunk or (1, rows)
        done = np.zeros((-(-count // depth), -(-rows // height)), bool)
        scratch, lock, row_bytes = cache(scratch_file), Lock(), columns * self.dtype.itemsize

        def unpack(group: int, band: int) -> None:
            numbers, low = np.arange(group * depth, min((group + 1) * depth, count)), band * height
            for number, frame in zip(numbers.tolist(), self.read(numbers, low, min(low + height, rows)), strict=True):
                scratch().seek((number * rows + low) * row_bytes)
                scratch().write(np.ascontiguousarray(frame, self.dtype).data)
            done[group, band] = True

        def read(numbers: Numbers, low: int, high: int) -> NDArray[Any]:
            part, wanted = np.empty((len(numbers), high - low, columns), self.dtype), np.zeros_like(done)
            wanted[numbers // depth, low // height : -(-high // height)] = True
            with lock:
                for group, band in np.argwhere(wanted & ~done).tolist():
                    unpack(group, band)
                file: Any = scratch()
                for number, frame in zip(numbers.tolist(), part, strict=True):
                    file.seek((number * rows + low) * row_bytes)
                    file.readinto(frame)
            return part

        return Frames(self.shape, self.dtype, read)
