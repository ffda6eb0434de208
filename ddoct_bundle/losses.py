"""DDoCT's five loss terms, and the plain one that pretraining uses."""

from torch import Tensor, nn
from torch.nn.functional import mse_loss

from sparsect import project
from sparsect.operators.filters import as_fbp_sees_it

from .ddoct import SINOGRAM_BINS, Restored, sinogram_unit
from .perceptual import PerceptualDistance
from .sinogram_network import UPSAMPLING, resample_views

# Independent pixel errors of size e make ray errors of e × √512 pixels, which is e / √512 on the sinograms' scale.
SINOGRAM_WEIGHT = SINOGRAM_BINS
PERCEPTUAL_SCALE = 0.1  # brings the features' squared error to about the image's


class PatchLoss(nn.Module):
    """L2, with `ramp` that of `as_fbp_sees_it`."""

    def __init__(self, weight: float = 1.0, ramp: bool = False) -> None:
        super().__init__()
        self.weight, self.ramp = weight, ramp

    def forward(self, output: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        error = output - batch["target"]
        return {"l2": self.weight * (as_fbp_sees_it(error) if self.ramp else error).square().mean()}


class JointLoss(nn.Module):
    """Each argument but the last is a term's weight, and 0 leaves the term out."""

    def __init__(
        self,
        sinogram: float = 1.0,
        image: float = 1.0,
        projection: float = 0.1,
        bicubic: float = 0.1,
        perceptual: float = 0.01,
        perceptual_source: str = "timm/resnet18.a1_in1k",
    ) -> None:
        super().__init__()
        self.weights = {
            "sinogram": sinogram,
            "image": image,
            "projection": projection,
            "bicubic": bicubic,
            "perceptual": perceptual,
        }
        self.distance = PerceptualDistance(perceptual_source) if perceptual else nn.Identity()

    def forward(self, output: Restored, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        clean = batch["dense"][..., ::UPSAMPLING, :]
        # Without the sinogram network the views stay sparse.
        dense = batch["dense"] if output.sinogram.shape == batch["dense"].shape else clean
        unit, mirrored = sinogram_unit(output.geometry), output.geometry.mirrors_at_half_turn

        def sinogram_error(views: Tensor, target: Tensor) -> Tensor:
            return SINOGRAM_WEIGHT * mse_loss(views, target)

        terms = {
            "sinogram": lambda: sinogram_error(output.sinogram, dense),
            "image": lambda: mse_loss(output.image, batch["target"]),
            "projection": lambda: sinogram_error(project(output.image, output.geometry) / unit, dense),
            "bicubic": lambda: sinogram_error(resample_views(output.sinogram, clean.shape[-2], mirrored), clean),
            "perceptual": lambda: PERCEPTUAL_SCALE * self.distance(output.image, batch["target"]),
        }
        return {name: weight * terms[name]() for name, weight in self.weights.items() if weight}
