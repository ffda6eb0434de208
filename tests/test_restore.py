"""Restoring images: what it does to their values, with the shipped weights."""

from dataclasses import replace

import numpy as np
import phantoms
import pytest
import torch
from pydicom.data import get_testdata_file
from scipy.ndimage import gaussian_filter

import sparsect
from restore_bundle import restorer, restraint
from sparsect import InputError, Placement, Protocol
from sparsect.quality.metrics import SOFT_TISSUE_HU, psnr, rmse
from sparsect.simulation import benchmark_truth
from sparsect.stack import LazyStack
from sparsect_bundles import load_restorer, prepare_restore, restore
from sparsect_transforms import RandDegrade

SIZE, PIXEL_MM = 96, 0.7
RADIUS = np.hypot(*np.ogrid[-47.5:48, -47.5:48])


@pytest.fixture(scope="module")
def network():
    return load_restorer()


@pytest.fixture(scope="module")
def head():
    """A real slice that no weights were trained on."""
    return sparsect.read_volume(get_testdata_file("J2K_pixelrep_mismatch.dcm", download=False))


def noise(slices, hu, filter="cosine"):
    geometry = sparsect.ParallelBeam(angles_deg=np.arange(240) * 0.75, bins=140, bin_mm=1, image_size=SIZE, pixel_mm=1)
    images = sparsect.fbp(torch.randn(slices, 240, 140, generator=torch.Generator().manual_seed(1)), geometry, filter)
    return (images * hu / images.std()).numpy()


def disc(slices=3, noise_hu=40, value=40):
    hu = np.where(RADIUS < 40, value, -1000) + noise(slices, noise_hu)
    return phantoms.volume(hu.astype(np.float32), PIXEL_MM)


def fbp_of(volume, protocol, filter):
    scan = sparsect.simulate(volume, protocol, benchmark=True)
    image = sparsect.to_hu(sparsect.fbp(torch.tensor(scan.sinogram), scan.geometry, filter))
    return replace(volume, stack=image.numpy()), benchmark_truth(torch.tensor(volume.hu))


def test_a_low_dose_gains_more_than_by_any_blur_and_its_interval_holds(network, head):
    given, truth = fbp_of(head, Protocol(400, 0.45, photons=2e4), "shepp-logan")
    result = restore(given, weights=network, uncertainty=True)
    blurs = [torch.tensor(gaussian_filter(given.hu, (0, blur, blur))) for blur in (0.7, 1, 1.4, 2)]
    best_blur = max(psnr(image, truth, SOFT_TISSUE_HU) for image in blurs)
    assert psnr(torch.tensor(result.hu), truth, SOFT_TISSUE_HU) > best_blur + 1.5
    covered = np.abs(result.hu - truth.numpy()) <= 1.96 * result.uncertainty.values
    assert 0.9 < covered[truth > -950].mean() < 0.999


def test_streaks_fade(network, head):
    given, truth = fbp_of(head, Protocol(90, 2), "ramp")
    assert rmse(torch.tensor(restore(given, weights=network).hu), truth) < 0.6 * rmse(torch.tensor(given.hu), truth)


def test_clean_images_stay_nearly_as_they_are(network, head):
    for volume in head, phantoms.volume(phantoms.body(2, 128), 2.0):
        soft = np.clip(volume.hu, *SOFT_TISSUE_HU) == volume.hu
        assert np.sqrt(np.mean((restore(volume, weights=network).hu - volume.hu)[soft] ** 2)) < 8


@pytest.mark.parametrize("value", [-100, 40, 900])
def test_a_uniform_region_keeps_its_mean_and_loses_its_noise(network, value):
    given = disc(value=value)
    result = restore(given, weights=network)
    before, after = given.hu[:, RADIUS < 30], result.hu[:, RADIUS < 30]
    assert after.mean() == pytest.approx(before.mean(), abs=1) and after.std() < before.std() / 2
    assert all(25 < verdict.noise_hu < 45 for verdict in result.verdicts)


def test_strength_goes_from_no_change_to_all_noise(network):
    given = disc(1, noise_hu=10)
    results = [restore(given, strength, network).hu for strength in (0, 0.5, 1, 1.5, 2)]
    left = [image[:, RADIUS < 30].std() for image in results]
    assert np.array_equal(results[0], given.hu) and left == sorted(left, reverse=True) and left[-1] < 0.7 * left[2]


@pytest.mark.parametrize("strength", [-0.1, 2.5, float("nan"), float("inf"), "strong", None, True])
def test_a_bad_strength_is_refused(strength):
    with pytest.raises(InputError, match="strength must be a number from 0"):
        restore(disc(1), strength)


def test_the_dose_and_not_the_size_of_the_noise_decides():
    image = torch.zeros(SIZE, SIZE)
    image[0, 0] = -1000

    def share(filter, thickness_mm, pixel_mm=PIXEL_MM):
        change = torch.tensor(noise(1, 22, filter)[0])
        return restraint.judge(image, change, (thickness_mm, pixel_mm, pixel_mm), 1).share

    assert share("hann", 1) == share("ramp", 3) == 1
    assert share("ramp", 1) == pytest.approx(restraint.GENTLE_HU / 22, rel=0.05)
    assert share("hann", 0.02, pixel_mm=0.02) == 1


