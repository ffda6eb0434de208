"""The attenuation of an object's main material, which is the unit that methods work in unless it is about water's."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ..corrections.truncation import extend_views
from ..geometry import ConeBeam, Geometry
from ..operators import fbp
from ..scan import Scan

COARSE_SIDE = 64
LIKE_WATER = 2.0  # the factor within which a main material is taken for tissue


def main_attenuation(images: Tensor) -> Tensor:
    """(slices, 1, 1), from images in attenuation per mm.

    Pixels vote by the root of their value, so neither a little steel nor much lung wins. Noise and streaks in air
    vote as often below zero as above, and cancel.
    """
    levels = []
    rows, columns = (min(COARSE_SIDE, side) for side in images.shape[1:])
    for image in adaptive_avg_pool2d(images, (rows, columns)):
        values = image.flatten().sort(descending=True).values
        votes = (values.sign() * values.abs().sqrt()).cumsum(0)
        level = values[(votes >= votes[-1] / 2).byte().argmax()].clamp(min=0)
        level = values[(values >= level / 2) & (values <= 2 * level)].median() if level > 0 else level
        levels.append(level + 1e-4 * image.abs().max() + 1e-12)  # an empty slice has no main material
    return torch.stack(levels)[:, None, None]


def slice_attenuations(sinogram: Tensor, geometry: Geometry, truncated: bool) -> Tensor:
    """The same from the slices' measurements."""
    views = extend_views(sinogram, geometry) if truncated else (sinogram, geometry)
    return main_attenuation(fbp(*views, "hann").reshape(-1, *geometry.shape[-2:]))


def scan_attenuation(scan: Scan) -> float:
    """The same for a whole scan: the greatest in three of its slices."""
    geometry, truncated = scan.geometry, scan.needs_extension
    if not isinstance(geometry, ConeBeam):
        return float(slice_attenuations(torch.tensor(scan.samples), geometry, truncated).max())
    numbers = {geometry.slices * quarter // 4 for quarter in (1, 2, 3)}
    windows = (geometry.window(slice(number, number + 1)) for number in numbers)
    mains = [
        slice_attenuations(torch.tensor(scan.read(rows, views)), block, truncated) for rows, views, block in windows
    ]
    return float(torch.cat(mains).max())


def is_like_water(main: Tensor | float, mu_water: float | None) -> Tensor:
    ratio = torch.as_tensor(main) / (mu_water or torch.nan)
    return (ratio > 1 / LIKE_WATER) & (ratio < LIKE_WATER)
