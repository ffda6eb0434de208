"""Sums over the axes of one problem. The leading axis counts independent problems."""

import torch
from torch import Tensor

TINY = 1e-30  # keeps an empty problem from dividing by zero


def problem_mean(values: Tensor) -> Tensor:
    """Each problem's mean. Its rows' means are summed in float64, so that the batch around it does not show."""
    rows = values.mean(-1, keepdim=True) if values.ndim > 2 and values.is_cpu else values  # a CPU would copy them all
    return rows.mean(tuple(range(1, values.ndim)), keepdim=True, dtype=torch.float64).to(values.dtype)


def inner(one: Tensor, other: Tensor) -> Tensor:
    """Each problem's inner product, per element. Step lengths are made of these, and carry no gradient."""
    return problem_mean(one.detach() * other.detach())
