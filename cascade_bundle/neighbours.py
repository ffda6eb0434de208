"""Which neighbouring slices are enough alike to help each other."""

from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d

from sparsect.solvers.sums import problem_mean

COARSE_BINS = 96
LEAST_CORRELATION = 0.94  # of two sinograms' slopes; on validation patients a less alike neighbour does harm


def _like_the_next(sinogram: Tensor, variance: Tensor) -> list[bool]:
    bins = max(2, min(COARSE_BINS, sinogram.shape[-1]))
    slopes, noise = adaptive_avg_pool1d(sinogram, bins).diff(), variance * (2 * bins / sinogram.shape[-1])
    energy = problem_mean(slopes.square()) - noise
    difference = problem_mean(slopes.diff(dim=0).square_()) - noise[:-1] - noise[1:]
    return (difference <= (1 - LEAST_CORRELATION) * (energy[:-1] + energy[1:])).flatten().tolist()


def trusted_neighbours(sinogram: Tensor, variance: Tensor) -> list[tuple[int, int]]:
    """The slices that stand below and above each one. The other side stands in for one that is missing or unlike."""
    alike, sides = [False, *_like_the_next(sinogram, variance), False], []
    for index in range(len(sinogram)):
        trusted = [index - 1] * alike[index] + [index + 1] * alike[index + 1] or [index]
        sides.append((trusted[0], trusted[-1]))
    return sides
