"""Total variation's gradient and its adjoint, along all axes of a problem, and denoising with them."""

from collections.abc import Sequence

from torch import Tensor

DUAL_STEP = 0.48  # over the sum of the squared weights; stable up to a half, for an even number of steps


def _ends(values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """All but the last along `axis`, and all but the first."""
    return values.narrow(axis, 0, values.shape[axis] - 1), values.narrow(axis, 1, values.shape[axis] - 1)


def add_gradient_(field: Tensor, image: Tensor, weights: Sequence[float]) -> Tensor:
    """Add the weighted forward differences of `image` to `field`, whose first axis counts the directions."""
    for axis, (component, weight) in enumerate(zip(field, weights, strict=True), 1):
        here, ahead = _ends(image, axis)
        _ends(component, axis)[0].add_(ahead, alpha=weight).sub_(here, alpha=weight)
    return field


def add_divergence_(image: Tensor, field: Tensor, weights: Sequence[float]) -> Tensor:
    """Subtract the gradient's adjoint of `field` from `image`."""
    for axis, (component, weight) in enumerate(zip(field, weights, strict=True), 1):
        _ends(image.add_(component, alpha=weight), axis)[1].sub_(_ends(component, axis)[0], alpha=weight)
    return image


class TvDenoiser:
    """Approaches the minimum of ½ ‖x − image‖² + `strength` × TV(x), over x ≥ 0 that are zero outside `support`.

    `spacing` is that of the pixels along each axis. It keeps its dual variable, so a few `steps` per call are enough
    inside an outer iteration.
    """

    def __init__(self, like: Tensor, spacing: Sequence[float], strength: Tensor, support: Tensor, steps: int) -> None:
        self.field, self.weights = like.new_zeros(like.ndim - 1, *like.shape), [1 / length for length in spacing]
        self.strength, self.support, self.steps = strength, support, steps

    def __call__(self, image: Tensor) -> Tensor:
        scaled, field, scratch = image / self.strength, self.field, image.new_empty(image.shape)
        step = DUAL_STEP / sum(weight**2 for weight in self.weights)

        def denoised() -> Tensor:
            return add_divergence_(scratch.copy_(scaled), field, self.weights).clamp_(min=0).mul_(self.support)

        for _ in range(self.steps):
            add_gradient_(field, denoised(), [step * weight for weight in self.weights])
            scratch.zero_()
            for component in field:
                scratch.addcmul_(component, component)
            field.mul_(scratch.clamp_(min=1).rsqrt_())
        return denoised().mul_(self.strength)
