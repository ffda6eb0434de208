"""LS-AAE as a method: both stages, and FBP between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparsect import Geometry, Images, Network, Scan, Slab, fbp
from sparsect.errors import InputError, unknown_name
from sparsect.geometry.angles import angular_coverage
from sparsect.geometry.views import interpolate_views
from sparsect.methods.method import neighbours
from sparsect.methods.network import StockNetwork, pad_to_multiple, zeroed
from sparsect.simulation import get_protocol

from .autoencoder import Autoencoder, flat_stem, volume_stem

EXTRA_VIEWS = 6  # on each side of 180, they make the paper's 192 rows
RADIUS = 2  # of the five slices that the image stage sees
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
        return self.second(self.first(triplets).reshape(-1, 3, *slices.shape[-2:]))


def _choose(kind: str, name: str, builders: dict[str, Any]) -> Any:
    if name not in builders:
        raise unknown_name(kind, name, builders)
    return builders[name]


def _check_protocols(protocols: Sequence[Any], restores_sinograms: bool) -> None:
    if isinstance(protocols, str | dict):
        raise InputError("protocols must be a list, even of one.")
    for protocol in map(get_protocol, protocols):
        if restores_sinograms and protocol.source_ratio and not angular_coverage(protocol.angles_deg).complete:
            raise InputError(
                "LS-AAE's sinogram stage needs a fan's views over a full turn. "
                "For a short scan, train the overlay ablations/image_only.json or the cascade."
            )


class LSAAE(Network):
    """`interval` is the paper's T. `protocols` are the scans that the weights are for, and others are refused.

    Either stage's network is a name or any 2D module: from 1 channel for sinograms and 5 for images, to 1.
    """

    name = "lsaae"

    def __init__(
        self,
        protocols: Sequence[Any] = ("sparse45", "sparse23", "sparse12"),
        sinogram_network: str | nn.Module = "lae",
        image_network: str | nn.Module = "two-step",
        stem: str = "3d",
        interval: int = 1,
    ) -> None:
        super().__init__()
        if interval < 1:
            raise InputError(f"interval must be at least 1, not {interval}.")
        _check_protocols(protocols, sinogram_network != "none")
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
        self.sinogram_stage: Any = (
            Restorer(StockNetwork(sinogram_network, "sinogram_network", 1, 1), SINOGRAM_GAIN)
            if isinstance(sinogram_network, nn.Module)
            else _choose("sinogram_network", sinogram_network, for_sinograms)()
        )
        self.image_stage: Any = (
            Restorer(StockNetwork(image_network, "image_network", 2 * RADIUS + 1, 1))
            if isinstance(image_network, nn.Module)
            else _choose("image_network", image_network, for_images | others)()
        )
        self.protocols, self.interval, self.radius = protocols, interval, 0 if image_network in others else RADIUS
        self.context = self.radius * interval

    def forward(self, slices: Tensor) -> Tensor:
        """The image stage: (batch, 5, rows, columns) to the restored middle slice."""
        return slices if self.image_stage is None else self.image_stage(slices)

    def check(self, scan: Scan) -> None:
        self.require_protocol(scan, self.protocols)

    def restore_views(self, sinogram: Tensor, geometry: Geometry, mu_water: float) -> tuple[Tensor, Geometry]:
        """Stage 1, on an interpolated sinogram. Its extra views are dropped."""
        unit, kept = sinogram_unit(geometry, mu_water), slice(EXTRA_VIEWS, -EXTRA_VIEWS)
        restored = self.slice_by_slice(self.sinogram_stage, sinogram[:, None] / unit)
        return restored[:, 0, kept] * unit, geometry.take(kept)

    def first_images(self, sinogram: Tensor, geometry: Geometry, mu_water: float) -> Tensor:
        """Stage 1 and FBP, on the image stage's scale."""
        if self.sinogram_stage is not None:
            sinogram, geometry = self.restore_views(*interpolated(sinogram, geometry), mu_water)
        return fbp(sinogram, geometry) / (mu_water * IMAGE_WATERS)

    def windows(self, centres: range, slices: int) -> list[list[int]]:
        return neighbours(centres, slices, self.radius, self.interval).tolist()

    def _on_windows(self, block: nn.Module, images: Tensor, windows: Tensor) -> Tensor:
        """Each row of `windows` numbers the images that `block` sees together."""
        with self.precision(images.device):
            return torch.cat([block(images[batch]) for batch in windows.split(self.batch_size(images))])

    def reconstruct(self, slab: Slab) -> Images:
        assert slab.mu_water
        images, stage = self.first_images(slab.sinogram, slab.geometry, slab.mu_water), self.image_stage
        windows = neighbours(slab.wanted, len(images), self.radius, self.interval)
        if isinstance(stage, TwoStep):
            # Neighbouring windows share two of their three triplets.
            triplets, numbers = windows.unfold(1, 3, 1).flatten(0, 1).unique(dim=0, return_inverse=True)
            images = self._on_windows(stage.first, images, triplets)[:, 0]
            windows, stage = numbers.view(-1, 3), stage.second
        restored = images[windows] if stage is None else self._on_windows(stage, images, windows)
        return Images(restored[:, 0].clamp(min=0) * (slab.mu_water * IMAGE_WATERS))


def sinogram_unit(geometry: Geometry, mu_water: float) -> float:
    """The line integral that the sinogram stage sees as one."""
    return mu_water * geometry.axis_bin_mm * SINOGRAM_BINS


def interpolated(sinogram: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:
    """A view per degree, continued past both ends."""
    angles = np.arange(-EXTRA_VIEWS, geometry.period_deg + EXTRA_VIEWS)
    return interpolate_views(sinogram, geometry, angles), geometry.with_angles(angles)
