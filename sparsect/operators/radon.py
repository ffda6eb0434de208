"""`project`, `backproject` and `fbp`: one torch operator whose gradient is its own adjoint."""

import math
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..errors import InputError, unknown_name
from ..geometry import MAX_SIDE, Geometry, geometry_from_key
from ..geometry.coverage import field_radius_mm, is_offset_scan, ray_weights
from .filters import WINDOWS, filter_views, ramp_response
from .kernels.planar.plan import Plan, plan_for

CACHED_RAYS = 2**17  # filtered in one go on a CPU, so that the spectra stay in cache


def project(image: Tensor, geometry: Geometry) -> Tensor:
    """Line integrals (..., views, bins) of an attenuation image (..., rows, columns)."""
    return _run(image, geometry, "", to_image=False)


def backproject(sinogram: Tensor, geometry: Geometry) -> Tensor:
    """The exact adjoint of `project`."""
    return _run(sinogram, geometry, "", to_image=True)


def fbp(sinogram: Tensor, geometry: Geometry, filter: str = "ramp") -> Tensor:
    """Filtered backprojection, in attenuation per mm. Pixels that the scan does not cover are zero."""
    if filter not in WINDOWS:
        raise unknown_name("filter", filter, WINDOWS)
    return _run(sinogram, geometry, filter, to_image=True)


def _run(values: Tensor, geometry: Geometry, window: str, to_image: bool) -> Tensor:
    values = torch.as_tensor(values)
    expected = (geometry.views, geometry.bins) if to_image else geometry.shape
    if tuple(values.shape[-2:]) != expected or values.is_complex():
        axes = "views, bins" if to_image else "rows, columns"
        raise InputError(f"The geometry needs real (..., {axes}) = {expected}, not {tuple(values.shape)}.")
    # Sums of hundreds of terms need float32 at least, under autocast too.
    values = values if values.dtype == torch.float64 else values.float()
    return torch.ops.sparsect.radon(values, geometry.key, window, to_image)


def _kernels(device: torch.device) -> ModuleType:
    return import_module(".kernels.planar.gpu" if device.type == "cuda" else ".kernels.planar.cpu", __package__)


def _joseph(values: Tensor, geometry: Geometry, to_image: bool) -> Tensor:
    # Rays further apart than pixels would skip some, so a wide bin is the mean of several rays.
    parts = max(1, min(math.ceil(geometry.axis_bin_mm / min(geometry.spacing_mm) - 0.15), MAX_SIDE // geometry.bins))
    kernels = _kernels(values.device)
    if parts == 1:
        return (kernels.smear if to_image else kernels.trace)(values, plan_for(geometry))
    plan = plan_for(geometry.with_split_bins(parts))
    if to_image:
        return kernels.smear(values.repeat_interleave(parts, -1) / parts, plan)
    return kernels.trace(values, plan).unflatten(-1, (-1, parts)).mean(-1)


class _FbpSteps(NamedTuple):
    weights: Tensor
    padding: tuple[int, int]
    response: Tensor
    plan: Plan


@lru_cache(maxsize=8)
def _fbp_steps(geometry: Geometry, window: str, dtype: torch.dtype, device: torch.device) -> _FbpSteps:
    weights = ray_weights(geometry) * np.cos(geometry.rays()[0]) / geometry.axis_bin_mm
    # Filtering spreads a view past the detector's short side, and an offset scan needs that part.
    lopsided = math.ceil(geometry.bins - 1 - 2 * geometry.centre_bin) if is_offset_scan(geometry) else 0
    padding = max(lopsided, 0), max(-lopsided, 0)
    widened = replace(geometry, bins=geometry.bins + sum(padding), centre_bin=geometry.centre_bin + padding[0])
    plan = plan_for(widened, field_radius_mm(geometry))
    response = ramp_response(widened.bins, window, 1 / plan.frame.source if plan.arc else 0)
    weights_there, response_there = (torch.tensor(array, dtype=dtype, device=device) for array in (weights, response))
    return _FbpSteps(weights_there, padding, response_there, plan)


def _fbp(values: Tensor, geometry: Geometry, window: str, to_image: bool) -> Tensor:
    weights, padding, response, plan = _fbp_steps(geometry, window, values.dtype, values.device)
    kernels = _kernels(values.device)
    if not to_image:
        return filter_views(kernels.trace(values, plan), response).narrow(-1, padding[0], geometry.bins) * weights
    shape = len(values), geometry.views, plan.geometry.bins
    # NumPy asks for huge pages, which spares a long volume most of its page faults.
    filtered = values.new_empty(shape) if values.is_cuda else torch.from_numpy(np.empty(shape, values.numpy().dtype))
    step = len(values) if values.is_cuda else max(1, CACHED_RAYS // filtered[0].numel())
    for views, target in zip(values.split(step), filtered.split(step), strict=True):
        target.copy_(filter_views(pad(views * weights, padding) if any(padding) else views * weights, response))
    return kernels.smear(filtered, plan)


def _result_shape(values: Tensor, key: str, to_image: bool) -> tuple[int, ...]:
    geometry = geometry_from_key(key)
    return *values.shape[:-2], *(geometry.shape if to_image else (geometry.views, geometry.bins))


def _radon(values: Tensor, key: str, window: str, to_image: bool) -> Tensor:
    shape = _result_shape(values, key, to_image)
    if not values.numel():
        return values.new_zeros(shape)
    geometry, slices = geometry_from_key(key), values.detach().reshape(-1, *values.shape[-2:])
    slices = slices if slices.is_cuda else slices.cpu()
    result = _fbp(slices, geometry, window, to_image) if window else _joseph(slices, geometry, to_image)
    # Detached, because autograd forbids in-place changes to a view made in here.
    return result.reshape(shape).to(values.device).contiguous().detach()


def _fake(values: Tensor, key: str, window: str, to_image: bool) -> Tensor:
    return values.new_empty(_result_shape(values, key, to_image))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ctx.key, ctx.window, ctx.to_image = inputs


def _adjoint(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
    return torch.ops.sparsect.radon(gradient, ctx.key, ctx.window, not ctx.to_image), None, None, None


def _batched(_: Any, axes: tuple[Any, ...], values: Tensor, *settings: Any) -> tuple[Tensor, int]:
    return torch.ops.sparsect.radon(values.movedim(axes[0], 0), *settings), 0


# `torch.library.custom_op` would import torch's compiler on the first call, which takes a second.
torch.library.define("sparsect::radon", "(Tensor values, str geometry, str window, bool to_image) -> Tensor")
torch.library.impl("sparsect::radon", "default", _radon)
torch.library.register_fake("sparsect::radon", _fake)
torch.library.register_autograd("sparsect::radon", _adjoint, setup_context=_remember)
torch.library.register_vmap("sparsect::radon", _batched)
