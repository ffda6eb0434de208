"""WHF-DN: a spatial branch beside a wavelet branch that fuses the high-frequency bands."""

import torch
from torch import Tensor, nn

from sparsect.methods.network import StockNetwork, zeroed

from .blocks import DCR, conv
from .wavelets import Wavelet

DETAIL_GAIN = 10.0  # noise is small against water


def _centred(images: Tensor) -> Tensor:
    """On water, where bfloat16 then has its finest steps."""
    return (images - 1) * (DETAIL_GAIN / 2)


class StockDenoiser(nn.Module):
    """Any network from 1 channel to 1, in the place of `WhfDn`. Its output is added to the image."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.body = StockNetwork(network, "image_network", 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        return images + self.body(_centred(images)) / DETAIL_GAIN


class WhfDn(nn.Module):
    """Restores (batch, 1, rows, columns) in units of water."""

    def __init__(self, width: int, wavelet: str) -> None:
        super().__init__()
        self.spatial = nn.Sequential(conv(1, width), DCR(width), DCR(width), zeroed(conv(width, 1)))
        self.wavelet = Wavelet(wavelet)
        self.enhancers = nn.ModuleList(nn.Sequential(conv(1, width), DCR(width)) for _ in range(4))
        # The low band guides the fusion, since it shows where the edges are.
        self.fusion = nn.Sequential(conv(4 * width, 2 * width, 1), DCR(2 * width), DCR(2 * width))
        self.bands = zeroed(conv(2 * width, 4))

    def forward(self, images: Tensor) -> Tensor:
        centred = _centred(images)
        with torch.autocast(images.device.type, enabled=False):
            low, *high = self.wavelet(centred).split(1, 1)
        features = [
            enhance(band) for enhance, band in zip(self.enhancers, (low / 2, *(2 * band for band in high)), strict=True)
        ]
        bands = self.bands(self.fusion(torch.cat(features, 1))).float()
        with torch.autocast(images.device.type, enabled=False):
            from_bands = self.wavelet.inverse(bands, images.shape)
        return images + (self.spatial(centred).float() + from_bands) / DETAIL_GAIN
