"""How far an image's projection is from the measurements, against how far it is expected to be."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..geometry import ConeBeam, Geometry
from ..geometry.coverage import covered_slices, field_radius_mm
from ..geometry.sampling import slice_sampling
from ..operators import Projector
from ..solvers.sums import TINY, problem_mean
from .noise import FOURTH_DIFFERENCE_GAIN

CHECKED_VIEWS = 48  # projecting all of a dense scan would take longer than its FBP
CHECKED_CONE_VIEWS = 16  # each of which has many rows
PIXEL_SHIFT = 0.15  # a grid of pixels fits a real object about as well as the object moved by this much of one
DRIFT = 5e-3  # of the line integrals' RMS: what imperfect flat fields leave
OUTLIERS = 0.01  # the share of rays that cannot raise the estimate of the noise
FEWEST_BINS = 10  # to tell noise from anything else


class Fit(NamedTuple):
    """Mean squares over one problem's rays."""

    missed: float
    expected: float
    measured: float

    @classmethod
    def pooled(cls, fits: list["Fit"]) -> "Fit":
        return cls(*(math.fsum(fit[part] for fit in fits) for part in range(len(cls._fields))))

    @property
    def residual(self) -> float:
        """‖projected image − measurements‖ / ‖measurements‖"""
        return math.sqrt(self.missed / self.measured) if self.measured else 0.0

    @property
    def excess(self) -> float:
        """The residual over what is expected of a right image. An empty slice has nothing to miss."""
        return math.sqrt(self.missed / self.expected) if self.measured else 0 * self.missed


class Misfit:
    """Compares images with their measurements over a few views.

    Unless the images were `fitted` to those, `streaks` is the share of FBP's that is expected.
    """

    def __init__(self, geometry: Geometry, fitted: bool, streaks: float) -> None:
        cone = isinstance(geometry, ConeBeam)
        self.views = slice(None, None, math.ceil(geometry.views / (CHECKED_CONE_VIEWS if cone else CHECKED_VIEWS)))
        self.projector = Projector(geometry.take(self.views))
        # Streaks add the views' own detail to their projections, as a shift of about this many pixels would.
        streak_shift = max(geometry.shape[-2:]) / (2 * slice_sampling(geometry).directions)
        pixel_bins = max(1, max(geometry.spacing_mm[-2:]) / geometry.axis_bin_mm)
        self.shift_bins = (PIXEL_SHIFT + (0 if fitted else streaks * streak_shift)) * pixel_bins
        self.lines = _lines_inside(geometry, self.views) if isinstance(geometry, ConeBeam) and not fitted else None

    def __call__(self, attenuation: Tensor, sinogram: Tensor, exposure: Tensor | None = None) -> list[Fit]:
        """A fit for each problem. Unmeasured rays miss nothing."""
        predicted, measured = self.projector(attenuation), sinogram[..., self.views, :]
        if exposure is not None:
            measured = measured.where(exposure[..., self.views, :] > 0, predicted)
        predicted, measured = predicted.flatten(1, -2), measured.flatten(1, -2)
        if self.lines is not None:
            if not self.lines.size:
                return [Fit(0 * float(predicted.sum()), TINY, 0)]
            predicted, measured = predicted[:, self.lines], measured[:, self.lines]
        predicted, measured = predicted.double(), measured.double()
        residual, signal = predicted - measured, problem_mean(measured.square())
        expected = signal + TINY
        if measured.shape[-1] >= FEWEST_BINS:
            # The object's edges pass for noise in the measurements, and the image's faults do in the residual.
            noise = _noise(measured).fmin(_noise(residual))
            slope = problem_mean(predicted.diff().square_()).fmin(problem_mean(measured.diff().square_()))
            expected = noise + self.shift_bins**2 * slope + DRIFT**2 * signal + TINY
        squares = torch.cat([problem_mean(residual.square_()), expected, signal], 1)
        return [Fit(*row) for row in squares.flatten(1).tolist()]


def _lines_inside(geometry: ConeBeam, views: slice) -> NDArray[np.intp]:
    """Of the detector rows × `views`, those whose rays stay within the covered slices as they cross the field."""
    first, end = covered_slices(geometry)
    if not (covered := end > first).any():
        return np.empty(0, np.intp)
    low, high = (
        np.array([first[covered].max(), end[covered].min() - 1]) - (geometry.slices - 1) / 2
    ) * geometry.slice_mm
    radius = min(field_radius_mm(geometry), geometry.corner_mm)
    magnified = (geometry.source_origin_mm + np.array([-radius, radius])) / geometry.source_detector_mm
    rises = (np.arange(geometry.detector_rows) - geometry.centre_row) * geometry.row_mm * magnified[:, None]
    heights = rises[..., None] + geometry.source_heights_mm[views]
    return np.flatnonzero(((low <= heights) & (heights <= high)).all(0))


def _noise(sinogram: Tensor) -> Tensor:
    """Each slice's mean variance. A detector's blur hides the noise from bin to bin, so every other bin is used."""
    detail = sinogram[..., ::2].diff(n=4).square_().div_(FOURTH_DIFFERENCE_GAIN)
    largest = detail.flatten(1).topk(math.ceil(OUTLIERS * detail[0].numel()), sorted=False).values.amin(1)
    return problem_mean(detail.clamp_(max=largest[:, None, None]))
