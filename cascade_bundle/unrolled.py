"""The second stage of training: several stages at once on whole slices, with gradients through the corrections.

A step that was trained alone does what is best for its own image. Here it learns what is best some stages later.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparsect.methods.measurements import Measurements

from .cascade import Cascade
from .estimate import Estimate, Step
from .training import CascadeLoss, error_weights, lesson, measured, with_slab


class Window(NamedTuple):
    """The stages to learn from, by number and grid, and the estimate that the ones before them left."""

    stages: list[tuple[int, Measurements]]
    estimate: Estimate


class Windows:
    """Runs the current network on a sample up to a random window of `length` stages.

    The share `unsplit` of small scans stays on its own grid, as a cheap stand-in for large ones.
    """

    in_worker = staticmethod(with_slab)

    def __init__(self, network: Cascade, length: int = 4, blind: float = 0.3, unsplit: float = 0.3) -> None:
        self.network, self.length, self.blind, self.unsplit = network, length, blind, unsplit

    def __call__(self, sample: dict[str, Any]) -> Iterator[dict[str, Any]]:
        data, truths = measured(sample, self.blind)
        split = bool(torch.rand(()) >= self.unsplit)
        everything, stages = range(len(truths)), list(enumerate(self.network.grids(data, split)))
        # The first and the last stage lie in the fewest windows, so those are drawn twice as often.
        latest = max(len(stages) - self.length, 0)
        first = int(torch.randint(-1, latest + 2, ()).clamp(0, latest))
        estimate = self.network.start(data, everything)
        for stage, grid in stages[:first]:
            estimate = Estimate.of(self.network.steps(grid, estimate, everything, stage))
        window = Window(stages[first : first + self.length], estimate)
        yield {"input": window, "target": truths, "weight": error_weights(data, truths)}


def _steps(window: Window, network: Cascade) -> list[Step]:
    stages, estimate = window
    network.reduced_precision = torch.is_autocast_enabled(estimate.image.device.type)  # as the trainer was told
    taken = []
    for stage, grid in stages:
        taken.append(Step.joined(network.steps(grid, estimate, range(len(grid.water)), stage)))
        estimate = Estimate.of(taken[-1:])
    return taken


def unroll(windows: list[Window], network: Cascade) -> list[list[Step]]:
    """The inferer: for each window, each stage's step."""
    return [_steps(window, network) for window in windows]


class UnrolledLoss(CascadeLoss):
    """The loss of every stage of each window. Images before the last count `on_the_way`.

    A scan counts by its pixels, since a small one's gradient is the noisier.
    """

    def __init__(self, spread_weight: float = 0.05, on_the_way: float = 0.1) -> None:
        super().__init__(spread_weight)
        self.on_the_way = on_the_way

    def _of_stage(self, step: Step, truths: Tensor, weights: Tensor) -> dict[str, Tensor]:
        step = step.binned(truths.shape)
        outputs = (step.image - step.corrected) / step.typical, (step.spread / step.typical).log()
        return super().forward(torch.stack(outputs, 1), lesson(step, truths, weights))

    def _of_window(self, steps: list[Step], truths: Tensor, weights: Tensor) -> Tensor:
        *earlier, last = (self._of_stage(step, truths, weights) for step in steps)
        image = last["image"] + self.on_the_way * sum(terms["image"] for terms in earlier)
        return torch.stack([image, last["spread"] + sum(terms["spread"] for terms in earlier)])

    def forward(self, output: list[list[Step]], batch: dict[str, Any]) -> dict[str, Tensor]:  # type: ignore[override]
        losses = torch.stack(list(map(self._of_window, output, batch["target"], batch["weight"])))
        shares = losses.new_tensor([truths.numel() for truths in batch["target"]])
        return dict(zip(("image", "spread"), (losses * (shares / shares.sum())[:, None]).sum(0), strict=True))
