"""When an iteration has converged."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from .sums import problem_mean

STEPS_BETWEEN_WAITS = 4  # on a GPU, which runs dry whenever it is asked whether all problems are solved


@dataclass(frozen=True)
class StoppingRule:
    """A problem is solved once its iterate moves by no more than `tolerance` (RMS) over `interval` steps.

    It takes at least `fewest` steps. `most` ends an iteration that never settles.
    A `region` is a mask of the elements that count.
    """

    tolerance: Tensor | float
    fewest: int = 1
    most: int = 1000
    interval: int = 1
    region: Tensor | None = None

    @classmethod
    def after(cls, steps: int) -> "StoppingRule":
        return cls(0.0, steps, steps, steps)


def _mean_square_in(region: Tensor | None) -> Callable[[Tensor], Tensor]:
    if region is None:
        return lambda change: problem_mean(change.square_())
    scale = region.numel() / max(1, int(region.count_nonzero()))
    return lambda change: problem_mean(change.square_().mul_(region)) * scale


def converge(iterates: Iterable[Tensor], rule: StoppingRule) -> Tensor:
    """Each problem's first iterate that meets the rule, so that the others in its batch do not show.

    `iterates` begins with the starting point, and yields a new tensor after each step. A GPU may take a few
    more steps than the CPU, and these do not show either.
    """
    steps, mean_square = enumerate(islice(iterates, rule.most + 1)), _mean_square_in(rule.region)
    _, result = next(steps)
    solved = result.new_zeros(len(result), *[1] * (result.ndim - 1), dtype=torch.bool)
    next_wait, between_waits = rule.fewest, 1 if result.is_cpu else STEPS_BETWEEN_WAITS
    for step, iterate in steps:
        if (rule.fewest - step) % rule.interval and step < rule.most:
            continue
        earlier, result = result, torch.where(solved, result, iterate) if step > rule.fewest else iterate
        if step >= rule.fewest:
            # Written so that NaN stops too.
            solved = solved | ~(mean_square((result - earlier).detach()) > rule.tolerance**2)
        if next_wait <= step < rule.most:
            if solved.all():
                break
            next_wait = step + between_waits
    return result
