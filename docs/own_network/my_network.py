from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

import sparsect


class MyNetwork(sparsect.Network):
    """Cleans up the FBP image."""

    name = "mine"

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(1, width, 5, padding=2), nn.ReLU(), nn.Conv2d(width, 1, 5, padding=2))

    def forward(self, images: Tensor) -> Tensor:
        return images + 0.1 * self.layers(images - 1)

    def reconstruct(self, slab: sparsect.Slab) -> sparsect.Images:
        water = slab.mu_water or 1
        images = sparsect.fbp(slab.sinogram, slab.geometry)[:, None] / water
        return sparsect.Images(self.slice_by_slice(self, images)[:, 0] * water)


def examples(sample: dict[str, Any]) -> Iterator[dict[str, Tensor]]:
    images = sparsect.fbp(sample["sinogram"], sample["geometry"]) / 0.0192
    for image, truth in zip(images, sparsect.to_attenuation(sample["image"], 1), strict=True):
        yield {"input": image[None], "target": truth[None]}
