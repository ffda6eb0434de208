"""The lightweight autoencoder L-AE, and the discriminator that shares its encoder."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from sparsect.methods.network import pad_to_multiple, zeroed

STEM_CHANNELS = 32
DOWNSAMPLING = 16


class Depthwise(nn.Conv2d):
    def __init__(self, channels: int, stride: int) -> None:
        super().__init__(channels, channels, 3, stride, 1, groups=channels, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        if self.stride == (1, 1) or features.is_cuda or not features.requires_grad:
            return super().forward(features)
        # With a stride, a CPU finds this gradient sixty times faster in float32 than in bfloat16.
        with torch.autocast("cpu", enabled=False):
            return super().forward(features.float()).to(features.dtype)


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1, expansion: int = 6) -> None:
        super().__init__()
        hidden = inputs * expansion
        self.body = nn.Sequential(
            *(nn.Conv2d(inputs, hidden, 1, bias=False), nn.BatchNorm2d(hidden), nn.ReLU(inplace=True)),
            Depthwise(hidden, stride),
            *(nn.BatchNorm2d(hidden), nn.ReLU(inplace=True)),
            *(nn.Conv2d(hidden, outputs, 1, bias=False), nn.BatchNorm2d(outputs)),
        )
        self.shortcut: nn.Module | None = None
        if stride == 1:
            self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1, bias=False)
            # The block starts close to its shortcut, so the network is shallow at first and learns sooner.
            nn.init.constant_(self.body[-1].weight, 0.1)  # type: ignore[arg-type]

    def forward(self, features: Tensor) -> Tensor:
        result = self.body(features)
        return result if self.shortcut is None else result.add_(self.shortcut(features))


def _group(inputs: int, outputs: list[int], stride: int = 1, expansion: int = 6) -> nn.Sequential:
    """`stride` and `expansion` hold for the first block; the others have 1 and 6."""
    rest = (InvertedResidual(*pair) for pair in pairwise(outputs))
    return nn.Sequential(InvertedResidual(inputs, outputs[0], stride, expansion), *rest)


def _encoder(deepest: list[int]) -> list[nn.Sequential]:
    return [
        _group(STEM_CHANNELS, [16], expansion=1),
        _group(16, [32] * 2, 2),
        _group(32, [64] * 3, 2),
        _group(64, deepest, 2),
    ]


def flat_stem(slices: int) -> nn.Sequential:
    """Conv1, with any slices as channels."""
    return nn.Sequential(
        nn.Conv2d(slices, STEM_CHANNELS, 3, 2, 1, bias=False), nn.BatchNorm2d(STEM_CHANNELS), nn.ReLU(inplace=True)
    )


class SliceConv(nn.Conv2d):
    """A 3×3×3 convolution over (batch, slices × channels, rows, columns), run as one 2D convolution.

    That is several times faster on a CPU than `Conv3d`, whose kernel it holds with the depth folded into the channels.
    """

    def __init__(self, inputs: int, outputs: int, stride: int, slice_stride: int, slice_padding: int) -> None:
        super().__init__(3 * inputs, outputs, 3, stride, 1)
        self.slice_stride, self.slice_padding = slice_stride, slice_padding

    def forward(self, features: Tensor) -> Tensor:
        channels = self.in_channels // 3
        slices = features.shape[1] // channels
        starts = range(-self.slice_padding, slices + self.slice_padding - 2, self.slice_stride)
        padded = nn.functional.pad(self.weight, (0, 0, 0, 0, slices * channels, slices * channels))
        shifted = [padded.narrow(1, (slices - start) * channels, slices * channels) for start in starts]
        assert self.bias is not None
        return self._conv_forward(features, torch.cat(shifted), self.bias.repeat(len(starts)))


def volume_stem(slices: int) -> nn.Sequential:
    """Two 3×3×3 convolutions that bring three slices, or five, down to one."""
    first, second = SliceConv(1, 16, 2, 1 if slices == 3 else 2, 1), SliceConv(16, STEM_CHANNELS, 1, 2, 0)
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.BatchNorm2d(STEM_CHANNELS), nn.ReLU(inplace=True))


class Autoencoder(nn.Module):
    """L-AE: (batch, slices, rows, columns) to one channel."""

    def __init__(self, stem: nn.Sequential) -> None:
        super().__init__()
        self.stem = stem
        self.encoders = nn.ModuleList(_encoder([128] * 4))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(width, width // 2, 2, 2) for width in (128, 64, 32))
        self.decoders = nn.ModuleList(
            [_group(128, [64] * 3, expansion=3), _group(64, [32] * 2, expansion=3), _group(32, [32], expansion=1)]
        )
        self.last_block = _group(32 + STEM_CHANNELS, [32], expansion=1)
        self.tail = nn.Sequential(
            nn.ConvTranspose2d(32, 16, 2, 2), nn.ReLU(inplace=True), zeroed(nn.Conv2d(16, 1, 3, padding=1))
        )

    def forward(self, images: Tensor) -> Tensor:
        skips = [self.stem(pad_to_multiple(images, DOWNSAMPLING))]
        for encoder in self.encoders:
            skips.append(encoder(skips[-1]))
        features = skips.pop()
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            features = decoder(torch.cat([up(features), skips.pop()], 1))
        features = self.last_block(torch.cat([features, skips.pop()], 1))
        return self.tail(features)[..., : images.shape[-2], : images.shape[-1]]


class Discriminator(nn.Module):
    """How real each image of a batch looks, from 0 to 1."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(flat_stem(1), *_encoder([128, 128, 64, 1])).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(pad_to_multiple(images, DOWNSAMPLING)).float().sigmoid().mean((1, 2, 3))
