"""Transforms that correct a measured sinogram (slices or detector rows, views, bins)."""

from collections.abc import Hashable

import numpy as np
import torch
from monai.transforms import Transform
from torch import Tensor

from sparsect import Geometry, Scan, corrections

from .dictionary import Keyed, Sample


class _Correction(Transform):
    """Takes and gives a sinogram and its geometry."""

    def corrected(self, scan: Scan) -> Scan:
        raise NotImplementedError

    def __call__(self, sinogram: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:  # type: ignore[override]
        scan = self.corrected(Scan(np.asarray(sinogram.detach().cpu()), geometry))
        return torch.tensor(scan.sinogram).reshape(sinogram.shape).to(sinogram.device), scan.geometry


class MendBadRays(_Correction):
    """Interpolates zingers, dead bins, bad frames and NaN."""

    def corrected(self, scan: Scan) -> Scan:
        return corrections.mend_bad_rays(scan)


class RemoveRings(_Correction):
    """Subtracts each bin's error in gain."""

    def corrected(self, scan: Scan) -> Scan:
        return corrections.remove_rings(scan)


class AlignAxis(_Correction):
    """Finds the axis's tilt and the direction of rotation, and with `centre` its place."""

    def __init__(self, centre: bool = True) -> None:
        self.centre = centre

    def corrected(self, scan: Scan) -> Scan:
        return corrections.align_axis(scan, self.centre)


class CorrectBeamHardening(_Correction):
    """Each line integral p becomes p + `strength` × p²."""

    def __init__(self, strength: float | str = "auto") -> None:
        self.strength = strength

    def corrected(self, scan: Scan) -> Scan:
        return corrections.correct_beam_hardening(scan, self.strength)


class ExtendViews(Transform):
    """Continues the views past the detector's ends, for the FBP of an object that is wider."""

    def __call__(self, sinogram: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:  # type: ignore[override]
        return corrections.extend_views(sinogram, geometry)


class _Correctiond(Keyed):
    default_key = "sinogram"

    def apply(self, key: Hashable, sample: Sample) -> Sample:
        return dict(zip((key, "geometry"), self.transform(sample[key], sample["geometry"]), strict=True))


class MendBadRaysd(_Correctiond):
    array_form = MendBadRays


class RemoveRingsd(_Correctiond):
    array_form = RemoveRings


class AlignAxisd(_Correctiond):
    array_form = AlignAxis


class CorrectBeamHardeningd(_Correctiond):
    array_form = CorrectBeamHardening


class ExtendViewsd(_Correctiond):
    array_form = ExtendViews