@pytest.mark.parametrize("padding", [-3024, -2000, 0, 3071])
def test_padding_stays_and_changes_nothing_inside(network, padding):
    given, outside = disc(1), RADIUS > 35  # a field that ends within the body
    plain, padded = (
        restore(replace(given, stack=np.where(outside, np.float32(value), given.hu)), weights=network)
        for value in (-1024, padding)
    )
    assert (padded.hu[:, outside] == padding).all() and padded.verdicts == plain.verdicts
    assert np.array_equal(padded.hu[:, ~outside], plain.hu[:, ~outside])
    rim = ~outside & (RADIUS > 32)
    assert padded.hu[:, rim].mean() == pytest.approx(given.hu[:, rim].mean(), abs=5)


def test_metal_keeps_its_value_and_spares_its_surroundings(network):
    given = disc(1)
    given.hu[:, RADIUS < 5] += 30_000
    result, near = restore(given, weights=network).hu, (RADIUS > 8) & (RADIUS < 25)
    assert np.array_equal(result[:, RADIUS < 5], given.hu[:, RADIUS < 5])
    assert result[:, near].mean() == pytest.approx(given.hu[:, near].mean(), abs=2) and result[:, near].std() < 20


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 9), (1, 5, 3), (3, 37, 90)])
def test_any_size_and_pixel_shape(network, shape):
    hu = noise(shape[0], 40)[:, : shape[1], : shape[2]]
    result = restore(replace(phantoms.volume(hu), spacing_mm=(0.5, 0.9)), weights=network, uncertainty=True)
    assert result.shape == shape and result.spacing_mm == (0.5, 0.9)
    assert np.abs(result.hu - hu).max() < 200 and np.isfinite(result.uncertainty.values).all()


def test_a_blank_slice_stays_blank_and_does_its_neighbour_no_harm(network):
    given = disc(2)
    given.hu[0] = -1000
    result = restore(given, weights=network).hu
    assert (result[0] == -1000).all() and result[1, RADIUS < 30].std() < 20
    assert result[1, RADIUS < 30].mean() == pytest.approx(given.hu[1, RADIUS < 30].mean(), abs=2)


def test_tiles_leave_no_seams(network, monkeypatch):
    given = phantoms.volume(np.tile(disc(1).hu, (1, 1, 4)), PIXEL_MM)
    whole = restore(given, weights=network).hu
    monkeypatch.setattr(restorer, "TILE", 160)
    assert np.abs(restore(given, weights=network).hu - whole).max() < 3


def test_slices_across_a_gap_are_no_neighbours(network):
    given = disc(4)
    apart = Placement(np.outer([0, 2, 60, 62], [0, 0, 1.0]), np.eye(3)[:2], 2.0)
    expected = [restore(given.part(start, start + 2), weights=network).hu for start in (0, 2)]
    assert np.array_equal(restore(replace(given, placement=apart), weights=network).hu, np.concatenate(expected))
    assert not np.array_equal(restore(given, weights=network).hu[1], expected[0][1])


def test_it_streams_and_the_slab_size_never_shows(network, monkeypatch):
    given, reads = disc(7), []
    whole = restore(given, weights=network).hu

    def read(start, stop):
        reads.append(stop - start)
        return given.hu[start:stop]

    monkeypatch.setattr("sparsect.stack.SLAB_VALUES", 2 * SIZE**2)
    pieces = list(prepare_restore(replace(given, stack=LazyStack(given.shape, read)), weights=network))
    assert reads == [3, 4, 4, 2] and np.array_equal(np.concatenate([piece.values for piece in pieces]), whole)


def test_what_is_no_image_in_hu_is_refused(network):
    given = disc(1)
    faults = {
        "holds attenuation per mm": replace(given, unit="attenuation per mm"),
        "NaN": replace(given, stack=given.hu * np.nan),
        "a scan and not an image": sparsect.simulate(given),
        "not ndarray": given.hu,
    }
    for cause, image in faults.items():
        with pytest.raises(InputError, match=cause):
            restore(image, weights=network)


def test_degrading_is_seeded_and_adds_the_noise_asked_for():
    hu = torch.tensor(disc(3, noise_hu=1).hu)
    transform = RandDegrade(noise_hu=(30, 30), sparse=0, zoomed=0, blurred=0)
    for seed in range(4):
        (degraded, clean), (again, _) = (transform.set_random_state(seed)(hu, PIXEL_MM) for _ in range(2))
        assert torch.equal(degraded, again) and torch.equal(clean[:, RADIUS < 30], hu[:, RADIUS < 30])
        assert (degraded - clean)[:, RADIUS < 30].std() == pytest.approx(30, rel=0.15)
