"""The measures of image quality, on images whose answers are known in closed form."""

import math

import numpy as np
import phantoms
import pytest
from scipy import ndimage, stats

import sparsect
from sparsect import InputError
from sparsect.quality.ct_numbers import artefact_level, mean_hu, uniformity
from sparsect.quality.detectability import Detectability, hotelling_observer, laguerre_gauss
from sparsect.quality.dose_saving import dose_saving
from sparsect.quality.false_lesions import shown_rate
from sparsect.quality.intervals import RESAMPLES, rate_interval
from sparsect.quality.noise_spectrum import noise_power_spectrum
from sparsect.quality.resolution import task_mtf
from sparsect.simulation.phantoms import Disc, project_discs

SIDE, LESION_MM = 21, 5
OFFSETS = np.arange(SIDE) - SIDE // 2
BLOB = np.exp(-(OFFSETS[:, None] ** 2 + OFFSETS**2) / 8)
CHANNELS = laguerre_gauss((SIDE, SIDE), 1, LESION_MM)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def blurred_rod(sigma_mm, centre, spacing=(0.8, 0.8)):
    """A Gaussian's mass inside a circle is a noncentral χ²."""
    down, right = ((np.arange(96) - 47.5) * mm for mm in spacing)
    distance = np.hypot(right - centre[0], -down[:, None] - centre[1])
    return stats.ncx2.cdf((12.5 / sigma_mm) ** 2, 2, (distance / sigma_mm) ** 2)


def classes(rng, d_prime, sites=24, scans=8):
    """In white noise of unit variance, the ideal observer's d′ is the signal's norm."""
    absent, present = rng.normal(size=(2, sites, scans, SIDE, SIDE))
    return absent, present + d_prime * BLOB / np.linalg.norm(BLOB)


@pytest.mark.parametrize(
    "protocol", [sparsect.Protocol(20, 9), sparsect.PROTOCOLS["fan64"], sparsect.Protocol(20, 18, None, 2, "arc")]
)
def test_discs_project_as_the_conventions_say(protocol):
    geometry = protocol.geometry((50, 50), (2, 2))
    ours = project_discs([Disc(20, -10, 15, 500), Disc(-5, 25, 5, -200)], geometry, mu_water=0.02)
    exact = phantoms.sinogram(geometry, [(0.01, 0.4, -0.2, 0.3, 0.3, 0), (-0.004, -0.1, 0.5, 0.1, 0.1, 0)], fine=64)
    assert phantoms.relative_error(ours, exact) < 1e-3


@pytest.mark.parametrize(
    ("sigma_mm", "contrast", "centre", "spacing"),
    [(0.4, 900, (7.3, -4.1), (0.8, 0.8)), (1.0, -30, (0, 0), (0.8, 0.8)), (0.7, 100, (-3, 9), (0.9, 0.6))],
)
def test_the_mtf_of_a_gaussian_blur_is_gaussian(sigma_mm, contrast, centre, spacing):
    image = 40 + contrast * blurred_rod(sigma_mm, centre, spacing)
    found = task_mtf([image, image], spacing, [centre], 12.5)
    assert found.mtf == pytest.approx(np.exp(-2 * (math.pi * sigma_mm * found.frequency) ** 2), abs=0.015)
    for level, frequency in (0.5, found.mtf50), (0.1, found.mtf10):
        assert frequency == pytest.approx(math.sqrt(-math.log(level) / 2) / (math.pi * sigma_mm), rel=0.015)
    assert found.contrast_hu == pytest.approx(contrast, rel=1e-3)


def test_the_interval_of_mtf50_holds_the_truth(rng):
    rod, truth = 30 * blurred_rod(0.8, (1.1, 2.3)), math.sqrt(math.log(2) / 2) / (math.pi * 0.8)
    found = [task_mtf(rod + rng.normal(0, 3, (9, 96, 96)), 0.8, [(1.1, 2.3)], 12.5) for _ in range(30)]
    low, high = np.transpose([one.mtf50_interval for one in found])
    assert ((low < truth) & (truth < high)).sum() >= 26
    assert np.mean(high - low) < 6.5 * np.std([one.mtf50 for one in found])
    assert found[0].total_cnr == pytest.approx(30 / 3 * 3, rel=0.05)


def test_white_noise_has_a_flat_spectrum_whatever_lies_under_it(rng):
    streaks = rng.normal(0, 100, (80, 80))
    found = noise_power_spectrum(streaks + rng.normal(0, 7, (200, 80, 80)), (0.5, 0.8), side_mm=36)
    assert found.nps[2:] == pytest.approx(7**2 * 0.5 * 0.8, rel=0.08)
    assert found.noise_hu == pytest.approx(7, rel=0.01)
    assert found.mean_frequency == pytest.approx(0.5 / 0.8 / 2, rel=0.05)
    assert noise_power_spectrum(rng.normal(0, 7, (2, 201, 201)), 1, side_mm=200).noise_hu == pytest.approx(7, rel=0.01)


def test_streaks_are_told_from_noise(rng):
    streaks, everywhere = rng.normal(0, 5, (200, 200)), np.ones((200, 200), bool)
    assert artefact_level(streaks + rng.normal(0, 10, (4, 200, 200)), everywhere) == pytest.approx(5, rel=0.03)


