"""Stacks of slices that are read or computed a slab at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

MAX_SLICES = 32_767  # the most that NIfTI can hold
SLAB_VALUES = 2**22

Slices = NDArray[np.float32]


@dataclass(frozen=True)
class LazyStack:
    """Stands in for a (slices, height, width) array, of which only `stack[start:stop]` is ever in memory."""

    shape: tuple[int, ...]
    read: Callable[[int, int], Slices]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: slice) -> Slices:
        start, stop, _ = chosen.indices(len(self))
        return self.read(start, stop)


Stack = LazyStack | NDArray[Any]


def slabs(stack: Stack) -> Iterator[Slices]:
    step = max(1, SLAB_VALUES // (stack.shape[1] * stack.shape[2]))
    for start in range(0, len(stack), step):
        yield stack[start : start + step]


def check_size(name: object, shape: tuple[int, ...], max_side: int) -> None:
    """Refuse, from a header alone, a stack that is empty or past the limits."""
    if min(shape) < 1:
        raise InputError(f"{name} is empty: its shape is {shape}.")
    if shape[0] > MAX_SLICES or max(shape[1:]) > max_side:
        raise InputError(f"{name} has shape {shape}; the limit is {MAX_SLICES} slices of {max_side} × {max_side}.")
