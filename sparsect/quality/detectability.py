"""Low-contrast detectability by a channelised Hotelling observer, for a known lesion at a known site."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import eval_laguerre

from ..errors import InputError
from .intervals import bootstrap_weights, percentile_interval
from .regions import Array, Spacing, distance_mm

CHANNELS = 8
CHANNEL_WIDTH = 1.25  # lesion diameters
REGION_RADIUS = 2.0  # lesion diameters: all that the observer sees of a site
FEWEST_SITES = 12  # for an interval to mean something


class Detectability(NamedTuple):
    d_prime: float
    interval: tuple[float, float]
    resampled: Array  # d′ in each bootstrap resample of the sites
    sites: int


def laguerre_gauss(shape: tuple[int, ...], spacing_mm: Spacing, lesion_mm: float) -> Array:
    """(CHANNELS, rows, columns), which suit a round lesion of this diameter in the middle of a patch."""
    distance = distance_mm(shape, spacing_mm) / lesion_mm
    argument = math.tau * (distance / CHANNEL_WIDTH) ** 2
    polynomials = eval_laguerre(np.arange(CHANNELS)[:, None, None], argument)
    return polynomials * np.exp(-argument / 2) * (distance <= REGION_RADIUS)


def _scores(outputs: Array, training: Array, background_known: bool) -> Array:
    """(2, sites, scans) from the channels' outputs (2, sites, scans, channels), by a template from `training`."""
    absent, present = training.mean((1, 2))
    deviations = training - training.mean(2 if background_known else (1, 2), keepdims=True)
    covariance = np.cov(deviations.reshape(-1, outputs.shape[-1]), rowvar=False)
    return (outputs - (absent + present) / 2) @ np.linalg.lstsq(np.atleast_2d(covariance), present - absent)[0]


def _d_primes(scores: Array, background_known: bool) -> Array:
    """Of the sites as they are, and then of each resample."""
    sites = scores.shape[1]
    weights = bootstrap_weights(sites).T
    means = scores.mean(2) @ weights
    variances = scores.var(2, ddof=int(background_known)) @ weights
    if not background_known:
        variances += (scores.mean(2) ** 2 @ weights - means**2).clip(min=0) * (sites / (sites - 1))
    # A method that gives the same patch whatever it is shown has detected nothing.
    return (means[1] - means[0]) / np.sqrt(variances.mean(0)).clip(min=np.finfo(np.float32).tiny)


def hotelling_observer(absent: Array, present: Array, channels: Array, background_known: bool = True) -> Detectability:
    """d′ from patches (sites, scans, rows, columns) of the same sites without and with the lesion.

    Each site is read with a template from the others. Both classes share a site's anatomy and streaks, so those give
    nothing away. With the `background_known`, only what changes from scan to scan hides the lesion. Otherwise what
    changes from site to site does too.
    """
    if absent.shape != present.shape or absent.ndim != 4 or len(absent) < FEWEST_SITES or absent.shape[1] < 2:
        raise InputError(
            f"The observer needs both classes as (sites, scans, rows, columns), with at least {FEWEST_SITES} sites "
            f"and 2 scans, and not {absent.shape} and {present.shape}."
        )
    outputs, sites = np.tensordot(np.stack([absent, present]), channels, ([3, 4], [1, 2])), len(absent)
    held_out = [_scores(outputs[:, site], np.delete(outputs, site, 1), background_known) for site in range(sites)]
    d_primes = _d_primes(np.stack(held_out, 1), background_known)
    low, high = percentile_interval(d_primes[1:], sites)
    # Few samples make a poor template. One that has seen the test samples bounds what more of them would give.
    optimistic = _d_primes(_scores(outputs, outputs, background_known), background_known)
    interval = low, max(high, percentile_interval(optimistic[1:], sites)[1])
    return Detectability(float(d_primes[0]), interval, d_primes[1:], sites)
