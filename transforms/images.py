"""Transforms on images in HU."""

import math
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from monai.transforms import RandomizableTransform, Transform
from torch import Tensor
from torch.nn import functional

import sparsect
from sparsect.files.faults import PathName
from sparsect.files.images import read_ct
from sparsect.methods.method import neighbours
from sparsect.volume import AIR_HU, Volume

from .dictionary import Keyed, RandomKeyed, Sample


class LoadCT(Transform):
    """A path, or an opened volume, to a (slices, rows, columns) tensor in HU."""

    def open(self, source: PathName | Volume) -> Volume:
        return source if isinstance(source, Volume) else read_ct(source)

    def __call__(self, source: PathName | Volume) -> Tensor:
        return torch.tensor(self.open(source).stack[:])


class LoadCTd(Keyed):
    """Also sets `spacing_mm` and `placement`."""

    array_form = LoadCT

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        volume = self.transform.open(sample[key])
        return {key: self.transform(volume), "spacing_mm": volume.spacing_mm, "placement": volume.placement}


class SaveCT(Transform):
    """Writes a volume as NIfTI, TIFF, OME-Zarr or a DICOM folder, by `name`'s ending."""

    def __init__(self, output_dir: PathName = ".", overwrite: bool = False) -> None:
        self.output_dir, self.overwrite = Path(output_dir), overwrite

    def __call__(self, volume: Volume, name: str = "image.nii.gz") -> Volume:
        sparsect.write_volume(self.output_dir / name, volume, self.overwrite)
        return volume


class SaveCTd(Keyed):
    """Writes each key to `<name>_<key>.nii.gz`, where `name` comes from the sample."""

    array_form = SaveCT

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        values, unit = sample[key].detach().cpu().numpy(), sample.get("unit", "HU")
        volume = Volume(values, sample["spacing_mm"][-2:], sample["placement"], unit, "sparsect transform")
        self.transform(volume, f"{sample['name']}_{key}.nii.gz")
        return {}


class NeighbourSlices(Transform):
    """(slices, ...) to (slices, 2 × radius + 1, ...): each slice amid its neighbours, reflected at the ends."""

    def __init__(self, radius: int = 1, step: int = 1) -> None:
        self.radius, self.step = radius, step

    def __call__(self, slices: Tensor) -> Tensor:
        return slices[neighbours(range(len(slices)), len(slices), self.radius, self.step)]


class NeighbourSlicesd(Keyed):
    array_form = NeighbourSlices


class RandPose(RandomizableTransform):
    """Fits images to a square whose side is one of `sizes`, flipped at random. With `prob` it also turns and zooms.

    With probability `miniature`, the dictionary form makes the object up to ten times smaller in mm. Thin
    objects, as in micro-CT, have about as much noise in air as behind them.
    """

    def __init__(
        self,
        sizes: Sequence[int] = (512,),
        prob: float = 0.5,
        turn_deg: float = 20,
        zoom: float = 1.2,
        transpose: bool = False,
        miniature: float = 0.0,
    ) -> None:
        super().__init__(prob)
        self.miniature = miniature
        self.sizes, self.turn_deg, self.zoom, self.transpose = sizes, turn_deg, zoom, transpose

    def randomize(self, data: Any = None) -> None:
        super().randomize(None)
        self._size = int(self.R.choice(self.sizes))
        self.scale = self.R.uniform(0.1, 0.6) if self.R.rand() < self.miniature else 1.0
        self._flips = [axis for axis in (0, 1, 2) if self.R.rand() < 0.5]
        self._swap = self.transpose and self.R.rand() < 0.25
        self._turn, self._zoom = math.radians(self.turn_deg) * self.R.uniform(-1, 1), self.zoom ** self.R.uniform(-1, 1)

    def __call__(self, hu: Tensor, spacing_mm: tuple[float, float] = (1, 1), randomize: bool = True) -> Tensor:
        if randomize:
            self.randomize()
        sides_mm = [side * mm for side, mm in zip(hu.shape[-2:], spacing_mm, strict=True)]
        rows, columns = (max(1, round(self._size * side / max(sides_mm))) for side in sides_mm)
        images = (hu.clamp(min=AIR_HU) - AIR_HU)[None]
        if (rows, columns) != hu.shape[-2:]:
            images = functional.interpolate(images, (rows, columns), mode="bicubic", antialias=True)
        top, left = (self._size - rows) // 2, (self._size - columns) // 2
        images = functional.pad(images, (left, self._size - columns - left, top, self._size - rows - top))
        if self._do_transform:
            cos, sin = math.cos(self._turn) / self._zoom, math.sin(self._turn) / self._zoom
            turn = images.new_tensor([[[cos, -sin, 0], [sin, cos, 0]]])
            grid = functional.affine_grid(turn, list(images.shape), False)
            images = functional.grid_sample(images, grid, "bicubic", align_corners=False)
        posed = images[0].flip(self._flips).clamp(min=0) + AIR_HU
        return posed.mT.contiguous() if self._swap else posed


class RandPosed(RandomKeyed):
    """All keys get the same pose."""

    array_form = RandPose

    def __call__(self, data: Mapping[Hashable, Any]) -> Sample:
        self.transform.randomize()
        return super().__call__(data)

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        posed = self.transform(sample[key], sample["spacing_mm"], randomize=False)
        width_mm = max(side * mm for side, mm in zip(sample[key].shape[-2:], sample["spacing_mm"], strict=True))
        return {key: posed, "spacing_mm": (self.transform.scale * width_mm / posed.shape[-1],) * 2}
