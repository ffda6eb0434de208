"""A cone beam's line integrals by Joseph's method, and their exact adjoint."""

import math

import numpy as np
import torch
from torch import Tensor

from ..geometry import ConeBeam
from .back_ends import kernels_for
from .kernels.cone.layout import zero_columns
from .kernels.cone.tables import frame_of, part_centres, subdivided, tables_of
from .sampling import add_up, rays_per_bin, repeat

CLOSEST_RAYS = 0.55  # slices between the rays of a column, below which backprojection is many times slower
BULK = 0.8  # of the distance to the corners holds nearly all voxels
NEAREST = 0.25  # of the source's distance; voxels still nearer to it are too few to plan for


class Joseph:
    """Each ray crosses the volume's rows or its columns, and is bilinear in each of these upright planes."""

    def __init__(self, geometry: ConeBeam) -> None:
        self.geometry = geometry
        self._rows = rays_per_bin(geometry.axis_row_mm / geometry.slice_mm)
        self._bins = rays_per_bin(geometry.axis_bin_mm / min(geometry.spacing_mm[1:]), geometry.bins)
        frame = subdivided(frame_of(geometry), rows=self._rows, bins=self._bins)
        self._rays_shape = frame.detector_rows, geometry.views, frame.bins
        self._forward = tables_of(geometry, frame, geometry.slice_mm)
        # A volume that is linear between thick slices is also linear between thinner ones, which meet fewer rays.
        nearest = max(1 - BULK * geometry.corner_mm / geometry.source_origin_mm, NEAREST)
        self._thinner = math.ceil(CLOSEST_RAYS * frame.zoom / nearest)
        frame = frame._replace(slices=(frame.slices + 1) * self._thinner - 1, zoom=frame.zoom / self._thinner)
        self._backward = tables_of(geometry, frame, geometry.slice_mm / self._thinner)
        # The kernels measure lengths from above and in the frame's unit, and each bin is a mean.
        centres = part_centres(geometry.detector_rows, self._rows), part_centres(geometry.bins, self._bins)
        scale = geometry.axis_bin_mm / self._bins / (self._rows * self._bins)
        self._lengths = torch.from_numpy((scale / geometry.cone_cosines(*centres)).astype(np.float32)[:, None])

    def project(self, volume: Tensor, data: Tensor) -> None:
        kernels, lengths = kernels_for("cone", volume), self._lengths.to(volume, non_blocking=True)
        rays = zero_columns(self._rays_shape, volume)
        kernels.joseph(
            kernels.to_columns(lambda rows: volume[:, rows], volume.shape, volume), rays, self._forward, adjoint=False
        )

        def binned(views: slice) -> Tensor:
            values = kernels.read_columns(rays, len(lengths), views) * lengths
            return add_up(add_up(values, 0, self._rows), 2, self._bins)

        kernels.assemble(binned, data)

    def backproject(self, data: Tensor, volume: Tensor) -> None:
        kernels, lengths = kernels_for("cone", data), self._lengths.to(data, non_blocking=True)
        slices = self._backward.frame.slices

        def rays(views: slice) -> Tensor:
            return repeat(repeat(data[:, views], 0, self._rows), 2, self._bins) * lengths

        thin = zero_columns((slices, *volume.shape[1:]), data)
        kernels.joseph(thin, kernels.to_columns(rays, self._rays_shape, data), self._backward, adjoint=True)
        kernels.assemble(lambda rows: self._thicken(kernels.read_columns(thin, slices, rows)), volume)

    def _thicken(self, thin: Tensor) -> Tensor:
        """The adjoint of interpolating the thinner slices."""
        parts, slices = self._thinner, self.geometry.slices
        thick = thin[parts - 1 :: parts]
        for near in range(1, parts):
            neighbours = thin[near - 1 :: parts][:slices] + thin[2 * parts - 1 - near :: parts]
            thick = thick + neighbours * (near / parts)
        return thick
