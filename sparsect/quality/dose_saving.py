"""The dose that a method saves against a reference, at equal detectability."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .detectability import Detectability
from .intervals import percentile_interval
from .regions import Array


class DoseSaving(NamedTuple):
    """Shares of the dose that the reference needs, which are negative for a loss. NaN is beyond the doses measured."""

    saved: float
    interval: tuple[float, float]
    reference_dose: float  # 0 or infinite if it lies below or above those


def equivalent_dose(d_prime: float, doses: Array, reference: Array) -> float:
    """The least dose at which the `reference` curve reaches `d_prime`, with a power law between two rising `doses`."""
    if d_prime > reference.max():
        return math.inf
    above = int(np.argmax(reference >= d_prime))
    if not above or reference[above - 1] <= 0:
        return 0.0
    pair = slice(above - 1, above + 1)
    return math.exp(np.interp(math.log(d_prime), np.log(reference[pair]), np.log(doses[pair])))


def dose_saving(method: Detectability, dose: float, reference: Mapping[float, Sequence[Detectability]]) -> DoseSaving:
    """`reference` has one or more settings at each of its doses, of which the best counts. All share their sites."""
    doses = np.array(sorted(reference))
    best = np.array([np.max([np.r_[one.d_prime, one.resampled] for one in reference[level]], 0) for level in doses])
    pairs = zip(np.r_[method.d_prime, method.resampled], best.T, strict=True)
    needed, *resampled = (equivalent_dose(d_prime, doses, curve) for d_prime, curve in pairs)
    ends = percentile_interval(np.array(resampled), method.sites)
    saved, low, high = (1 - dose / level if 0 < level < math.inf else math.nan for level in (needed, *ends))
    return DoseSaving(saved, (low, high), needed)
