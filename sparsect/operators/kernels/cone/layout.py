"""Volumes and views with z innermost, and with zeros all round, so that interpolation needs no bounds.

An array (z, a, b) becomes columns (a + 2, b + 2, stride), and its values lie at `[1:-1, 1:-1, MARGIN : MARGIN + z]`.
"""

import math

import torch
from torch import Tensor

from ..memory import aligned_zeros

MARGIN = 32  # zeros before each column, which also serve as those after the previous one
LINE = 16  # values in a cache line, and in the widest vector


def zero_columns(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Columns for an array of `shape`, which is (z, a, b)."""
    depth, height, width = shape
    # An odd number of cache lines, so that neighbouring columns do not compete for one cache set.
    padded = height + 2, width + 2, (math.ceil((MARGIN + depth) / LINE) | 1) * LINE
    if like.is_cuda:
        return like.new_zeros(padded)
    # NumPy asks for huge pages, which spares a volume most of its page faults.
    return torch.from_numpy(aligned_zeros(math.prod(padded), like.numpy().dtype).reshape(padded))


def inside(columns: Tensor, depth: int, chosen: slice) -> Tensor:
    """`array[:, chosen]` of the array that `columns` hold, as a view."""
    return columns[1:-1, 1:-1, MARGIN : MARGIN + depth][chosen].permute(2, 0, 1)
