"""Turns what a user passed into plain numbers, or says why that cannot be done."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError


def _tracks_gradient(value: Any) -> bool:
    """Whether `value` is, or holds, a tensor whose derivative is being taken, in reverse or forward mode."""
    if hasattr(value, "requires_grad"):
        from torch.autograd.forward_ad import unpack_dual  # here, so that checking plain numbers loads no torch

        return value.requires_grad or unpack_dual(value).tangent is not None
    if isinstance(value, np.ndarray):
        return value.dtype == object and _tracks_gradient(value.tolist())
    return isinstance(value, Sequence) and not isinstance(value, str) and any(map(_tracks_gradient, value))


def numbers(name: str, value: Any) -> NDArray[np.float64]:
    """Return `value` as a flat array of finite numbers."""
    if _tracks_gradient(value):
        raise InputError(f"{name} requires grad, but it is a constant here and would get none; pass it detached.")
    try:
        array = np.array(value.tolist() if hasattr(value, "tolist") else value, np.float64).ravel()
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numeric.") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity.")
    return array


def positive(name: str, value: Any) -> float:
    """Return `value` as one number above zero."""
    array = numbers(name, value)
    if array.size != 1 or array[0] <= 0:
        raise InputError(f"{name} must be one number above zero, not {array[:4].tolist()}.")
    return float(array[0])
