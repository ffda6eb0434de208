"""Starts workers on this machine, or joins a scheduler."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import dask
from distributed import Client, LocalCluster

from sparsect import InputError

LOOPBACK = "127.0.0.1"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


@contextmanager
def _environment_kept() -> Iterator[None]:
    """Dask sets its workers' variables in this process, and leaves them."""
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def local_cluster(workers: int, threads: int) -> Iterator[Client]:
    """Its ports are on loopback. They take only this run's certificate, or any user here could run code as ours."""
    settings = {
        "distributed.nanny.pre-spawn-environ": dict.fromkeys(THREAD_VARIABLES, threads),
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
    }
    with (
        _environment_kept(),
        dask.config.set(settings),
        TemporaryDirectory(prefix="sparsect-workers-") as scratch,
        dask.config.set(temporary_directory=scratch),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host=LOOPBACK,
            security=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
            preload=[f"{__package__}.preload"],
            memory_limit=None,  # blocks bound it, and Dask would pause a worker that has nothing to spill
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def join_cluster(scheduler: Any) -> Client:
    """`scheduler` is an address, or one of Dask's cluster objects."""
    try:
        return Client(scheduler, set_as_default=False)
    except (OSError, ValueError, TypeError) as fault:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {' '.join(str(fault).split())}") from None
