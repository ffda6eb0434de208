"""95% intervals from independent units, such as scans or lesion sites."""

import math

import numpy as np
from scipy import stats

from .regions import Array

RESAMPLES = 2000
TAIL = 0.025


def bootstrap_weights(units: int) -> Array:
    """(1 + RESAMPLES, units): each unit's share of the sample itself, and then of each resample.

    The resamples are always the same, so that figures from the same units are paired.
    """
    counts = np.random.default_rng(0).multinomial(units, np.full(units, 1 / units), RESAMPLES)
    return np.vstack([np.ones(units), counts]) / units


def percentile_interval(resampled: Array, units: int) -> tuple[float, float]:
    """Widened as Student's is, since the plain percentiles are too close for few units."""
    tail = stats.norm.cdf(stats.t.ppf(TAIL, units - 1) * math.sqrt(units / (units - 1)))
    low, high = np.quantile(resampled, [tail, 1 - tail], method="nearest").tolist()
    return low, high


def student_interval(estimate: float, resampled: Array, units: int) -> tuple[float, float]:
    """From the resamples' spread, which serves down to two units. It is NaN if any of them is infinite."""
    error = resampled.std() * math.sqrt(units / (units - 1)) if np.isfinite(resampled).all() else math.nan
    reach = float(stats.t.ppf(1 - TAIL, units - 1) * error)
    return estimate - reach, estimate + reach


def rate_interval(events: np.ndarray) -> tuple[float, float]:
    """Clopper and Pearson's for the mean of (units, trials), with as many trials as the units' spread is worth."""
    units, rate = len(events), float(events.mean())
    variance = events.mean(1).var(ddof=1) / units
    # Without any event, nothing shows that a unit's trials are independent.
    trials = units if rate in (0, 1) else rate * (1 - rate) / max(variance, rate * (1 - rate) / events.size)
    hits, misses = rate * trials, (1 - rate) * trials
    low = stats.beta.ppf(TAIL, hits, misses + 1) if hits else 0
    high = stats.beta.ppf(1 - TAIL, hits + 1, misses) if misses else 1
    return float(low), float(high)
