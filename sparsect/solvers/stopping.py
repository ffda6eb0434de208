"""When an iteration has converged."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from .sums import problem_mean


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


def _mean_square(change: Tensor, region: Tensor | None) -> Tensor:
    if region is None:
        return problem_mean(change.square_())
    return problem_mean(change.square_().mul_(region)) * (region.numel() / max(1, int(region.count_nonzero())))


def converge(iterates: Iterable[Tensor], rule: StoppingRule) -> Tensor:
    """Each problem's first iterate that meets the rule, so that the others in its batch do not show.

    `iterates` begins with the starting point, and yields a new tensor after each step.
    """
    steps = enumerate(islice(iterates, rule.most + 1))
    _, result = next(steps)
    solved = result.new_zeros(len(result), *[1] * (result.ndim - 1), dtype=torch.bool)
    any_solved = False
    for step, iterate in steps:
        if (rule.fewest - step) % rule.interval and step < rule.most:
            continue
        earlier, result = result, torch.where(solved, result, iterate) if any_solved else iterate
        if step >= rule.fewest:
            # Written so that NaN stops too.
            solved = solved | ~(_mean_square((result - earlier).detach(), rule.region) > rule.tolerance**2)
            count = int(solved.sum())
            any_solved = count > 0
            if count == len(solved):
                break
    return result
