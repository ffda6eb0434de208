"""A transform that turns a patient's slices into any scan that a user might bring."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from monai.utils import MAX_SEED
from torch import Tensor

from sparsect import to_attenuation, to_hu
from sparsect.files.faults import PathName
from sparsect.simulation.random_scans import CONE_SLICES, Mix, RandomScan, random_scan
from sparsect.volume import MU_WATER

from .dictionary import RandomKeyed, Sample
from .images import LoadCT, RandPose

LONGEST_STRIDE = 4  # between the slices that are taken from a volume


class RandScan(Randomizable, Transform):
    """Square slices in HU to a `random_scan` of them or of a generated object. `mix` holds the fields of a `Mix`.

    `alone` is the share of single slices. With probability `other`, slices from one of the files in `volumes` take
    the patient's place. Only those have enough for a cone beam.
    """

    def __init__(
        self,
        mix: Mapping[str, Any] | None = None,
        alone: float = 0.0,
        volumes: Sequence[PathName] = (),
        other: float = 0.15,
    ) -> None:
        self.mix, self.alone, self.other = Mix(**mix or {}), alone, other
        self.volumes = list(map(LoadCT(), volumes))  # here, or each epoch's workers would read them again

    def _other_slices(self) -> Tensor:
        volume = self.volumes[self.R.randint(len(self.volumes))]
        slices = volume[:: self.R.randint(LONGEST_STRIDE) + 1]
        first = self.R.randint(max(len(slices) - CONE_SLICES, 0) + 1)
        pose = RandPose([max(volume.shape[1:])], transpose=True).set_random_state(self.R.randint(MAX_SEED))
        return pose(slices[first : first + CONE_SLICES])  # type: ignore[operator]

    def __call__(self, hu: Tensor, slabs: Sequence[int] = ()) -> RandomScan:
        """`slabs` are the numbers of slices of each patient, if there are several."""
        slabs = slabs or [1 if self.R.rand() < self.alone else len(hu)]
        patient = self._other_slices() if self.volumes and self.R.rand() < self.other else hu
        random = np.random.default_rng(self.R.randint(MAX_SEED))
        return random_scan(random, self.mix, to_attenuation(patient, 1), slabs)


class RandScand(RandomKeyed):
    """Replaces the image by the scan's truth, and sets `sinogram`, `geometry`, `photons` and `mu_water`.

    `attenuation` is the truth per mm, which phase contrast can take below zero.
    """

    array_form = RandScan

    def __call__(self, data: Mapping[Hashable, Any]) -> Sample:
        return {key: value for key, value in super().__call__(data).items() if key != "placement"}

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        scan, truth, *_ = self.transform(sample[key], sample.get("slabs", ()))
        image = {key: to_hu(truth, MU_WATER), "attenuation": truth, "spacing_mm": scan.spacing_mm}
        rays = {"sinogram": torch.tensor(scan.sinogram), "geometry": scan.geometry}
        return image | rays | {"photons": scan.photons, "mu_water": scan.mu_water}
