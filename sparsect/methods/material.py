"""The attenuation of an object's main material, which stands in for water where a scan names none."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ..geometry import ConeBeam
from ..operators import fbp
from ..scan import Scan
from ..solvers.sums import TINY

COARSE_SIDE = 64


def main_attenuation(images: Tensor) -> Tensor:
    """(slices, 1, 1), from images in attenuation per mm."""
    levels = []
    rows, columns = (min(COARSE_SIDE, side) for side in images.shape[1:])
    for image in adaptive_avg_pool2d(images, (rows, columns)):
        level = image.clamp(min=0).square().sum() / (image.clamp(min=0).sum() + TINY)
        for _ in range(3):
            level = image[image >= level / 2].median() if level > 0 else level
        levels.append(level + 1e-4 * image.abs().max() + 1e-12)  # an empty slice has no main material
    return torch.stack(levels)[:, None, None]


def scan_attenuation(scan: Scan) -> float:
    """The same for a whole scan: the greatest in three of its slices."""
    geometry = scan.geometry
    if not isinstance(geometry, ConeBeam):
        return float(main_attenuation(fbp(torch.tensor(scan.samples), geometry, "hann")).max())
    numbers = {geometry.slices * quarter // 4 for quarter in (1, 2, 3)}
    windows = (geometry.window(slice(number, number + 1)) for number in numbers)
    images = [fbp(torch.tensor(scan.read(rows, views)), block, "hann") for rows, views, block in windows]
    return float(main_attenuation(torch.cat(images)).max())
