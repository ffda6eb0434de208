"""The cascade's U-Net. Dense 3×3 convolutions without normalisation are what a CPU runs fastest."""

from collections.abc import Sequence
from itertools import chain, pairwise, repeat

import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle

from sparsect.methods.network import pad_to_multiple, zeroed

EMBEDDING = 64


class _Block(nn.Module):
    """A residual block whose hidden layer is shifted by what is known about the scan."""

    def __init__(self, width: int, idle: bool = False) -> None:
        super().__init__()
        self.first, second = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.Conv2d(width, width, 3, padding=1)
        self.second = zeroed(second) if idle else second
        self.shift = nn.Linear(EMBEDDING, width)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        hidden = self.first(features).add_(self.shift(embedding)[..., None, None]).relu_()
        return self.second(hidden).add_(features)


class UNet(nn.Module):
    """Works at half resolution and below, and returns (batch, `outputs`, rows, columns).

    Each level's encoder has one block, and its count of `extra_blocks`, which change nothing until they are trained.
    """

    def __init__(
        self, channels: int, conditions: int, widths: Sequence[int], extra_blocks: Sequence[int], outputs: int = 2
    ) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(conditions, EMBEDDING), nn.SiLU(), nn.Linear(EMBEDDING, EMBEDDING), nn.SiLU()
        )
        self.head = nn.Conv2d(channels, widths[0], 4, stride=2, padding=1)
        self.encoders = nn.ModuleList(_Block(width) for width in widths)
        self.extras = nn.ModuleList(
            nn.ModuleList(_Block(width, idle=True) for _ in range(count))
            for width, count in zip(widths, chain(extra_blocks, repeat(0)), strict=False)
        )
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(_Block(width) for width in widths[:-1])
        self.tail = zeroed(nn.Conv2d(widths[0], outputs * 4, 3, padding=1))

    def forward(self, images: Tensor, condition: Tensor) -> Tensor:
        embedding = self.embed(condition)
        images = images.to(embedding.dtype)  # before reordering, which is then half the work
        features, skips = pad_to_multiple(images, 2 ** len(self.encoders)), []
        for down, encoder, extras in zip([self.head, *self.downs], self.encoders, self.extras, strict=True):
            features = down(features)
            for block in chain([encoder], extras.children()):
                features = block(features, embedding)
            skips.append(features)
        skips.pop()
        for up, decoder in zip(self.ups[::-1], self.decoders[::-1], strict=True):
            features = decoder(up(features).add_(skips.pop()), embedding)
        result = pixel_shuffle(self.tail(features).to(torch.float32, memory_format=torch.contiguous_format), 2)
        return result[..., : images.shape[-2], : images.shape[-1]]
