"""Training samples as a function of their number, so that workers and resumed runs see the same ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from sparsect import ConeBeam, InputError
from sparsect_transforms.scans import TRAINING_IS_2D

from .split import Split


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
        if hasattr(self.transform, "set_random_state"):
            self.transform.set_random_state(int(random.integers(2**31)))
        sample = self.transform(sample)
        if isinstance(sample.get("geometry"), ConeBeam) and not self.cones:
            raise InputError(TRAINING_IS_2D)
        return sample
