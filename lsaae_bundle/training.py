"""LS-AAE's own steps in the configs' lists of transforms. The last turns a sample into a stage's examples."""

from typing import Any

from torch import Tensor

from sparsect import InputError, to_attenuation
from sparsect.volume import MU_WATER

from .lsaae import EXTRA_VIEWS, IMAGE_WATERS, LSAAE, sinogram_unit

Sample = dict[str, Any]


def _views(sample: Sample) -> Tensor:
    """How many were measured."""
    return sample["sinogram"].new_tensor(sample["protocol"].views)


class RestoreSinogramd:
    """Applies the sinogram stage as it stands."""

    def __init__(self, network: LSAAE) -> None:
        self.network = network

    def __call__(self, sample: Sample) -> Sample:
        if sample["geometry"].views != sample["geometry"].period_deg + 2 * EXTRA_VIEWS:
            raise InputError(
                f"LS-AAE restores a view per degree with a margin of {EXTRA_VIEWS}; see InterpolateViewsd."
            )
        sinogram, geometry = self.network.eval().restore_views(sample["sinogram"], sample["geometry"], MU_WATER)
        return sample | {"sinogram": sinogram, "geometry": geometry}


class SinogramExamples:
    """The interpolated `sinogram` of each slice, and its `full` one."""

    def __call__(self, sample: Sample) -> list[dict[str, Tensor]]:
        inputs, targets = (sample[key] / sinogram_unit(sample["geometry"], MU_WATER) for key in ("sinogram", "full"))
        return [
            {"input": given[None], "target": target[None], "views": _views(sample)}
            for given, target in zip(inputs, targets, strict=True)
        ]


class ImageExamples:
    """Each slice of `pred` amid its neighbours, in attenuation, and the scanner's `image` of it."""

    def __call__(self, sample: Sample) -> list[dict[str, Tensor]]:
        windows = sample["pred"] / (MU_WATER * IMAGE_WATERS)
        targets = to_attenuation(sample["image"], 1 / IMAGE_WATERS).clamp(max=1)
        return [
            {"input": window, "target": target[None], "focus": target > 0.01, "views": _views(sample)}
            for window, target in zip(windows, targets, strict=True)
        ]
