"""Image quality as the benchmark defines it, per slice."""

import torch
from torch import Tensor

from ..simulation import benchmark_circle

SCORED_HU = (-1000, 2000)
SOFT_TISSUE_HU = (-160, 240)
VIF_MIN_SIDE = 41


def _error(image: Tensor, truth: Tensor, window: tuple[int, int]) -> Tensor:
    inside = benchmark_circle(truth.shape).to(truth.device)
    return (image.clamp(*window) - truth.clamp(*window))[..., inside].double()


def rmse(image: Tensor, truth: Tensor, window: tuple[int, int] = SCORED_HU) -> Tensor:
    """In HU, inside the centred circle, with both images clipped to `window`."""
    return _error(image, truth, window).square().mean(-1).sqrt()


def psnr(image: Tensor, truth: Tensor, window: tuple[int, int] = SCORED_HU) -> Tensor:
    """In dB, with the window's width as the range. Equal images get a finite, very high figure."""
    return 20 * torch.log10((window[1] - window[0]) / rmse(image, truth, window).clamp(min=1e-4))


def soft_tissue_bias(image: Tensor, truth: Tensor) -> Tensor:
    """The mean error in HU where the truth, smoothed so that its own noise picks no pixels, is within ±100 HU."""
    smooth = torch.nn.functional.avg_pool2d(truth, 5, 1, 2)
    soft = (smooth.abs() < 100) & benchmark_circle(truth.shape).to(truth.device)
    return ((image - truth) * soft).sum((-2, -1)) / soft.sum((-2, -1)).clamp(min=1)


def score(image: Tensor, truth: Tensor) -> dict[str, Tensor]:
    """Every metric for each slice of (slices, rows, columns) in HU. VIF needs 41 pixels a side."""
    # Imported here because it takes a second, which reconstruction alone should not pay.
    from torchmetrics.functional.image import structural_similarity_index_measure, visual_information_fidelity

    inside = benchmark_circle(truth.shape).to(truth.device)
    low, high = SCORED_HU
    pairs = [((hu.clamp(low, high) - low) / (high - low) * inside)[:, None, None] for hu in (image, truth)]
    maps = [
        structural_similarity_index_measure(a, b, data_range=1.0, return_full_image=True)[1]
        for a, b in zip(*pairs, strict=True)
    ]
    scores = {
        "psnr": psnr(image, truth),
        "ssim": torch.cat(maps)[:, 0, inside].mean(-1),
        "rmse": rmse(image, truth),
        "soft_psnr": psnr(image, truth, SOFT_TISSUE_HU),
        "soft_bias": soft_tissue_bias(image, truth),
    }
    if min(truth.shape[-2:]) >= VIF_MIN_SIDE:
        # VIF's noise constant is meant for grey values of 0 to 255.
        scores["vif"] = torch.stack(
            [visual_information_fidelity(a * 255, b * 255) for a, b in zip(*pairs, strict=True)]
        )
    return scores
