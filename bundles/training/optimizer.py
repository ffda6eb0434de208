"""Muon for convolutional networks, and the default schedule of the learning rate."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from sparsect.methods.network import grown

from .distributed import processes

EPSILON = 1e-16  # losses here go down to 1e-6, whose gradients torch's default would swamp
ADAM_BETAS = (0.9, 0.99)


def _matrix(weight: Tensor) -> Tensor:
    """A kernel as (outputs, all else), in the order that channels-last memory has."""
    return weight.movedim(1, -1).flatten(1)


class Muon(Optimizer):
    """torch's Muon on each kernel as a matrix, and Adam on what is too narrow to be orthogonalised.

    Muon's steps are scaled to Adam's size, so one learning rate serves both.
    """

    def __init__(self, params: Any, lr: float = 1e-3, weight_decay: float = 0.01, momentum: float = 0.95) -> None:
        # torch's Muon takes matrices only. It steps a stand-in for each kernel, which holds the change.
        self.changes: dict[Tensor, Tensor] = {}
        self.parts: list[Optimizer] = []  # a Muon and an Adam for each group
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        weights = param_group["params"]
        kernels = [weight for weight in weights if weight.ndim > 1 and min(weight.shape[:2]) > 1]
        self.changes |= {kernel: torch.zeros_like(_matrix(kernel.detach())) for kernel in kernels}
        stand_ins = [{"params": [self.changes[kernel] for kernel in kernels]}]
        rest = [{"params": [weight for weight in weights if weight not in self.changes]}]
        self.parts += [
            torch.optim.Muon(stand_ins, weight_decay=0, eps=EPSILON, adjust_lr_fn="match_rms_adamw"),
            torch.optim.Adam(rest, betas=ADAM_BETAS, eps=EPSILON, foreach=True),
        ]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group, muon, adam in zip(self.param_groups, self.parts[::2], self.parts[1::2], strict=True):
            self._step_group(group, muon, adam)
        return loss

    @torch.no_grad()
    def _step_group(self, group: dict[str, Any], muon: Optimizer, adam: Optimizer) -> None:
        muon.param_groups[0].update(lr=group["lr"], momentum=group["momentum"])
        adam.param_groups[0].update(lr=group["lr"])
        kernels = [weight for weight in group["params"] if weight in self.changes and weight.grad is not None]
        for kernel in kernels:
            self.changes[kernel].zero_().grad = _matrix(kernel.grad)
        muon.step()
        adam.step()
        muon.zero_grad()
        for kernel in kernels:
            kernel.mul_(1 - group["weight_decay"] * group["lr"])
            kernel.movedim(1, -1).add_(self.changes[kernel].view(kernel.movedim(1, -1).shape))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"parts": [part.state_dict() for part in self.parts]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(super().state_dict() | state_dict)  # release 0.2 saved the parts alone
        for part, saved in zip(self.parts, state_dict["parts"], strict=True):
            part.load_state_dict(saved)
            for weight, state in part.state.items():  # its layer may have grown since
                state |= {name: grown(moment, weight.shape) for name, moment in state.items() if moment.ndim}


class WarmupLinearDecay(LRScheduler):
    """Rises over the first `warm_up` share of `steps`, then falls linearly to zero.

    With n processes the batch is n times as large, and the rate √n times. Its state is its place alone, so a run
    that is resumed with more epochs follows the longer schedule.
    """

    def __init__(self, optimizer: Optimizer, steps: int, warm_up: float = 0.02) -> None:
        self.steps, self.warm_up = max(steps, 1), warm_up
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        done = (self.last_epoch + 0.5) / self.steps
        share = done / self.warm_up if done < self.warm_up else max(0, 1 - done) / (1 - self.warm_up)
        return [peak * processes() ** 0.5 * share for peak in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_epoch = state_dict["last_epoch"]
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate
