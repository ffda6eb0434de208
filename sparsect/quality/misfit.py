"""How far an image's projection is from the measurements, against how far it is expected to be."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..geometry import Geometry
from ..operators import Projector
from ..solvers.sums import TINY, problem_mean
from .noise import FOURTH_DIFFERENCE_GAIN

CHECKED_VIEWS = 48  # projecting all of a dense scan would take longer than its FBP
PIXEL_SHIFT = 0.15  # a grid of pixels fits a real object about as well as the object moved by this much of one
DRIFT = 5e-3  # of the line integrals' RMS: what imperfect flat fields leave
OUTLIERS = 0.01  # the share of rays that cannot raise the estimate of the noise
FEWEST_BINS = 10  # to tell noise from anything else


class Fit(NamedTuple):
    """Mean squares over one slice's rays."""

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
    """Compares images with their sinograms over a few views. `streaks` is the share of FBP's that is expected."""

    def __init__(self, geometry: Geometry, streaks: float = 0.0) -> None:
        self.views = slice(None, None, math.ceil(geometry.views / CHECKED_VIEWS))
        self.projector = Projector(geometry.take(self.views))
        # Streaks add the views' own detail to their projections, as a shift of about this many pixels would.
        shift = PIXEL_SHIFT + streaks * max(geometry.shape) / (2 * geometry.directions)
        self.shift_bins = shift * max(1, *(mm / geometry.axis_bin_mm for mm in geometry.spacing_mm))

    def __call__(self, attenuation: Tensor, sinogram: Tensor) -> list[Fit]:
        predicted, measured = self.projector(attenuation).double(), sinogram[:, self.views].double()
        residual, signal = predicted - measured, problem_mean(measured.square())
        expected = signal + TINY
        if measured.shape[-1] >= FEWEST_BINS:
            # The object's edges pass for noise in the measurements, and the image's faults do in the residual.
            noise = _noise(measured).fmin(_noise(residual))
            slope = problem_mean(predicted.diff().square_()).fmin(problem_mean(measured.diff().square_()))
            expected = noise + self.shift_bins**2 * slope + DRIFT**2 * signal + TINY
        squares = torch.cat([problem_mean(residual.square_()), expected, signal], 1)
        return [Fit(*row) for row in squares.flatten(1).tolist()]


def _noise(sinogram: Tensor) -> Tensor:
    """Each slice's mean variance. A detector's blur hides the noise from bin to bin, so every other bin is used."""
    detail = sinogram[..., ::2].diff(n=4).square_().div_(FOURTH_DIFFERENCE_GAIN)
    largest = detail.flatten(1).topk(math.ceil(OUTLIERS * detail[0].numel()), sorted=False).values.amin(1)
    return problem_mean(detail.clamp_(max=largest[:, None, None]))
