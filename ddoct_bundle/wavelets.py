"""A differentiable one-level 2D wavelet transform, equal to PyWavelets' in its `periodization` mode."""

import pywt
import torch
from torch import Tensor, nn
from torch.nn import functional

from sparsect.errors import unknown_name


class Wavelet(nn.Module):
    """Between (batch, 1, rows, columns) and (batch, 4, half the rows, half the columns), bands L, H, V, D."""

    analysis: Tensor
    synthesis: Tensor

    def __init__(self, name: str = "haar") -> None:
        super().__init__()
        if name not in pywt.wavelist(kind="discrete"):
            raise unknown_name("wavelet", name, pywt.wavelist(kind="discrete"))
        bank = torch.tensor(pywt.Wavelet(name).filter_bank)
        for role, (low, high) in ("analysis", bank[:2].flip(1)), ("synthesis", bank[2:]):
            kernels = [torch.outer(*pair) for pair in ((low, low), (high, low), (low, high), (high, high))]
            self.register_buffer(role, torch.stack(kernels)[:, None], persistent=False)
        self.margin = bank.shape[1] // 2 - 1

    @staticmethod
    def _wrapped(values: Tensor, margin: int) -> Tensor:
        for axis in (-2, -1) if margin else ():
            side = values.shape[axis]
            values = values.index_select(axis, torch.arange(-margin, side + margin, device=values.device) % side)
        return values

    def forward(self, images: Tensor) -> Tensor:
        even = functional.pad(images, (0, images.shape[-1] % 2, 0, images.shape[-2] % 2), "replicate")
        return functional.conv2d(self._wrapped(even, self.margin), self.analysis, stride=2)

    def inverse(self, bands: Tensor, shape: tuple[int, ...]) -> Tensor:
        images = functional.conv_transpose2d(self._wrapped(bands, self.margin), self.synthesis, stride=2)
        first = 3 * self.margin
        return images[..., first : first + shape[-2], first : first + shape[-1]]
