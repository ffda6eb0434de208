"""RTK's cone-beam operators in this package's conventions. Its (X, Y, Z) is our (x, z, -y), and its angle is ours."""

from typing import Any

import itk
import numpy as np
from itk import RTK
from numpy.typing import NDArray

from sparsect import ConeBeam

Array = NDArray[np.float32]
Image = itk.Image[itk.F, 3]


def _orbit(geometry: ConeBeam) -> Any:
    orbit = RTK.ThreeDCircularProjectionGeometry.New()
    distances = geometry.source_origin_mm, geometry.source_detector_mm
    for angle, height in zip(geometry.angles_deg.tolist(), geometry.source_heights_mm.tolist(), strict=True):
        orbit.AddProjection(*distances, angle, 0, height, 0, 0, 0, height)
    if geometry.detector == "arc":
        orbit.SetRadiusCylindricalDetector(geometry.source_detector_mm)
    return orbit


def _image(values: Array, spacing: list[float], centre: list[float]) -> Any:
    """Our (z, a, b) as RTK's [a, z, b]. It lists `spacing` and the `centre` index from the last axis to the first."""
    image = itk.image_from_array(np.ascontiguousarray(values.transpose(1, 0, 2), np.float32))
    image.SetSpacing(spacing)
    image.SetOrigin([-index * step for index, step in zip(centre, spacing, strict=True)])
    return image


def _volume(values: Array, geometry: ConeBeam) -> Any:
    (slices, rows, columns), (thickness, height, width) = values.shape, geometry.spacing_mm
    return _image(values, [width, thickness, height], [(side - 1) / 2 for side in (columns, slices, rows)])


def _views(values: Array, geometry: ConeBeam) -> Any:
    return _image(values, [geometry.bin_mm, geometry.row_mm, 1], [geometry.centre_bin, geometry.centre_row, 0])


def projection(volume: Array, geometry: ConeBeam) -> Any:
    """Joseph's method, ready to `run`."""
    step = RTK.JosephForwardProjectionImageFilter[Image, Image].New()
    step.SetInput(0, _views(np.zeros(geometry.data_shape, np.float32), geometry))
    step.SetInput(1, _volume(np.pad(volume, 1), geometry))  # RTK's volume ends at the centres of its outer voxels
    step.SetGeometry(_orbit(geometry))
    return step


def fdk(views: Array, geometry: ConeBeam) -> Any:
    """FDK of a full circle on a flat detector, ready to `run`."""
    step = RTK.FDKConeBeamReconstructionFilter[Image].New()
    step.SetInput(0, _volume(np.zeros(geometry.shape, np.float32), geometry))
    step.SetInput(1, _views(views, geometry))
    step.SetGeometry(_orbit(geometry))
    return step


def run(step: Any) -> Array:
    step.Update()
    return itk.array_from_image(step.GetOutput()).transpose(1, 0, 2)
