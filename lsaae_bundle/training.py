"""Each stage's training examples."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from sparsect import to_attenuation
from sparsect.volume import MU_WATER

from .lsaae import IMAGE_WATERS, LSAAE, full_sinogram


def _views(sample: dict[str, Any]) -> Tensor:
    return sample["sinogram"].new_tensor(sample["geometry"].views)


class SinogramExamples:
    """The interpolated sparse sinogram, and the full one that the sample has as `full`."""

    def __call__(self, sample: dict[str, Any]) -> Iterator[dict[str, Tensor]]:
        inputs = full_sinogram(sample["sinogram"], sample["geometry"], MU_WATER)
        targets = full_sinogram(sample["full"], sample["full_geometry"], MU_WATER)
        for given, target in zip(inputs, targets, strict=True):
            yield {"input": given[None], "target": target[None], "views": _views(sample)}


class ImageExamples:
    """Neighbouring slices as stage 1 and FBP leave them, and the scanner's image of the middle one."""

    def __init__(self, network: LSAAE) -> None:
        self.network = network

    def __call__(self, sample: dict[str, Any]) -> Iterator[dict[str, Tensor]]:
        images = self.network.eval().first_images(sample["sinogram"], sample["geometry"], MU_WATER)
        targets = to_attenuation(sample["image"], 1 / IMAGE_WATERS).clamp(max=1)
        for window, target in zip(self.network.windows(range(len(images)), len(images)), targets, strict=True):
            yield {"input": images[window], "target": target[None], "focus": target > 0.01, "views": _views(sample)}
