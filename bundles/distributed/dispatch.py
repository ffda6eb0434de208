"""Hands blocks to workers in stretches of neighbours, since readers fetch a band of detector rows at a time."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from uuid import uuid4

from distributed import Client, Future, KilledWorker

from sparsect.reconstruction import Tally

log = logging.getLogger("sparsect")

LONGEST_STRETCH = 32  # blocks, which lets a file be written while later ones are computed
PATIENCE_S = 1.0  # before looking for workers that have joined


class Dispatcher:
    """One task for each block. Dask moves the tasks of a worker that dies, or that falls behind, to another."""

    def __init__(self, client: Client, task: Callable[[range], Tally], blocks: Iterable[range]) -> None:
        self.client, self.task, self.waiting = client, task, deque(blocks)
        self.running: dict[Future, tuple[range, str]] = {}
        self.ended: SimpleQueue[Future] = SimpleQueue()
        if not client.nthreads():
            log.info("Waiting for the scheduler's first worker.")

    def _submit(self, block: range, worker: str) -> None:
        key, place = f"block-{uuid4().hex}", {"workers": worker, "allow_other_workers": True}
        future = self.client.submit(self.task, block, key=key, priority=-block.start, **place)
        self.running[future] = block, worker
        future.add_done_callback(self.ended.put)

    def _hand_out(self) -> None:
        workers, load = self.client.nthreads(), Counter(worker for _, worker in self.running.values())
        for worker in workers:
            # While there is enough for all, a worker gets more before it runs out. Stretches shrink towards the end.
            if load[worker] <= (len(self.waiting) >= len(workers)):
                for _ in range(min(LONGEST_STRETCH, math.ceil(len(self.waiting) / (2 * len(workers))))):
                    self._submit(self.waiting.popleft(), worker)

    def _result(self, future: Future) -> tuple[range, Tally]:
        block, _ = self.running.pop(future)
        try:
            return block, future.result()
        except KilledWorker:
            raise ChildProcessError(
                f"Every worker that took slices {block.start} to {block.stop - 1} died, perhaps for lack of memory. "
                "Use fewer workers on each machine, or a smaller --slab-size."
            ) from None
        except CancelledError:
            raise ConnectionError("The scheduler has stopped, or has cancelled this run's tasks.") from None

    def finished(self, wait: bool) -> dict[range, Tally]:
        """Keep the workers busy, and return the blocks that they have finished since the last call."""
        if self.waiting:
            self._hand_out()
        ended: list[Future] = []
        with suppress(Empty):
            while True:
                ended.append(self.ended.get(wait and not ended, PATIENCE_S))
        return dict(map(self._result, ended))
