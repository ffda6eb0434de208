"""Runs tasks on torch's own threads.

A second pool would compete with torch's, which keeps spinning after each operation: that halves the
speed of anything that alternates kernels and tensor arithmetic. `torch_parallel_for` is part of
torch's stable C interface, and follows `torch.set_num_threads`.
"""

import ctypes
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_LIBRARY = next(Path(torch.__file__).parent.glob("lib/*torch_cpu.[sd]*"))
_parallel_for = ctypes.CDLL(str(_LIBRARY)).torch_parallel_for
_parallel_for.argtypes = [ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, _Callback, ctypes.c_void_p]


def run_tasks(work: Callable[..., None], tasks: Iterable[tuple[Any, ...]], threads: int) -> None:
    """Call `work(*task)` for each task. Only work that releases the GIL gains from the threads."""
    waiting = iter(list(tasks))
    faults: list[BaseException] = []
    finished: list[int] = []

    def drain(begin: int, end: int, _: object) -> None:
        try:
            for task in waiting:
                work(*task)
                if faults:
                    return
            finished.append(end - begin)
        except BaseException as fault:  # ctypes would print it and carry on
            faults.append(fault)

    _parallel_for(0, threads, 1, _Callback(drain), None)
    if sum(finished) != threads:
        # Only Ctrl-C can end a callback outside its `try`.
        raise faults[0] if faults else KeyboardInterrupt
