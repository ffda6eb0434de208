"""DDoCT as a method."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparsect import Geometry, Images, InputError, Network, ParallelBeam, Scan, Slab, fbp
from sparsect.geometry.angles import fold_angles
from sparsect.simulation import get_protocol

from .blocks import ESA_MIN_SIDE
from .image_network import WhfDn
from .sinogram_network import WRAPPED_VIEWS, RfdnSino, fold

SINOGRAM_BINS = 512  # this length of water is a sinogram value of one


class Restored(NamedTuple):
    sinogram: Tensor  # over half a turn
    image: Tensor  # in units of water
    geometry: Geometry  # that links the two


def scaled(sinogram: Tensor, geometry: Geometry, mu_water: float) -> Tensor:
    """(slices, views, bins) to the networks' (slices, 1, views, bins), with values of about 0 to 1."""
    return sinogram[:, None] / (mu_water * geometry.bin_mm * SINOGRAM_BINS)


@lru_cache(maxsize=8)
def _half_turn(views: int, bins: int, shape: tuple[int, int], pixel_bins: tuple[float, ...]) -> Geometry:
    unit = 1 / SINOGRAM_BINS
    grid = {"image_size": shape, "pixel_mm": np.multiply(pixel_bins, unit)}
    return ParallelBeam(angles_deg=np.arange(views) * 180 / views, bins=bins, bin_mm=unit, **grid)


class DDoCT(Network):
    """A width of 0 leaves that network out. `protocol` is the scan that the weights are for; others are refused."""

    name = "ddoct"

    def __init__(
        self,
        protocol: Any = "lowdose240",
        sinogram_width: int = 16,
        sinogram_blocks: int = 4,
        image_width: int = 16,
        wavelet: str = "haar",
    ) -> None:
        super().__init__()
        views, step = (chosen := get_protocol(protocol)).views, chosen.step_deg
        if (
            views % 2
            or views < 2 * WRAPPED_VIEWS
            or abs(views * step - 360) > 1e-3
            or chosen.first_deg
            or chosen.source_ratio
        ):
            raise InputError("DDoCT needs an even number of parallel views, at least 16, over 360° from 0°.")
        self.restores_protocol = protocol
        self.sinogram_network = RfdnSino(sinogram_width, sinogram_blocks) if sinogram_width else None
        self.image_network = WhfDn(image_width, wavelet) if image_width else None

    def check(self, scan: Scan) -> None:
        self.require_protocol(scan, [self.restores_protocol])
        if scan.geometry.bins < ESA_MIN_SIDE:
            raise InputError(f"ddoct needs at least {ESA_MIN_SIDE} bins. The methods cascade and tv fit any scan.")

    def before_image_network(self, sinogram: Tensor, grid: Geometry | None = None) -> Restored:
        """`sinogram` is `scaled` and in order of angle. The image is on `grid`, or has a pixel per bin."""
        views, bins = fold(sinogram), sinogram.shape[-1]
        dense = views if self.sinogram_network is None else self.sinogram_network(views)
        pixels = (grid.shape, tuple(mm / grid.bin_mm for mm in grid.spacing_mm)) if grid else ((bins, bins), (1.0,))
        geometry = _half_turn(dense.shape[-2], bins, *pixels)
        return Restored(dense, fbp(dense, geometry), geometry)

    def restore(self, sinogram: Tensor, grid: Geometry | None = None) -> Restored:
        first = self.before_image_network(sinogram, grid)
        return first if self.image_network is None else first._replace(image=self.image_network(first.image))

    def forward(self, sinogram: Tensor) -> Tensor:
        return self.restore(sinogram).image

    def reconstruct(self, slab: Slab) -> Images:
        assert slab.mu_water
        order = torch.from_numpy(np.argsort(fold_angles(slab.geometry.angles_deg)))
        sinogram = scaled(slab.sinogram[:, order], slab.geometry, slab.mu_water)
        images = self.slice_by_slice(lambda views: self.restore(views, slab.geometry).image, sinogram)
        return Images(images[:, 0].clamp(min=0) * slab.mu_water)
