"""What differs between devices: the kernels, and where memory comes from."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import numpy as np
import torch
from torch import Tensor


@cache
def _import(family: str, gpu: bool) -> ModuleType:
    return import_module(f".kernels.{family}.{'gpu' if gpu else 'cpu'}", __package__)


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


def within_reach(values: Tensor) -> Tensor:
    """`values` where there are kernels for them: on the CPU, unless they are on a GPU and Triton is installed."""
    return values if values.is_cuda and _has_triton() else values.cpu()


def kernels_for(family: str, values: Tensor) -> ModuleType:
    """The `planar`, `fourier` or `cone` kernels that can read `values`."""
    return _import(family, values.is_cuda)


def empty(shape: tuple[int, ...], like: Tensor) -> Tensor:
    # NumPy asks for huge pages, which spares a large array most of its page faults.
    return like.new_empty(shape) if like.is_cuda else torch.from_numpy(np.empty(shape, like.numpy().dtype))
