"""LS-AAE as a method: both stages, and FBP between them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparsect import Geometry, Images, Network, Scan, Slab, fbp
from sparsect.errors import InputError, unknown_name
from sparsect.geometry.views import interpolate_views
from sparsect.methods.method import neighbours
from sparsect.methods.network import pad_to_multiple, zeroed

from .autoencoder import Autoencoder, flat_stem, volume_stem

FULL_VIEWS, EXTRA_VIEWS = 180, 6  # the extra ones on each side make the paper's 192 rows
SINOGRAM_BINS = 512  # this length of water is a sinogram value of one
IMAGE_WATERS = 4.096  # 3096 HU is an image value of one
IMAGE_GAIN, SINOGRAM_GAIN = 30.0, 100.0


class _UNet(nn.Module):
    """The paper's baseline, at about 10 M parameters."""

    def __init__(self) -> None:
        from monai.networks.nets import BasicUNet  # only this variant should pay for importing MONAI

        super().__init__()
        self.unet = BasicUNet(2, 1, 1, (36, 72, 144, 288, 576, 36), act="relu", norm="batch")
        zeroed(self.unet.final_conv)

    def forward(self, images: Tensor) -> Tensor:
        return self.unet(pad_to_multiple(images, 16))[..., : images.shape[-2], : images.shape[-1]]


class Restorer(nn.Module):
    """Adds a network's output to the middle one of its input slices. Errors are about 1 / `gain` of the values."""

    def __init__(self, body: nn.Module, gain: float = IMAGE_GAIN) -> None:
        super().__init__()
        self.body, self.gain = body, gain

    def forward(self, slices: Tensor) -> Tensor:
        # Errors hide in fine detail. Raising that first loses nothing, and spares many steps of learning to.
        smooth = slices
        for window in (1, 5), (5, 1):
            smooth = nn.functional.avg_pool2d(
                smooth, window, 1, (window[0] // 2, window[1] // 2), count_include_pad=False
            )
        emphasised = 4 * smooth - 1 + self.gain * (slices - smooth)
        return slices.narrow(1, slices.shape[1] // 2, 1) + self.body(emphasised).float() / self.gain


class TwoStep(nn.Module):
    """One shared block restores each of the three triplets in five slices, and a second block those three."""

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, slices: Tensor) -> Tensor:
        triplets = slices.unfold(1, 3, 1).movedim(-1, 2).flatten(0, 1)
        return self.second(self.first(triplets).reshape(len(slices), 3, *slices.shape[-2:]))


def _choose(kind: str, name: str, builders: dict[str, Any]) -> Any:
    if name not in builders:
        raise unknown_name(kind, name, builders)
    return builders[name]


class LSAAE(Network):
    """`interval` is the paper's T. `protocols` are the scans that the weights are for, and others are refused."""

    name = "lsaae"

    def __init__(
        self,
        protocols: Sequence[Any] = ("sparse45", "sparse23", "sparse12"),
        sinogram_network: str = "lae",
        image_network: str = "two-step",
        stem: str = "3d",
        interval: int = 1,
    ) -> None:
        super().__init__()
        if interval < 1:
            raise InputError(f"interval must be at least 1, not {interval}.")
        make_stem = _choose("stem", stem, {"3d": volume_stem, "2d": flat_stem})
        others = {"unet": lambda: Restorer(_UNet()), "none": lambda: None}
        for_sinograms = {
            "lae": lambda: Restorer(Autoencoder(flat_stem(1)), SINOGRAM_GAIN),
            "unet": lambda: Restorer(_UNet(), SINOGRAM_GAIN),
            "none": lambda: None,
        }
        for_images = {
            "two-step": lambda: TwoStep(*(Restorer(Autoencoder(make_stem(3))) for _ in range(2))),
            "single-block": lambda: Restorer(Autoencoder(make_stem(5))),
        }
        self.sinogram_stage = _choose("sinogram_network", sinogram_network, for_sinograms)()
        self.image_stage = _choose("image_network", image_network, for_images | others)()
        self.protocols, self.interval, self.radius = protocols, interval, 0 if image_network in others else 2
        self.context = self.radius * interval

    def forward(self, slices: Tensor) -> Tensor:
        """The image stage: (batch, 5, rows, columns) to the restored middle slice."""
        return self.image_stage(slices)

    def check(self, scan: Scan) -> None:
        self.require_protocol(scan, self.protocols)

    def first_images(self, sinogram: Tensor, geometry: Geometry, mu_water: float) -> Tensor:
        """Stage 1 and FBP, on the image stage's scale."""
        if self.sinogram_stage is not None:
            restored = self.slice_by_slice(self.sinogram_stage, full_sinogram(sinogram, geometry, mu_water)[:, None])
            sinogram = restored[:, 0, EXTRA_VIEWS:-EXTRA_VIEWS] * (mu_water * geometry.bin_mm * SINOGRAM_BINS)
            geometry = geometry.with_angles(np.arange(FULL_VIEWS))
        return fbp(sinogram, geometry) / (mu_water * IMAGE_WATERS)

    def windows(self, centres: range, slices: int) -> list[list[int]]:
        return neighbours(centres, slices, self.radius, self.interval).tolist()

    def reconstruct(self, slab: Slab) -> Images:
        assert slab.mu_water
        images, stage = self.first_images(slab.sinogram, slab.geometry, slab.mu_water), self.image_stage

        @cache  # neighbouring windows share two of their three triplets
        def first_step(*triplet: int) -> Tensor:
            return stage.first(images[None, list(triplet)])

        def restore(window: list[int]) -> Tensor:
            if isinstance(stage, TwoStep):
                return stage.second(torch.cat([first_step(*window[start : start + 3]) for start in range(3)], 1))
            return images[None, window] if stage is None else stage(images[None, window])

        with self.precision(images.device):
            restored = torch.cat([restore(window) for window in self.windows(slab.wanted, len(images))])
        return Images(restored[:, 0].clamp(min=0) * (slab.mu_water * IMAGE_WATERS))


def full_sinogram(sinogram: Tensor, geometry: Geometry, mu_water: float) -> Tensor:
    """Interpolated to a view per degree, continued past both ends, and scaled to about 0..1."""
    angles = np.arange(-EXTRA_VIEWS, FULL_VIEWS + EXTRA_VIEWS)
    return interpolate_views(sinogram, geometry, angles) / (mu_water * geometry.bin_mm * SINOGRAM_BINS)
