"""How far the methods believe a ray, and what they take for the unit of attenuation."""

import numpy as np
import phantoms
import pytest
import torch
from scipy.ndimage import gaussian_filter1d
from torch.nn.functional import avg_pool2d

import sparsect
from cascade_bundle.estimate import Estimate
from sparsect import Slab
from sparsect.methods import fineness
from sparsect.methods.material import main_attenuation
from sparsect.methods.measurements import Measurements
from sparsect.methods.residual import residual
from sparsect.methods.working_grid import working_grid
from sparsect.simulation import measure
from sparsect.simulation.canvas import Canvas
from sparsect_bundles import reconstruct

BEAM = sparsect.ParallelBeam(angles_deg=np.arange(120) * 1.5, bins=96, bin_mm=1)
IMAGE, EXACT = phantoms.image(BEAM, fine=8)[None], phantoms.sinogram(BEAM, fine=8)[None]
PREDICTED, VARIANCE = sparsect.project(IMAGE, BEAM), torch.full_like(EXACT, 1e-4)
NONE = torch.zeros_like(EXACT, dtype=torch.bool)


def test_a_finer_object_is_told_from_one_made_of_the_pixels():
    finer, same = (residual(rays, PREDICTED, VARIANCE, NONE) for rays in (EXACT, measure(IMAGE, BEAM)))
    assert finer.blur.item() == pytest.approx(-0.07, abs=0.015) and same.blur.item() > 0
    assert finer.rays.norm() < 0.9 * (EXACT - PREDICTED).norm() and torch.equal(
        same.rays, measure(IMAGE, BEAM) - PREDICTED
    )
    assert 0.3 < finer.excess.item() < 3  # its edges get about the variance that they need


def test_a_lone_ray_is_doubted_and_a_missed_structure_is_not():
    measured = PREDICTED.clone()
    measured[0, 5, 40] += 3
    measured[0, 9, 38:43] += 3
    variance = residual(measured, PREDICTED, VARIANCE, NONE).variance[0]
    assert variance[5, 40] > 9 and variance[9].max() < 0.01


@pytest.mark.parametrize("photons", [1e4, None])
def test_a_ray_without_photons_is_only_a_lower_bound(photons):
    image = 0.02 * phantoms.image(BEAM, [*phantoms.DISC, (60, 0.2, 0.1, 0.15, 0.15, 0)])[None]
    exact = sparsect.project(image, BEAM)
    data = Measurements.of(Slab(sparsect.add_poisson_noise(exact, 1e4), BEAM, range(1), photons, 0.02))
    assert data.starved[exact > 14].float().mean() > 0.95 and not data.starved[exact < 6].any()
    darker, lighter = (data.residual(share * image / data.water).variance[exact > 14] for share in (1, 0.3))
    assert darker.median() > 10 * lighter.median()


@pytest.mark.parametrize(
    "inserts",
    [[], [(11, 0.2, 0.1, 0.2, 0.15, 0)], [(-0.85, x, 0, 0.3, 0.55, 0) for x in (-0.35, 0.35)]],
    ids=["plain", "steel", "lungs"],
)
@pytest.mark.parametrize("noise", [0, 0.3])
def test_the_main_material_is_what_fills_the_body(inserts, noise):
    image = phantoms.image(BEAM, phantoms.DISC + inserts)[None]
    assert main_attenuation(0.05 * (image + noise * torch.randn_like(image))).item() == pytest.approx(0.05, rel=0.08)


@pytest.mark.parametrize(("mu_water", "unit"), [(0.018, 0.018), (0.004, 0.02), (0.1, 0.02), (None, 0.02)])
def test_water_is_the_unit_only_for_a_material_like_it(mu_water, unit):
    data = Measurements.of(Slab(0.02 * EXACT, BEAM, range(1), mu_water=mu_water))
    assert data.water.item() == pytest.approx(unit, rel=0.03) and data.calibrated.item() == (unit == mu_water)


def test_tv_gives_the_mean_in_each_pixel_of_a_finer_object(monkeypatch):
    fine = sparsect.ParallelBeam(angles_deg=[0], bins=384, bin_mm=0.25)
    image = phantoms.image(fine) * (1 + 0.3 * Canvas(np.random.default_rng(0), 1, 384, 1).field(0.006)).clamp(min=0)
    scan, truth = sparsect.Scan(measure(0.02 * image, BEAM, 4).numpy(), BEAM, photons=1e9), avg_pool2d(0.02 * image, 4)
    error = phantoms.relative_error(reconstruct(scan, "tv").values, truth)
    monkeypatch.setattr(fineness, "BLUR", 0)
    assert error < 0.85 * phantoms.relative_error(reconstruct(scan, "tv").values, truth)


def test_a_flat_phantom_is_not_blurred():
    flat = IMAGE.round()
    data = Measurements.of(Slab(0.02 * measure(flat, BEAM), BEAM, range(1), 1e9))
    assert fineness.sharpness(data.sinogram, data.variance, 96).item() == 1
    assert torch.equal(fineness.as_pixel_means(flat, data.sinogram, data.variance), flat)


def test_split_pixels_meet_the_same_rays():
    data = Measurements.of(Slab(0.02 * EXACT, BEAM, range(1), 1e6, 0.02))
    finer = phantoms.image(sparsect.ParallelBeam(angles_deg=[0], bins=192, bin_mm=0.5), fine=4)[None]
    split = data.subdivided
    errors = [
        phantoms.relative_error(each.projector(image), each.sinogram) for each, image in ((split, finer), (data, IMAGE))
    ]
    assert errors[0] < errors[1] / 1.5
    assert torch.allclose(split.sinogram.square() / split.variance, data.sinogram.square() / data.variance)


@pytest.mark.parametrize(("image_size", "radius_mm"), [(40, 32), (80, 40), (128, 44)])
def test_a_truncated_object_may_fill_a_larger_image(image_size, radius_mm):
    beam = sparsect.ParallelBeam(angles_deg=np.arange(30) * 6, bins=40, bin_mm=1, image_size=image_size, pixel_mm=1)
    geometry, radius = working_grid(sparsect.Scan(np.ones((1, 30, 40)), beam))
    assert radius == pytest.approx(radius_mm) and geometry.shape[0] == max(image_size, 2 * radius_mm)


def test_a_split_estimate_keeps_its_means_and_gets_steeper_edges():
    truth = phantoms.image(sparsect.ParallelBeam(angles_deg=[0], bins=192, bin_mm=0.5), fine=4)[None]
    means = avg_pool2d(truth, 2)
    split = Estimate(means, torch.ones_like(means), 0).on_grid(torch.ones(192, 192)).image
    smooth = torch.nn.functional.interpolate(means[None], scale_factor=2, mode="bicubic")[0]
    assert torch.allclose(avg_pool2d(split, 2), means, atol=1e-5)
    assert (split - truth).norm() < 0.7 * (smooth - truth).norm()


def test_only_a_blurring_detector_gets_its_image_sharpened():
    blurred = torch.from_numpy(gaussian_filter1d(EXACT.numpy(), 0.8))
    same, sharper = (fineness.without_detector_blur(IMAGE, rays, VARIANCE) for rays in (EXACT, blurred))
    assert torch.equal(same, IMAGE) and sharper.diff().norm() > 1.05 * IMAGE.diff().norm()
