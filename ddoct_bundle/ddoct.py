"""DDoCT as a method."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sparsect import Geometry, Images, InputError, Network, Protocol, Scan, Slab, fbp
from sparsect.geometry.angles import fold_angles
from sparsect.simulation import get_protocol

from .blocks import ESA_MIN_SIDE
from .image_network import StockDenoiser, WhfDn
from .sinogram_network import UPSAMPLING, WRAPPED_VIEWS, Rfdn, RfdnSino, StockResidual, fold

SINOGRAM_BINS = 512  # this length of water is a sinogram value of one


class Restored(NamedTuple):
    sinogram: Tensor  # in `sinogram_unit`
    image: Tensor  # in units of water
    geometry: Geometry  # that links the two


def sinogram_unit(geometry: Geometry, mu_water: float = 1.0) -> float:
    """The line integral that the networks see as one."""
    return mu_water * geometry.axis_bin_mm * SINOGRAM_BINS


def scaled(sinogram: Tensor, geometry: Geometry, mu_water: float) -> Tensor:
    """(slices, views, bins) to the networks' (slices, 1, views, bins), with values of about 0 to 1."""
    return sinogram[:, None] / sinogram_unit(geometry, mu_water)


def distinct_views(sinogram: Tensor, geometry: Geometry) -> Tensor:
    """A full turn's views, with those averaged that measure the same rays."""
    return fold(sinogram) if geometry.mirrors_at_half_turn else sinogram


def dense_protocol(protocol: Any) -> Protocol:
    """The views that the sinogram network makes of a protocol's."""
    chosen = get_protocol(protocol)
    views = UPSAMPLING * chosen.views // (1 if chosen.source_ratio else 2)
    return replace(chosen, views=views, step_deg=chosen.step_deg / UPSAMPLING, photons=None)


class DDoCT(Network):
    """A width of 0 leaves that network out. `protocol` is the scan that the weights are for; others are refused.

    Any 2D module can take a network's place: `sinogram_network` from 3 channels to 3, `image_network` from 1 to 1.
    """

    name = "ddoct"
    unweighted_settings = ("wavelet",)

    def __init__(
        self,
        protocol: Any = "lowdose240",
        sinogram_width: int = 16,
        sinogram_blocks: int = 4,
        image_width: int = 16,
        wavelet: str = "haar",
        sinogram_network: nn.Module | None = None,
        image_network: nn.Module | None = None,
    ) -> None:
        super().__init__()
        views, step = (chosen := get_protocol(protocol)).views, chosen.step_deg
        if views % 2 or views < 2 * WRAPPED_VIEWS or abs(views * step - 360) > 1e-3 or chosen.first_deg:
            raise InputError("DDoCT needs an even number of views, at least 16, over 360° from 0°.")
        for kind, given in ("sinogram", sinogram_network), ("image", image_network):
            if not isinstance(given, nn.Module | None):
                raise InputError(f"DDoCT's {kind}_network must be a network; to leave it out, set {kind}_width to 0.")
        self.restores_protocol = protocol
        self.sinogram_network: RfdnSino | None = None
        self.image_network: nn.Module | None = None
        if sinogram_width:
            own = sinogram_network is None
            residual = Rfdn(sinogram_width, sinogram_blocks) if own else StockResidual(sinogram_network)  # type: ignore[arg-type]
            self.sinogram_network = RfdnSino(residual, mirrored=not chosen.source_ratio)
        if image_width:
            self.image_network = WhfDn(image_width, wavelet) if image_network is None else StockDenoiser(image_network)

    def check(self, scan: Scan) -> None:
        self.require_protocol(scan, [self.restores_protocol])
        if scan.geometry.bins < ESA_MIN_SIDE:
            raise InputError(f"ddoct needs at least {ESA_MIN_SIDE} bins. The methods cascade and tv fit any scan.")

    def restore_views(self, sinogram: Tensor, geometry: Geometry) -> Tensor:
        """`sinogram` is `scaled` and in order of angle. The result has the views of `restored_geometry`."""
        views = distinct_views(sinogram, geometry)
        return views if self.sinogram_network is None else self.sinogram_network(views)

    def restored_geometry(self, geometry: Geometry) -> Geometry:
        views = geometry.views * geometry.period_deg // 360 * (1 if self.sinogram_network is None else UPSAMPLING)
        return geometry.with_angles(np.arange(views) * geometry.period_deg / views)

    def restore(self, sinogram: Tensor, geometry: Geometry) -> Restored:
        """Both networks, and FBP between them."""
        views, restored = self.restore_views(sinogram, geometry), self.restored_geometry(geometry)
        return Restored(views, self(fbp(views * sinogram_unit(geometry), restored)), restored)

    def forward(self, images: Tensor) -> Tensor:
        """The image network: (batch, 1, rows, columns) in units of water."""
        return images if self.image_network is None else self.image_network(images)

    def reconstruct(self, slab: Slab) -> Images:
        assert slab.mu_water
        order = torch.from_numpy(np.argsort(fold_angles(slab.geometry.angles_deg)))
        sinogram = scaled(slab.sinogram[:, order], slab.geometry, slab.mu_water)
        images = self.slice_by_slice(lambda views: self.restore(views, slab.geometry).image, sinogram)
        return Images(images[:, 0].clamp(min=0) * slab.mu_water)
