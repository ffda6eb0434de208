"""How noisy a CT image is, judged from the image alone."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

TISSUE_HU = (-300.0, 300.0)
BLOCK = 8  # pixels along each side of the blocks whose noise is compared
FEWEST_BLOCKS = 8  # of tissue, with fewer of which other material has to tell the noise
QUIET_SHARE = 0.3  # of the blocks, which are taken to hold no edges
BAND_WIDTH = 5  # pixels
CONSTANT_HU = 0.01  # a block that varies by less was filled in, not measured


def local_mean(images: Tensor, width: int) -> Tensor:
    """The mean over an odd `width` × `width` square around each pixel of (slices, rows, columns)."""
    # Sums of shifted images are much faster than pooling with a stride of one.
    padded, (rows, columns) = pad(images, (width // 2,) * 4, "replicate"), images.shape[-2:]
    across = reduce(torch.add, (padded[..., shift : shift + columns] for shift in range(width)))
    return reduce(torch.add, (across[..., shift : shift + rows, :] for shift in range(width))) / width**2


def fine_detail(images: Tensor) -> Tensor:
    """The band of (slices, rows, columns) that holds most of the noise, under any usual kernel."""
    return images - local_mean(images, BAND_WIDTH)


def quiet_level(values: Tensor, hu: Tensor, share: float = QUIET_SHARE) -> Tensor:
    """The RMS of `values` that this `share` of the blocks of soft tissue in the image `hu` stays below.

    Without soft tissue all blocks count, but for padding and air that was cut off, which have no noise.
    """
    maps = torch.stack([values.square(), hu, (hu > hu.min()).to(hu)])
    power, mean, above_floor = avg_pool2d(maps, [min(BLOCK, side) for side in hu.shape], ceil_mode=True)
    uncut, matter = above_floor > 1 / 2, mean > TISSUE_HU[0]
    tissue = uncut & matter & (mean < TISSUE_HU[1])
    chosen = power[tissue if tissue.sum() >= FEWEST_BLOCKS else uncut & (matter | (power > CONSTANT_HU**2))]
    return chosen.quantile(share).sqrt() if len(chosen) else power.new_zeros(())


def noise_level(hu: Tensor) -> Tensor:
    """About the standard deviation of the noise in one slice's soft tissue; less if its grain is coarse."""
    return quiet_level(fine_detail(hu[None])[0], hu)
