"""From samples to shuffled batches of patches."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import Randomizable
from monai.utils import MAX_SEED
from torch import Tensor
from torch.nn.functional import avg_pool2d
from torch.utils.data import DataLoader, Dataset, default_collate

Example = dict[str, Tensor]
FOCUS_CELL = 8


def _plain(items: dict[str, Any], device: Any) -> dict[str, Any]:
    """On `device`, and without the metadata that stock transforms attach, which slows every operation."""
    bare = {key: value.as_tensor() if isinstance(value, MetaTensor) else value for key, value in items.items()}
    return {key: value.to(device) if isinstance(value, Tensor) else value for key, value in bare.items()}


class PatchBatches:
    """One epoch's batches.

    `prepare` turns a sample into examples, and may use the network as it stands. If it has an `in_worker`, the
    loader's workers pass each sample through that first. An example's
    (channels, rows, columns) tensors are cut into `patches` patches of side `patch` (0: not cut), drawn
    where its `focus` map is high. That pays for one simulation with many steps. A patch's first row is a
    multiple of `row_step`. Patches wait in a shuffle buffer that is empty between epochs, so an epoch
    depends on nothing but weights and seeds.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        prepare: Callable[[dict[str, Any]], Iterable[Example]],
        steps: int,
        batch_size: int,
        patch: int = 96,
        patches: int = 16,
        buffer: int = 1024,
        workers: int = 0,
        device: Any = "cpu",
        row_step: int = 1,
    ) -> None:
        self.dataset, self.prepare, self.steps, self.batch_size = dataset, prepare, steps, batch_size
        self.patch, self.patches, self.buffer, self.workers, self.device = patch, patches, buffer, workers, device
        self.row_step, self.first_sample = row_step, 0

    def __len__(self) -> int:
        return self.steps

    def _cut(self, example: Example) -> Iterator[Example]:
        focus = example.pop("focus", None)
        if not self.patch:
            yield example
            return
        sides = torch.tensor(example["input"].shape[-2:])
        patch = sides.clamp(max=self.patch)
        centres = torch.rand(self.patches, 2) * sides
        if focus is not None:
            cells = avg_pool2d(focus[None].float(), FOCUS_CELL, ceil_mode=True)[0].cpu()
            drawn = torch.multinomial(cells.flatten() + 0.15 * cells.mean() + 1e-9, self.patches, replacement=True)
            centres = (
                torch.stack(torch.unravel_index(drawn, cells.shape), 1) + torch.rand(self.patches, 2)
            ) * FOCUS_CELL
        for row, left in (centres.long() - patch // 2).clamp(0 * sides, sides - patch).tolist():
            top = row - row % self.row_step
            window = slice(None), slice(top, top + self.patch), slice(left, left + self.patch)
            yield {key: value[window].clone() if value.ndim == 3 else value for key, value in example.items()}

    def _stream(self) -> Iterator[Example]:
        numbers: Any = count(self.first_sample)
        loader = DataLoader(
            self.dataset,
            None,
            sampler=numbers,
            num_workers=self.workers,
            collate_fn=getattr(self.prepare, "in_worker", dict),
            # Other workers would import all of torch in each epoch, and could not be sent a config's lambdas.
            multiprocessing_context="fork" if self.workers and sys.platform == "linux" else None,
            generator=torch.Generator(),  # which leaves the patches' random numbers alone
        )
        if isinstance(self.prepare, Randomizable):
            self.prepare.set_random_state(hash((self.first_sample, 0)) % MAX_SEED)
        for sample in loader:
            with torch.no_grad():
                examples = list(self.prepare(_plain(sample, self.device)))
            for example in examples:
                yield from self._cut(_plain(example, self.device))

    def __iter__(self) -> Iterator[Example]:
        stream = islice(self._stream(), self.steps * self.batch_size)
        waiting: list[Example] = []
        for _ in range(self.steps):
            waiting += islice(stream, max(self.buffer, self.batch_size) - len(waiting))
            drawn = sorted(torch.randperm(len(waiting))[: self.batch_size].tolist(), reverse=True)
            yield default_collate([waiting.pop(index) for index in drawn])


class WholeExamples(PatchBatches):
    """Uncut examples, prepared just before their step. They may hold more than tensors, so a batch holds lists.

    A step takes examples until their targets have `pixels` in all.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        prepare: Callable[[dict[str, Any]], Iterable[Example]],
        steps: int,
        workers: int = 0,
        device: Any = "cpu",
        pixels: int = 1,
    ) -> None:
        super().__init__(dataset, prepare, steps, 1, patch=0, workers=workers, device=device)
        self.pixels = pixels

    def __iter__(self) -> Iterator[dict[str, Any]]:
        stream = self._stream()
        for _ in range(self.steps):
            examples: list[Example] = []
            while sum(example["target"].numel() for example in examples) < self.pixels:
                examples.append(next(stream))
            yield {key: [example[key] for example in examples] for key in examples[0]}
