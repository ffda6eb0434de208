"""The torch operator behind all projections. It is linear: its tangent is itself, and its gradient its adjoint.

`window` is FBP's filter, or empty for the plain projector. `to_image` says which way the operator runs.
"""

from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _is_fwd_grad_enabled, _set_fwd_grad_enabled, unpack_dual
from torch.autograd.function import _SingleLevelFunction

from ..geometry import Geometry
from .back_ends import within_reach
from .registry import operators_for

# `torch.library.custom_op` would import torch's compiler on the first call, which takes a second.
torch.library.define("sparsect::radon", "(Tensor values, str geometry, str window, bool to_image) -> Tensor")
radon = torch.ops.sparsect.radon.default


def _result_shape(values: Tensor, geometry: Geometry, to_image: bool) -> tuple[int, ...]:
    return *values.shape[: -len(geometry.shape)], *(geometry.shape if to_image else geometry.data_shape)


def _compute(values: Tensor, key: str, window: str, to_image: bool) -> Tensor:
    operators = operators_for(key)
    shape = _result_shape(values, operators.geometry, to_image)
    if not values.numel():
        return values.new_zeros(shape)
    problems = within_reach(values.detach().reshape(-1, *values.shape[-len(operators.geometry.shape) :]))
    if window:
        result = operators.fbp(problems, window) if to_image else operators.fbp_adjoint(problems, window)
    else:
        result = operators.backproject(problems) if to_image else operators.project(problems)
    # Detached, because autograd forbids in-place changes to a view made in here.
    return result.reshape(shape).to(values.device).contiguous().detach()


def _fake(values: Tensor, key: str, window: str, to_image: bool) -> Tensor:
    return values.new_empty(_result_shape(values, operators_for(key).geometry, to_image))


def _batched(_: Any, axes: tuple[Any, ...], values: Tensor, *settings: Any) -> tuple[Tensor, int]:
    return radon(values.movedim(axes[0], 0), *settings), 0


def _below_autograd(values: Tensor, *settings: Any) -> Tensor:
    with torch._C._AutoDispatchBelowAutograd():
        return radon(values, *settings)


class _Derivatives(_SingleLevelFunction):
    """One level of differentiation, as torch's own operators have it; `torch.func` calls it once per transform.

    The public ways both give zero tangents without a word: `register_autograd` has no forward mode, and
    `torch.compile` drops the `jvp` of an `autograd.Function` around the operator.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor, settings: tuple[str, str, bool], reverse: bool, forward: bool) -> Tensor:
        ctx.settings = settings
        # Both modes are off in here, but the transforms around this one need them as the caller had them.
        with torch.set_grad_enabled(reverse), _set_fwd_grad_enabled(forward):
            return _below_autograd(values, *settings)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        key, window, to_image = ctx.settings
        return radon(gradients[0], key, window, not to_image), None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        with _set_fwd_grad_enabled(True):
            return radon(tangents[0], *ctx.settings)


def _differentiable(values: Tensor, *settings: Any) -> Tensor:
    # Forward mode has only the one level, and a compiled graph enters it without telling `unpack_dual`.
    if not values.requires_grad and unpack_dual(values, level=0).tangent is None:
        return _below_autograd(values, *settings)
    with enable_single_level_autograd_function():
        return _Derivatives.apply(values, settings, torch.is_grad_enabled(), _is_fwd_grad_enabled())  # type: ignore[attr-defined]


torch.library.impl("sparsect::radon", "default", _compute)
torch.library.impl("sparsect::radon", "Autograd", _differentiable)
torch.library.register_fake("sparsect::radon", _fake)
torch.library.register_vmap("sparsect::radon", _batched)