def test_ct_numbers_are_read_at_the_right_place():
    y, x = np.mgrid[100:-101:-1, -100:101]
    assert mean_hu(x + 10.0 * y, 1, (20, 30), 5) == pytest.approx(320)
    # The periphery is 70 mm out, and a region's own spread adds as much there as in the middle.
    assert uniformity(-(x**2 + y**2) / 1000, 1, (0, 0), 100) == pytest.approx(4.9)


@pytest.mark.parametrize("truth", [0, 1, 3])
def test_the_observer_does_not_flatter_and_its_interval_holds_the_truth(rng, truth):
    found = [hotelling_observer(*classes(rng, truth), CHANNELS) for _ in range(60)]
    low, high = np.transpose([one.interval for one in found])
    # A template from so few samples loses a little. Tested on those same samples, it would find 0.3 in no signal.
    assert truth - 0.1 < np.mean([one.d_prime for one in found]) < truth + 0.02
    assert ((low < truth) & (truth < high)).mean() >= 0.9
    assert np.mean(high - low) < 0.9


def test_the_observer_undoes_a_blur(rng):
    sharp = classes(rng, 2, scans=60)
    blurred = (ndimage.gaussian_filter(one, 1, axes=(2, 3)) for one in sharp)
    expected = hotelling_observer(*sharp, CHANNELS).d_prime
    assert hotelling_observer(*blurred, CHANNELS).d_prime == pytest.approx(expected, rel=0.02)


def test_a_background_hides_the_lesion_only_if_it_is_unknown(rng):
    absent, present = classes(rng, 3, sites=400, scans=2)
    background = 50 + rng.normal(0, math.sqrt(3), (400, 1, SIDE, SIDE))
    known, unknown = (
        hotelling_observer(absent + background, present + background, CHANNELS, known).d_prime
        for known in (True, False)
    )
    assert known == pytest.approx(hotelling_observer(absent, present, CHANNELS).d_prime)
    assert unknown == pytest.approx(3 / math.sqrt(1 + 3), rel=0.08)


def test_a_blank_image_has_no_detectability():
    blank = np.zeros((12, 2, SIDE, SIDE))
    assert hotelling_observer(blank, blank, CHANNELS).d_prime == 0


def test_a_method_with_half_the_variance_saves_half_the_dose(rng):
    def found(dose):
        return hotelling_observer(*classes(rng, 2 * math.sqrt(dose), 40, 30), CHANNELS)

    saving = dose_saving(found(2), 1, {dose: [found(dose / 2), found(dose)] for dose in (0.5, 1, 4)})
    assert saving.interval[0] < 0.5 < saving.interval[1] < saving.interval[0] + 0.2


def test_no_saving_is_extrapolated():
    def found(d_prime, spread=0.0):
        return Detectability(d_prime, (0, 0), d_prime + np.linspace(-spread, spread, RESAMPLES), 50)

    reference = {1: [found(1)], 4: [found(2)]}
    assert dose_saving(found(1.5), 1, reference).saved == pytest.approx(1 - 1 / 1.5**2)
    for d_prime, needed in (2.1, math.inf), (0.9, 0), (-0.2, 0):
        saving = dose_saving(found(d_prime), 1, reference)
        assert np.isnan([saving.saved, *saving.interval]).all() and saving.reference_dose == needed
    near_the_end = dose_saving(found(1.9, 0.3), 1, reference)
    assert 0 < near_the_end.interval[0] < near_the_end.saved and math.isnan(near_the_end.interval[1])


def test_noise_shows_false_lesions_as_often_as_its_tail_says(rng):
    distance = np.hypot(OFFSETS[:, None], OFFSETS)
    deviation = 20 * math.sqrt(1 / (distance <= 2.5).sum() + 1 / ((distance >= 3.75) & (distance <= 6.25)).sum())
    noise = rng.normal(40, 20, (50, 100, SIDE, SIDE))
    low, high = shown_rate(noise, 1, LESION_MM, -10).interval
    assert low < stats.norm.sf(5 / deviation) < high < low + 0.03
    assert shown_rate(noise + 40 * (distance <= 2.5), 1, LESION_MM, -10).rate == 0


def test_events_that_repeat_at_a_site_count_once():
    always = np.repeat(np.arange(40)[:, None] < 10, 100, 1)
    assert rate_interval(always) == pytest.approx(tuple(stats.binomtest(10, 40).proportion_ci()), abs=0.005)
    assert rate_interval(np.zeros((40, 100), bool)) == pytest.approx(tuple(stats.binomtest(0, 40).proportion_ci()))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: noise_power_spectrum(np.zeros((1, 99, 99)), 1), "two or more scans"),
        (lambda: noise_power_spectrum(np.zeros((2, 30, 30)), 1), "beyond the image"),
        (lambda: task_mtf(np.zeros((2, 30, 30)), 1, [(99, 0)], 10), "No rod"),
        (lambda: hotelling_observer(*np.zeros((2, 3, 4, SIDE, SIDE)), CHANNELS), "at least 12 sites"),
    ],
)
def test_too_little_to_measure_is_refused(call, words):
    with pytest.raises(InputError, match=words):
        call()
