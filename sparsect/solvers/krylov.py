"""Krylov iterations for a symmetric positive operator. They go on for ever; `converge` ends them."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from .preconditioners import Operator
from .sums import TINY, inner


def conjugate_gradients(operator: Operator, target: Tensor, precondition: Operator) -> Iterator[Tensor]:
    """The iterates of `operator(x) = target`, from zero."""
    solution, residual, last = torch.zeros_like(target), target, None
    while True:
        yield solution
        direction = precondition(residual)
        energy = inner(residual, direction)
        if last:
            direction = torch.addcmul(direction, last[0], energy / (last[1] + TINY))
        last, mapped = (direction, energy), operator(direction)
        length = energy / (inner(direction, mapped) + TINY)
        solution, residual = torch.addcmul(solution, direction, length), torch.addcmul(residual, mapped, -length)


def conjugate_residuals(
    operator: Callable[[Tensor], tuple[Tensor, Tensor]], target: Tensor, precondition: Operator, start: Tensor
) -> Iterator[Tensor]:
    """Solves M z = `target` from zero, and yields `start` + B z. `operator(z)` returns both M z and B z.

    Unlike conjugate gradients it cannot overshoot on the part of `target` where M is nearly singular.
    """
    solution, residual, last = start, precondition(target), None
    while True:
        yield solution
        mapped, change = operator(residual)
        energy = inner(residual, mapped)
        if last:
            momentum = energy / (last[2] + TINY)
            mapped, change = mapped.addcmul_(last[0], momentum), change.addcmul_(last[1], momentum)
        last, shaped = (mapped, change, energy), precondition(mapped)
        length = energy / (inner(mapped, shaped) + TINY)
        solution, residual = torch.addcmul(solution, change, length), residual - length * shaped
