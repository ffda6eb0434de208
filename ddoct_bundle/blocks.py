"""The building blocks of both networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

ESA_MIN_SIDE = 15


def conv(inputs: int, outputs: int, size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2)


class PReLU(nn.PReLU):
    """Built from plain products, whose gradient a CPU finds several times faster than that of torch's own."""

    def forward(self, features: Tensor) -> Tensor:
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            return super().forward(features)
        if not torch.is_grad_enabled():
            return functional.leaky_relu_(features, self.weight.item())
        return torch.lerp(features.relu(), features, self.weight.to(features.dtype))


class DCR(nn.Module):
    """A densely connected residual block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        sizes = (width, half), (width + half, half), (width + 2 * half, width)
        self.layers = nn.ModuleList(nn.Sequential(conv(*size), PReLU()) for size in sizes)

    def forward(self, features: Tensor) -> Tensor:
        seen = features
        for layer in self.layers[:-1]:
            seen = torch.cat([seen, layer(seen)], 1)
        return self.layers[-1](seen) + features


class ESA(nn.Module):
    """Enhanced spatial attention: a gate worked out at a sixth of the resolution."""

    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = width // 4
        self.reduce, self.skip, self.expand = conv(width, narrow, 1), conv(narrow, narrow, 1), conv(narrow, width, 1)
        self.coarse = nn.Sequential(
            *(nn.Conv2d(narrow, narrow, 3, stride=2), nn.MaxPool2d(7, stride=3)),
            *(conv(narrow, narrow), nn.ReLU(), conv(narrow, narrow), nn.ReLU(), conv(narrow, narrow)),
        )

    def forward(self, features: Tensor) -> Tensor:
        reduced = self.reduce(features)
        context = functional.interpolate(self.coarse(reduced), reduced.shape[-2:], mode="bilinear")
        return features * self.expand(context + self.skip(reduced)).sigmoid()


class EFDB(nn.Module):
    """RFDN's feature distillation block, with DCR as its main convolution."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.keepers = nn.ModuleList(conv(width, half, 1) for _ in range(3))
        self.refiners = nn.ModuleList(DCR(width) for _ in range(3))
        self.last, self.join, self.attention = conv(width, half), conv(4 * half, width, 1), ESA(width)

    def forward(self, features: Tensor) -> Tensor:
        kept = []
        for keep, refine in zip(self.keepers, self.refiners, strict=True):
            kept.append(keep(features))
            features = refine(features)
        return self.attention(self.join(functional.leaky_relu(torch.cat([*kept, self.last(features)], 1), 0.05)))
