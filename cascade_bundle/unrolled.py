"""The second stage of training: several stages at once on whole slices, with gradients through the corrections.

A step that was trained alone does what is best for its own image. Here it learns what is best some stages later.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import default_collate

from sparsect.methods.measurements import Measurements

from .cascade import Cascade
from .estimate import Estimate, Step
from .training import CascadeLoss, error_weights, lesson, measured


class Window(NamedTuple):
    """The `stages` to learn from, and the estimate that the ones before them left."""

    data: Measurements
    estimate: Estimate
    stages: range


class Windows:
    """Runs the current network on a sample up to a random window of `length` stages."""

    def __init__(self, network: Cascade, length: int = 4, blind: float = 0.3) -> None:
        self.network, self.length, self.blind = network, length, blind

    def __call__(self, sample: dict[str, Any]) -> Iterator[dict[str, Any]]:
        data, truths = measured(sample, self.blind)
        everything, stages = range(len(truths)), range(self.network.stage_count(data))
        # The first and the last stage lie in the fewest windows, so those are drawn twice as often.
        latest = max(len(stages) - self.length, 0)
        first = int(torch.randint(-1, latest + 2, ()).clamp(0, latest))
        estimate = self.network.start(data, everything)
        for stage in stages[:first]:
            estimate = Estimate.of(self.network.steps(data, estimate, everything, stage))
        window = Window(data, estimate, stages[first : first + self.length])
        yield {"input": window, "target": truths, "weight": error_weights(data, truths)}


def _steps(window: Window, network: Cascade) -> list[list[Step]]:
    data, estimate, stages = window
    network.reduced_precision = torch.is_autocast_enabled(data.water.device.type)  # as the trainer was told
    taken = []
    for stage in stages:
        taken.append(list(network.steps(data, estimate, range(len(data.water)), stage)))
        estimate = Estimate.of(taken[-1])
    return taken


def unroll(windows: list[Window], network: Cascade) -> list[list[list[Step]]]:
    """The inferer: for each window, each stage's step for each slice."""
    return [_steps(window, network) for window in windows]


class UnrolledLoss(CascadeLoss):
    """The loss of every stage of each window. Images before the last count `on_the_way`.

    A scan counts by its pixels, since a small one's gradient is the noisier.
    """

    def __init__(self, spread_weight: float = 0.05, on_the_way: float = 0.1) -> None:
        super().__init__(spread_weight)
        self.on_the_way = on_the_way

    def _of_stage(self, steps: list[Step], truths: Tensor, weights: Tensor) -> dict[str, Tensor]:
        outputs = [
            torch.stack([(step.image - step.corrected) / step.typical, (step.spread / step.typical).log()])
            for step in steps
        ]
        return super().forward(torch.stack(outputs), default_collate(list(map(lesson, steps, truths, weights))))

    def _of_window(self, stages: list[list[Step]], truths: Tensor, weights: Tensor) -> Tensor:
        *earlier, last = (self._of_stage(steps, truths, weights) for steps in stages)
        image = last["image"] + self.on_the_way * sum(terms["image"] for terms in earlier)
        return torch.stack([image, last["spread"] + sum(terms["spread"] for terms in earlier)])

    def forward(self, output: list[list[list[Step]]], batch: dict[str, Any]) -> dict[str, Tensor]:  # type: ignore[override]
        losses = torch.stack(list(map(self._of_window, output, batch["target"], batch["weight"])))
        shares = losses.new_tensor([truths.numel() for truths in batch["target"]])
        return dict(zip(("image", "spread"), (losses * (shares / shares.sum())[:, None]).sum(0), strict=True))
