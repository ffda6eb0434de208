"""The client's side of a run on workers."""

import inspect
import logging
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import cloudpickle
import torch
from distributed import Client

from sparsect import InputError, Method, Reconstruction, Volume, __version__
from sparsect.devices import Device, check_device_name, choose_device
from sparsect.reconstruction import Tally

from .blocks import BlockStore
from .cluster import join_cluster, local_cluster
from .dispatch import Dispatcher
from .fingerprint import fingerprint
from .recipe import Recipe, Stamps, stamps_of
from .worker import Order, reconstruct_block

log = logging.getLogger("sparsect")


def _code_stamps(method: Method) -> Stamps:
    """A class of the user's own can change while its name and the release stay."""
    parts = [method, *method.modules()] if isinstance(method, torch.nn.Module) else [method]
    modules = {sys.modules.get(kind.__module__) for part in parts for kind in inspect.getmro(type(part))}
    return stamps_of(sorted(Path(file) for module in modules if (file := getattr(module, "__file__", None))))


@dataclass
class SharedJob:
    """`job` on this many new `workers`, or on those of a `scheduler`. `device` is theirs, if not the job's."""

    job: Reconstruction
    workers: int | None
    scheduler: Any = None
    device: Device = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise InputError("Give either --workers, to start them here, or the --scheduler that has some.")
        if self.scheduler is None and not (isinstance(self.workers, int) and self.workers >= 1):
            raise InputError(f"workers must be a whole number from 1, not {self.workers!r}.")
        if not (recipe := getattr(self.job, "recipe", None)):
            raise InputError(
                "Workers open the scan themselves, and cannot share this one's open files. "
                "Give `prepare` the path, or a Scan whose stack is an array."
            )
        self.recipe: Recipe = recipe if self.device is None else recipe._replace(device=self.device)
        (choose_device if self.scheduler is None else check_device_name)(self.recipe.device)
        self._check_inputs()
        self.blocks = self.job.stream().blocks(self.job.wanted)

    def _check_inputs(self) -> None:
        if stamps_of(Path(name) for name, *_ in self.recipe.stamps) != self.recipe.stamps:
            raise InputError("The scan's files have changed since they were opened; run it again.")

    def store_in(self, folder: Path, volumes: Sequence[Volume], pyramids: Sequence[bool]) -> BlockStore:
        """Only the same command on the same files and weights finds the same store. Its workers may be others."""
        job = self.job
        inputs = self.recipe, job.method, _code_stamps(job.method), job.fall_back, self.blocks, list(pyramids)
        store = BlockStore(folder / fingerprint(__version__, *inputs), len(volumes), job.wanted.start)
        store.lay_out(volumes, pyramids)
        return store

    @contextmanager
    def _order(self, store: BlockStore) -> Iterator[Path]:
        """Its name is new, since workers remember the last one that they opened."""
        job, file = self.job, store.folder / f"order-{uuid4().hex}.pickle"
        method = deepcopy(job.method).cpu() if isinstance(job.method, torch.nn.Module) else job.method
        place = BlockStore(store.folder, store.layers, store.first)
        order = Order(
            self.recipe,
            cloudpickle.dumps(method),
            job.slab_size,
            job.fall_back,
            job.slices,
            job.shape,
            place,
            __version__,
        )
        try:
            file.write_bytes(cloudpickle.dumps(order))
            yield file
        finally:
            file.unlink(missing_ok=True)

    def _cluster(self, blocks: int) -> tuple[AbstractContextManager[Client], int | None]:
        """And each worker's share of this process's threads."""
        if not self.workers:
            return join_cluster(self.scheduler), None
        workers = min(self.workers, blocks)
        threads = max(1, torch.get_num_threads() // workers)
        return local_cluster(workers, threads), threads

    def run(self, store: BlockStore, take: Callable[[range], object], progress: Callable[[int], object]) -> None:
        """`take` gets each block in order once it is in `store`. `progress` counts slices as they are finished."""
        tallies: dict[range, Tally] = {block: tally for block in self.blocks if (tally := store.tally(block))}
        if tallies:
            log.info("Going on from %d of %d blocks in %s.", len(tallies), len(self.blocks), store.folder.parent)
            progress(sum(map(len, tallies)))
        ahead = deque(self.blocks)
        if missing := [block for block in self.blocks if block not in tallies]:
            cluster, threads = self._cluster(len(missing))
            with self._order(store) as order, cluster as client:
                dispatcher = Dispatcher(client, partial(reconstruct_block, order, threads=threads), missing)
                while len(tallies) < len(self.blocks):
                    for block, tally in dispatcher.finished(wait=ahead[0] not in tallies).items():
                        tallies[block] = tally
                        progress(len(block))
                    if ahead[0] in tallies:
                        take(ahead.popleft())
        self._check_inputs()
        for block in ahead:
            take(block)
        self.job.conclude(tallies.values())
