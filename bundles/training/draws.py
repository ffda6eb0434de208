"""Training samples as a function of their number, so that workers and resumed runs see the same ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from sparsect import ConeBeam, InputError
from sparsect_transforms.scans import TRAINING_IS_2D

from .split import Split


def _seeded(transform: Callable[..., Any], random: np.random.Generator) -> Callable[..., Any]:
    if hasattr(transform, "set_random_state"):
        transform.set_random_state(int(random.integers(2**31)))
    return transform


class SlabDraws(Dataset[dict[str, Any]]):
    """Sample n is up to `slices` consecutive training slices, around one drawn evenly from all of them.

    With probability `alone` it is that one slice. With `benchmark` every sample is marked for the benchmark's grid.
    A cone beam is refused unless the stage can learn from `cones`.
    """

    def __init__(
        self,
        split: Split,
        transform: Callable[..., Any],
        slices: int = 1,
        seed: int = 0,
        alone: float = 0.0,
        benchmark: bool = False,
        cones: bool = False,
    ) -> None:
        self.split, self.transform, self.slices, self.seed = split, transform, slices, seed
        self.alone, self.benchmark, self.cones = alone, benchmark, cones

    def __getitem__(self, number: int) -> dict[str, Any]:
        random, entries = np.random.default_rng([self.seed, number]), self.split.entries("train")
        sizes = np.array([entry.slices for entry in entries])
        entry = entries[random.choice(len(entries), p=sizes / sizes.sum())]
        volume, middle = entry.open(self.split.scratch), int(random.integers(entry.slices))
        run = next(run for run in volume.placement.runs() if middle in run)
        slices = 1 if random.random() < self.alone else self.slices
        start = max(run.start, min(middle - slices // 2, run.stop - slices))
        stop = min(start + slices, run.stop)
        sample: dict[str, Any] = {"image": volume.part(start, stop)} | ({"benchmark": True} if self.benchmark else {})
        if entry in self.split.low_dose:
            sample["low_dose"] = self.split.low_dose[entry].open(self.split.scratch).part(start, stop)
        sample = _seeded(self.transform, random)(sample)
        if isinstance(sample.get("geometry"), ConeBeam) and not self.cones:
            raise InputError(TRAINING_IS_2D)
        return sample


class JoinedSlabs(Dataset[dict[str, Any]]):
    """Each sample stacks `draws` of one size until it has `slices`, so that one scan is enough work for a GPU.

    `transform` then gets the stack, with the number of slices from each draw in `slabs`.
    """

    def __init__(self, draws: SlabDraws, transform: Callable[..., Any], slices: int) -> None:
        self.draws, self.transform, self.slices = draws, transform, slices

    def __getitem__(self, number: int) -> dict[str, Any]:
        images: list[torch.Tensor] = []
        while lacking := self.slices - sum(map(len, images)):
            drawn = self.draws[number * self.slices + len(images)]
            images.append(drawn["image"][:lacking])
        sample = {"image": torch.cat(images), "slabs": list(map(len, images)), "spacing_mm": drawn["spacing_mm"]}
        return _seeded(self.transform, np.random.default_rng([self.draws.seed, number, self.slices]))(sample)
