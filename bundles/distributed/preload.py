"""Dask runs this in each worker that we start."""

import signal

from ..console import exit_quickly, import_quickly


def dask_setup(worker: object) -> None:
    # Ctrl-C reaches the whole process group, and the client ends its workers without their tracebacks.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    import_quickly(f"{__package__}.worker")
    exit_quickly()
