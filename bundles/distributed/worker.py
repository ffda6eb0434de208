"""What runs on a worker. A task names its order and its block, and only the block's tally comes back."""

import pickle
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import torch
from distributed import get_worker

from sparsect import InputError, Reconstruction, __version__
from sparsect.devices import Device, choose_device
from sparsect.reconstruction import Piece, Tally

from ..methods import import_beside
from ..scoring import unlogged_warnings
from .blocks import BlockStore
from .recipe import Recipe

# A scan's readers keep their place in its files, so a worker's threads go to one block at a time.
_one_at_a_time = threading.Lock()


class Order(NamedTuple):
    """All that the workers need. It lies in the private folder, where a worker that joins late finds it too."""

    recipe: Recipe
    method: bytes  # still pickled, since its class may lie beside the overlay
    slab_size: int | None
    fall_back: bool
    slices: slice
    shape: tuple[int, ...]
    store: BlockStore
    release: str


def _own_device(device: Device, name: object) -> torch.device:
    """Workers that we start are numbered, and take the machine's GPUs in turn."""
    chosen = choose_device(device)
    if chosen.type == "cuda" and chosen.index is None and isinstance(name, int):
        return torch.device("cuda", name % torch.cuda.device_count())
    return chosen


@lru_cache(maxsize=1)
def _open(file: Path) -> tuple[Order, Callable[[range], tuple[Piece, Tally]]]:
    if not file.exists():
        raise InputError(f"A worker cannot see {file.parent}. Put the scan and the output where all machines do.")
    order: Order = pickle.loads(file.read_bytes())
    if order.release != __version__:
        raise InputError(f"A worker has sparsect {__version__}, and this machine {order.release}; install the same.")
    recipe = order.recipe
    if recipe.overlay:
        import_beside(recipe.overlay)
    device, method = _own_device(recipe.device, get_worker().name), pickle.loads(order.method)
    with unlogged_warnings():  # the client has shown them
        job = Reconstruction(recipe.open_scan(), method, device, order.slab_size, order.fall_back, order.slices)
    if job.shape != order.shape:
        raise InputError(f"A worker finds a scan for {job.shape} where this machine finds one for {order.shape}.")
    return order, job.solver(job.stream())


def reconstruct_block(file: Path, block: range, threads: int | None) -> Tally:
    """Without `threads`, it takes as many as the worker was started with."""
    with _one_at_a_time:
        torch.set_num_threads(threads or get_worker().state.nthreads)
        order, solve = _open(file)
        # Dask repeats a finished task if its worker died before the client had the tally.
        if (tally := order.store.tally(block)) is None:
            piece, tally = solve(block)
            if file.exists():  # or else the run has ended meanwhile, and may have removed its folder
                order.store.write(block, piece, tally)
        return tally
