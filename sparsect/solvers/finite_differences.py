"""Total variation's gradient and its adjoint, along all axes of a problem, and denoising with them."""

from torch import Tensor


def _ends(values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """All but the last along `axis`, and all but the first."""
    return values.narrow(axis, 0, values.shape[axis] - 1), values.narrow(axis, 1, values.shape[axis] - 1)


def add_gradient_(field: Tensor, image: Tensor, step: float) -> Tensor:
    """Add `step` times the forward differences of `image` to `field`, whose first axis counts the directions."""
    for axis, component in enumerate(field, 1):
        here, ahead = _ends(image, axis)
        _ends(component, axis)[0].add_(ahead, alpha=step).sub_(here, alpha=step)
    return field


def add_divergence_(image: Tensor, field: Tensor) -> Tensor:
    """Subtract the gradient's adjoint of `field` from `image`."""
    for axis, component in enumerate(field, 1):
        _ends(image.add_(component), axis)[1].sub_(_ends(component, axis)[0])
    return image


class TvDenoiser:
    """Approaches the minimum of ½ ‖x − image‖² + `strength` × TV(x), over x ≥ 0 that are zero outside `support`.

    It keeps its dual variable, so a few `steps` per call are enough inside an outer iteration.
    """

    def __init__(self, like: Tensor, strength: Tensor, support: Tensor, steps: int) -> None:
        self.field = like.new_zeros(like.ndim - 1, *like.shape)
        self.strength, self.support, self.steps = strength, support, steps

    def __call__(self, image: Tensor) -> Tensor:
        scaled, field = image / self.strength, self.field

        def denoised() -> Tensor:
            return add_divergence_(scaled.clone(), field).clamp_(min=0).mul_(self.support)

        for _ in range(self.steps):
            add_gradient_(field, denoised(), 0.48 / len(field))
            squares = field[0].square()
            for component in field[1:]:
                squares.addcmul_(component, component)
            field.mul_(squares.clamp_(min=1).rsqrt_())
        return denoised().mul_(self.strength)
