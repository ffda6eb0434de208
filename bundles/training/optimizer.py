"""Muon for convolutional networks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

EPSILON = 1e-16  # losses here go down to 1e-6, whose gradients torch's default would swamp


def _matrix(weight: Tensor) -> Tensor:
    """A kernel as (outputs, all else), in the order that channels-last memory has."""
    return weight.movedim(1, -1).flatten(1)


class Muon:
    """torch's Muon on each kernel as a matrix, and Adam on what is too narrow to be orthogonalised.

    Muon's steps are scaled to Adam's size, so one learning rate serves both.
    """

    def __init__(self, params: Iterable[Tensor], lr: float = 1e-3, weight_decay: float = 0.01) -> None:
        kernels: list[Tensor] = []
        rest: list[Tensor] = []
        for weight in params:
            (kernels if weight.ndim > 1 and min(weight.shape[:2]) > 1 else rest).append(weight)
        # torch's Muon takes matrices only. It steps a stand-in for each kernel, which holds the change.
        self.changes = {kernel: torch.zeros_like(_matrix(kernel.detach())) for kernel in kernels}
        self.weight_decay = weight_decay
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.Muon(
                [{"params": list(self.changes.values())}],
                lr,
                weight_decay=0,
                eps=EPSILON,
                adjust_lr_fn="match_rms_adamw",
            ),
            torch.optim.Adam([{"params": rest}], lr, betas=(0.9, 0.99), eps=EPSILON, foreach=True),
        ]

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for part in self.parts for group in part.param_groups]

    @torch.no_grad()
    def step(self) -> None:
        for kernel, change in self.changes.items():
            change.zero_().grad = None if kernel.grad is None else _matrix(kernel.grad)
        for part in self.parts:
            part.step()
        for kernel, change in self.changes.items():
            kernel.mul_(1 - self.weight_decay * self.param_groups[0]["lr"])
            kernel.movedim(1, -1).add_(change.view(kernel.movedim(1, -1).shape))

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self.parts]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for part, saved in zip(self.parts, state["parts"], strict=True):
            part.load_state_dict(saved)
