"""Scores a stream of slabs against the images that they should equal."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from sparsect import Scan, Volume
from sparsect.quality.metrics import score
from sparsect.simulation import benchmark_truth
from sparsect.stack import Slices


class Scored(NamedTuple):
    image: Tensor
    truth: Tensor
    metrics: dict[str, float]


@contextmanager
def unlogged_warnings() -> Iterator[None]:
    """For a caller that shows a reconstruction's warnings itself, or that scores half-trained networks."""
    notes = logging.getLogger("sparsect")
    level = notes.level
    notes.setLevel(logging.ERROR)
    try:
        yield
    finally:
        notes.setLevel(level)


def benchmark_slices(scan: Scan) -> slice:
    """Those that the benchmark scores: all, or the middle three quarters of a cone beam's."""
    left_out = scan.shape[0] // 8 if scan.is_cone_beam else 0
    return slice(left_out, scan.shape[0] - left_out)


def scored_slices(slabs: Iterable[Slices], volume: Volume, benchmark: bool) -> Iterator[Scored]:
    done = 0
    for slab in slabs:
        images, truths = torch.tensor(slab), torch.tensor(volume.stack[done : done + len(slab)])
        truths = benchmark_truth(truths, volume.spacing_mm) if benchmark else truths
        scores = score(images, truths)
        for index, pair in enumerate(zip(images, truths, strict=True)):
            yield Scored(*pair, {name: values[index].item() for name, values in scores.items()})  # type: ignore[call-arg, arg-type, misc]
        done += len(slab)
