"""FBP's figures in the phantom, against what linear theory says of a parallel scan."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from scipy.optimize import brentq

import sparsect
from sparsect.quality.detectability import hotelling_observer, laguerre_gauss
from sparsect.quality.regions import patches
from sparsect.simulation.phantoms import project_discs
from sparsect_bundles import assess
from sparsect_bundles.assessment.tasks import PHANTOM_LESION, phantom_task

VIEWS, PHOTONS, PIXEL_MM, RADIUS_MM, MU_WATER = 45, 1e6, 0.85, 100, 0.0192
WINDOWS = {"ramp": lambda f: np.ones_like(f), "hann": lambda f: np.cos(math.pi * f) ** 2}  # f in cycles per bin


@pytest.fixture(scope="module")
def metrics():
    return assess({name: sparsect.Fbp(name) for name in WINDOWS}, "noisy45", repeats=24).metrics


def theoretical_nps(fx, fy, window):
    """Each view lays its filtered white noise along a line of the spectrum, and the pixel grid folds it back."""
    # The mean variance of the rays through nine regions of 55 mm, whose squared tapers weigh much as a Gaussian.
    rng = np.random.default_rng(0)
    x, y = rng.normal(0, 0.141 * 55, (2, 100_000)) + rng.choice([-27.5, 0, 27.5], (2, 100_000))
    offset = np.hypot(x, y) * np.cos(rng.uniform(0, math.pi, x.size))
    variance = np.exp(2 * MU_WATER * np.sqrt(RADIUS_MM**2 - offset**2)).mean() / PHOTONS
    # At 0° the bins meet the pixels, so that one view keeps what interpolation takes from the others: 1 - Σ sinc⁴.
    f = np.hypot(fx, fy) * PIXEL_MM
    total = (f <= 0.5) * f * window(f) ** 2 * (1 - np.cos(math.tau * f)) / 3 / VIEWS
    for across, up in product(range(-2, 3), repeat=2):
        f = np.hypot(fx * PIXEL_MM + across, fy * PIXEL_MM + up).clip(1e-9)
        folded = np.abs(f - np.rint(f))  # a sampled filter repeats, and linear interpolation damps the repeats
        total += (folded * window(folded) * np.sinc(f) ** 2) ** 2 / f
    return math.pi / VIEWS * variance * total * (1000 / MU_WATER) ** 2


@pytest.mark.parametrize("name", WINDOWS)
@pytest.mark.parametrize("contrast", ["high_contrast", "low_contrast"])
def test_mtf50_is_that_of_the_bin_the_window_and_linear_interpolation(metrics, name, contrast):
    expected = brentq(lambda f: np.sinc(f) * WINDOWS[name](f) * np.sinc(f) ** 2 - 0.5, 0, 0.5) / PIXEL_MM
    for row in metrics["mtf"][name]:
        assert row[contrast]["mtf50"] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("name", WINDOWS)
def test_the_noise_spectrum_is_the_filtered_poisson_noise(metrics, name):
    fx, fy = np.meshgrid(*[np.fft.fftfreq(400, PIXEL_MM)] * 2)
    expected = theoretical_nps(fx, fy, WINDOWS[name])
    rows = metrics["nps"][name]
    frequency = np.array(rows[0]["frequency"])
    curve = np.array([expected[np.abs(np.hypot(fx, fy) - f) < frequency[1] / 2].mean() for f in frequency])
    nps = np.mean([np.multiply(row["nps"], row["dose"]) for row in rows], 0)
    # Zero frequency is left out: no finite region resolves the ramp's cusp.
    assert nps[1:] == pytest.approx(curve[1:], rel=0.05, abs=0.005 * curve.max())
    for row in rows:
        assert row["noise_hu"] ** 2 * row["dose"] == pytest.approx(expected.mean() / PIXEL_MM**2, rel=0.03)
        assert row["mean_frequency"] == pytest.approx(frequency @ curve / curve.sum(), rel=0.03)


def test_detectability_grows_as_the_root_of_the_dose(metrics):
    rows = metrics["detectability"]["best_fbp"]
    doses, d_primes = np.transpose([(row["dose"], row["known_background"]["d_prime"]) for row in rows])
    assert np.polyfit(np.log(doses), np.log(d_primes), 1, w=d_primes)[0] == pytest.approx(0.5, abs=0.025)


def test_a_linear_filter_saves_no_dose(metrics):
    for rows in metrics["detectability"]["methods"].values():
        assert all(-0.15 < row["known_background"]["dose_saved"] < 0.02 for row in rows)


def test_ct_numbers_are_right_and_streaks_do_not_follow_the_dose(metrics):
    quarter, _, full = metrics["hu"]["ramp"]
    assert max(map(abs, full["error_hu"].values())) < 3 and full["uniformity_hu"] < 1
    assert quarter["artefact_hu"] == pytest.approx(full["artefact_hu"], rel=0.05) and full["artefact_hu"] > 20


@pytest.mark.parametrize("protocol", ["sparse12", "sparse45"])
def test_the_streaks_of_other_lesions_give_no_site_away(protocol):
    geometry = sparsect.PROTOCOLS[protocol].geometry((256, 256), (PIXEL_MM, PIXEL_MM))
    (pair,) = phantom_task(geometry, PHANTOM_LESION, 2).pairs

    def seen(sinograms):
        images = sparsect.fbp(torch.tensor(np.array(sinograms)), geometry).numpy()
        return patches(images, PIXEL_MM, pair.sites, PHANTOM_LESION.reach_mm)

    noisy = [sparsect.add_poisson_noise(pair.absent.sinogram, 1e6 * 45 / geometry.views, seed) for seed in range(8)]
    absent, each = seen(noisy), seen([project_discs([site], geometry) for site in pair.sites])
    channels = laguerre_gauss(absent.shape, PIXEL_MM, PHANTOM_LESION.diameter_mm)
    alone, together = (
        hotelling_observer(absent, absent + signal[:, None], channels).d_prime
        for signal in (np.einsum("ssyx->syx", each), each.sum(1))
    )
    assert together == pytest.approx(alone, rel=0.03)
