"""How much noise a scan has, from its dose or from its finest detail along the detector."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from ..geometry import ConeBeam, Geometry
from ..simulation.noise import STARVED_COUNT
from ..solvers.sums import problem_mean

MODEL_ERROR = 3e-4  # between two discretisations, relative to the sinogram's RMS
LEVELS = 8  # groups of rays, by their line integral
# Of a view's second difference. More suits sharp objects, and costs patients their detail.
EDGE_ERROR, CONE_EDGE_ERROR = 0.02, 0.04
SECOND_DIFFERENCE_GAIN, FOURTH_DIFFERENCE_GAIN = 6, 70  # on the variance of white noise
NORMAL_MEDIAN = 0.6745  # of |x| for a unit normal
BINNED = 3  # a detector's blur hides noise from bin to bin, but hardly from this many to the next
CONTRADICTION = 6  # a ratio of variances that neither blur nor electronic noise explains
FEWEST_COUNTS = 10  # below which the logarithm's variance is not 1 / counts
CLEAN_PHOTONS = 1.5e6  # beyond which the finest detail may be the object's own texture
OPAQUE = 8  # a line integral that may starve a ray, if the dose is unknown
SAME_COUNT = 0.05  # by which the corrections may set rays of equal count apart
EDGE_DETAIL = 0.8  # of a view's slope: the finest detail that the object's edges can have


def _smoothed(views: Tensor) -> Tensor:
    return avg_pool1d(views, 5, 1, 2, count_include_pad=False)


def ray_variance(
    sinogram: Tensor, geometry: Geometry, photons: float | None = None, exposure: Tensor | None = None
) -> Tensor:
    """How far each ray of (slices, views, bins) may be from the projection of the true image, as a variance."""
    # A ray's own noise must not set its weight, or rays that came out low would count for more.
    level = _smoothed(sinogram)
    if photons:
        incident = photons if exposure is None else photons * exposure.where(exposure > 0, 1)
        noise = 1 / (incident * torch.exp(-level)).clamp(min=STARVED_COUNT)
    else:
        estimates = [
            _estimate(*pair, geometry) for pair in zip(sinogram.cpu().numpy(), level.cpu().numpy(), strict=True)
        ]
        noise = torch.from_numpy(np.stack(estimates)).to(sinogram)
    # A cone's row of air must not count as exact, since it shares its voxels with other rows.
    cone = isinstance(geometry, ConeBeam)
    signal = problem_mean(sinogram.square()[None])[0] if cone else problem_mean(sinogram.square())
    edges = (
        CONE_EDGE_ERROR**2 * _bend(sinogram, noise, (0, 2)) if cone else EDGE_ERROR**2 * _bend(sinogram, noise, (2,))
    )
    return noise + edges + MODEL_ERROR**2 * signal + 1e-20


def starved_rays(sinogram: Tensor, photons: float | None) -> Tensor:
    """Those of (problems, ...) that no photon reached. They all have the largest value, which is only a lower bound."""
    largest = sinogram.amax(tuple(range(1, sinogram.ndim)), keepdim=True)
    return (sinogram > largest - SAME_COUNT) & (largest > (math.log(photons) if photons else OPAQUE) - SAME_COUNT)


def _bend(sinogram: Tensor, noise: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The squared second differences along these detector `axes`, less their noise. No grid fits such edges."""
    bend = torch.zeros_like(sinogram)
    for axis in (axis for axis in axes if sinogram.shape[axis] > 2):
        bend.narrow(axis, 1, sinogram.shape[axis] - 2).add_(sinogram.diff(n=2, dim=axis).square_())
    return _smoothed(bend).sub_(noise, alpha=2 * SECOND_DIFFERENCE_GAIN).clamp_(min=0)


def _has_detail(views: np.ndarray | Tensor) -> bool:
    return len(views) * (views.shape[1] - 4) >= 8 * LEVELS


def _by_level(level: np.ndarray, *values: np.ndarray) -> np.ndarray:
    """(1 + values, LEVELS): the median level of each group of rays, and the median size of each of `values` in it.

    Medians ignore the object's edges. `values` are differences along the detector, and so shorter than `level`.
    """
    groups = np.array_split(np.argsort(level[:, 2:-2], axis=None), LEVELS)
    columns = [level[:, 2:-2].ravel(), *(np.abs(each).ravel() for each in values)]
    return np.array([[np.median(column[group]) for group in groups] for column in columns])


def _detail(views: np.ndarray) -> np.ndarray:
    """Scaled so that its median size is the standard deviation of white noise."""
    return np.diff(views, 4) / (FOURTH_DIFFERENCE_GAIN**0.5 * NORMAL_MEDIAN)


def _estimate(views: np.ndarray, level: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Noise variance as a rising function of the line integral."""
    if not _has_detail(views):
        return np.zeros_like(views)
    levels, deviations = _by_level(level, _detail(views))
    deviations[(deviations == 0) & (levels > OPAQUE)] = STARVED_COUNT**-0.5  # rays without photons all look alike
    noise = np.interp(level, levels, np.minimum.accumulate(deviations[::-1])[::-1] ** 2)
    if geometry.conserves_mass and len(views) >= 8:
        # All parallel views have the same sum but for noise, which tells fine texture from noise.
        noise *= min(1, 4 * views.sum(1, dtype=np.float64).var(ddof=1) / (noise.sum(1).mean() + 1e-30))
    return noise


def _apparent_photons(views: Tensor, photons: float) -> tuple[np.ndarray, np.ndarray]:
    """For each group of rays, the dose whose noise would be all of its detail, and whether that detail is noise."""
    if not _has_detail(views):
        return np.empty(0), np.empty(0, bool)
    level = _smoothed(views).double().numpy()
    levels, deviations, slopes = _by_level(level, _detail(views.numpy()), np.gradient(level, axis=1)[:, 2:-2])
    # Air that was set to zero says nothing, and nor do starved rays.
    telling = (deviations > 0) & (levels < max(np.log(photons / FEWEST_COUNTS), 1))
    is_noise = deviations > EDGE_DETAIL * slopes
    return np.exp(levels[telling]) / deviations[telling] ** 2, is_noise[telling]


def contradicting_photons(views: Tensor, photons: float) -> float | None:
    """The dose that the noise in one slice's (views, bins) points to, if that is far from `photons`."""
    at_least = _apparent_photons(avg_pool1d(views, min(BINNED, views.shape[1])), photons)[0] / BINNED
    if at_least.size and at_least.max() > CONTRADICTION * photons:
        return float(at_least.max())
    doses, is_noise = _apparent_photons(views, photons)
    if is_noise.any() and doses.max() < min(photons / CONTRADICTION, CLEAN_PHOTONS):
        return float(doses.max())
    return None
