"""Stacks of slices that are read or computed a slab at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO, Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .errors import InputError

MAX_SLICES = 32_767  # the most that NIfTI can hold
SLAB_VALUES = 2**22

Slices = NDArray[np.float32]
Views = slice | NDArray[np.intp]
ALL = slice(None)


@dataclass(frozen=True)
class LazyStack:
    """Stands in for a (slices, height, width) array, of which only `stack[start:stop]` is ever in memory.

    Sinograms that can give some of their views without reading the others have `read_views(start, stop, views)`.
    """

    shape: tuple[int, ...]
    read: Callable[[int, int], Slices]
    read_views: Callable[[int, int, Views], Slices] | None = None

    @classmethod
    def by_views(cls, shape: tuple[int, ...], read_views: Callable[[int, int, Views], Slices]) -> Self:
        return cls(shape, lambda start, stop: read_views(start, stop, ALL), read_views)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: slice) -> Slices:
        start, stop, _ = chosen.indices(len(self))
        return self.read(start, stop)


Stack = LazyStack | NDArray[Any]


def spread_numbers(count: int, most: int) -> NDArray[np.intp]:
    """Up to `most` evenly spread numbers below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(most, count)).round().astype(np.intp)


def slab_ranges(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[int, int]]:
    step = max(1, SLAB_VALUES // (shape[1] * shape[2]))
    return ((low, min(low + step, stop)) for low in range(start, stop, step))


def slabs(stack: Stack) -> Iterator[Slices]:
    return (stack[low:high] for low, high in slab_ranges(stack.shape, 0, len(stack)))


def empty_part(shape: tuple[int, ...], start: int, stop: int, views: Views) -> Slices:
    """Room for these rows and views of sinograms that have `shape`."""
    return np.empty((max(stop - start, 0), len(np.arange(shape[1])[views]), shape[2]), np.float32)


def read_part(stack: Stack, start: int, stop: int, views: Views = ALL) -> Slices:
    """`stack[start:stop, views]`, with no more than a slab in memory beside it."""
    if not isinstance(stack, LazyStack):
        return stack[start:stop, views].astype(np.float32, copy=False)
    if stack.read_views:
        return stack.read_views(start, stop, views)
    part = empty_part(stack.shape, start, stop, views)
    for low, high in slab_ranges(stack.shape, start, stop):
        part[low - start : high - start] = stack[low:high][:, views]
    return part


def scratch_file() -> IO[bytes]:
    """Room on disk for what is too large for memory. It is gone with its last reference, or with the process."""
    return TemporaryFile()


def mapped_part(
    file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: DTypeLike, start: int, stop: int, views: Views
) -> Slices:
    """These rows and views of the array at `offset` in `file`. A mapping counts as memory, so each lasts one row."""
    part, row_bytes = empty_part(shape, start, stop, views), shape[1] * shape[2] * np.dtype(dtype).itemsize
    for number, row in enumerate(part, start):
        row[:] = np.memmap(file, np.dtype(dtype), "r", offset + number * row_bytes, shape[1:])[views]
    return part


def check_size(name: object, shape: tuple[int, ...], max_side: int) -> None:
    """Refuse, from a header alone, a stack that is empty or past the limits."""
    if min(shape) < 1:
        raise InputError(f"{name} is empty: its shape is {shape}.")
    if shape[0] > MAX_SLICES or max(shape[1:]) > max_side:
        raise InputError(f"{name} has shape {shape}; the limit is {MAX_SLICES} slices of {max_side} × {max_side}.")
