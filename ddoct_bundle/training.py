"""Each stage's training examples. A sample's `dense` views are noise-free and span half a turn."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from sparsect import to_attenuation
from sparsect.volume import MU_WATER

from .ddoct import DDoCT, Restored, scaled
from .sinogram_network import as_channels, fold, resample_views

Examples = Iterator[dict[str, Tensor]]


def _views(sample: dict[str, Any], key: str) -> Tensor:
    return scaled(sample[key], sample["geometry"], MU_WATER)


class SinogramExamples:
    """Noisy views, and what their cubic interpolation lacks."""

    def __call__(self, sample: dict[str, Any]) -> Examples:
        views, dense = fold(_views(sample, "sinogram")), _views(sample, "dense")
        for given, lacking in zip(views, as_channels(dense - resample_views(views, dense.shape[-2])), strict=True):
            yield {"input": given, "target": lacking}


class ImageExamples:
    """Images as the sinogram network and FBP leave them, and the full-dose ones."""

    def __init__(self, network: DDoCT) -> None:
        self.network = network

    def __call__(self, sample: dict[str, Any]) -> Examples:
        def first_image(views: Tensor) -> Tensor:
            return self.network.before_image_network(views, sample["geometry"]).image

        images = self.network.slice_by_slice(first_image, _views(sample, "sinogram"))
        for image, target in zip(images, to_attenuation(sample["image"], 1), strict=True):
            yield {"input": image, "target": target[None], "focus": target > 0.05}


class JointExamples:
    """Whole sinograms, with both targets."""

    def __call__(self, sample: dict[str, Any]) -> Examples:
        parts = _views(sample, "sinogram"), _views(sample, "dense"), to_attenuation(sample["image"], 1)[:, None]
        for example in zip(*parts, strict=True):
            yield dict(zip(("input", "dense", "target"), example, strict=True))


class JointInferer:
    """Gives the loss the restored sinogram as well as the image."""

    def __call__(self, sinogram: Tensor, network: DDoCT) -> Restored:
        return network.restore(sinogram)
