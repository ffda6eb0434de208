"""DDoCT's own steps in the configs' lists of transforms. A sample's `dense` views are those of `dense_protocol`."""

from typing import Any

import torch
from torch import Tensor

from sparsect import to_attenuation
from sparsect.simulation import get_protocol
from sparsect.volume import MU_WATER

from .ddoct import DDoCT, Restored, distinct_views, scaled, sinogram_unit
from .sinogram_network import as_channels, resample_views

Sample = dict[str, Any]
Examples = list[dict[str, Tensor]]


def _views(sample: Sample, key: str) -> Tensor:
    return scaled(sample[key], sample["geometry"], MU_WATER)


class RestoreSinogramd:
    """Applies the sinogram network as it stands."""

    def __init__(self, network: DDoCT) -> None:
        self.network = network

    def __call__(self, sample: Sample) -> Sample:
        network, geometry = self.network.eval(), sample["geometry"]
        views = network.slice_by_slice(lambda one: network.restore_views(one, geometry), _views(sample, "sinogram"))
        sinogram = views[:, 0] * sinogram_unit(geometry, MU_WATER)
        return sample | {"sinogram": sinogram, "geometry": network.restored_geometry(geometry)}


class SinogramExamples:
    """Noisy views, and what their cubic interpolation lacks."""

    def __call__(self, sample: Sample) -> Examples:
        views, dense = distinct_views(_views(sample, "sinogram"), sample["geometry"]), _views(sample, "dense")
        cubic = resample_views(views, dense.shape[-2], sample["geometry"].mirrors_at_half_turn)
        return [{"input": given, "target": lack} for given, lack in zip(views, as_channels(dense - cubic), strict=True)]


class ImageExamples:
    """Each slice of `pred`, in attenuation, and its full-dose `image`."""

    def __call__(self, sample: Sample) -> Examples:
        pairs = zip(sample["pred"] / MU_WATER, to_attenuation(sample["image"], 1), strict=True)
        return [{"input": image[None], "target": target[None], "focus": target > 0.05} for image, target in pairs]


class JointExamples:
    """Whole sinograms, with both targets. The `condition` is the image's side."""

    def __call__(self, sample: Sample) -> Examples:
        parts = _views(sample, "sinogram"), _views(sample, "dense"), to_attenuation(sample["image"], 1)[:, None]
        side = torch.tensor(sample["image"].shape[-1])
        return [
            {"input": views, "dense": dense, "target": target, "condition": side}
            for views, dense, target in zip(*parts, strict=True)
        ]


class JointInferer:
    """Gives the loss the restored sinogram as well as the image. In pixels, all examples have one geometry."""

    def __call__(self, sinogram: Tensor, network: DDoCT, sides: Tensor) -> Restored:
        geometry = get_protocol(network.restores_protocol).geometry((int(sides[0]),) * 2, (1, 1), benchmark=True)
        return network.restore(sinogram, geometry)
