"""How far the methods believe a ray, and what they take for the unit of attenuation."""

import numpy as np
import phantoms
import pytest
import torch

import sparsect
from sparsect import Slab
from sparsect.methods.material import main_attenuation
from sparsect.methods.measurements import Measurements
from sparsect.methods.overshoot import without_overshoot
from sparsect.methods.residual import residual
from sparsect.simulation import measure

BEAM = sparsect.ParallelBeam(angles_deg=np.arange(120) * 1.5, bins=96, bin_mm=1)
IMAGE, EXACT = phantoms.image(BEAM, fine=8)[None], phantoms.sinogram(BEAM, fine=8)[None]
PREDICTED, VARIANCE = sparsect.project(IMAGE, BEAM), torch.full_like(EXACT, 1e-4)


def test_a_finer_object_is_told_from_one_made_of_the_pixels():
    finer, same = (residual(rays, PREDICTED, VARIANCE) for rays in (EXACT, measure(IMAGE, BEAM)))
    assert finer.blur.item() == pytest.approx(-0.07, abs=0.015) and same.blur.item() > 0
    assert finer.rays.norm() < 0.9 * (EXACT - PREDICTED).norm() and torch.equal(
        same.rays, measure(IMAGE, BEAM) - PREDICTED
    )
    assert 0.3 < finer.excess.item() < 3  # its edges get about the variance that they need


def test_a_lone_ray_is_doubted_and_a_missed_structure_is_not():
    measured = PREDICTED.clone()
    measured[0, 5, 40] += 3
    measured[0, 9, 38:43] += 3
    variance = residual(measured, PREDICTED, VARIANCE).variance[0]
    assert variance[5, 40] > 9 and variance[9].max() < 0.01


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


def test_overshoot_is_taken_from_a_textured_object_alone():
    rough = IMAGE * (1 + 0.03 * torch.randn_like(IMAGE))
    sharp, smooth = torch.randn_like(EXACT), torch.arange(96.0).sin().expand_as(EXACT)
    assert without_overshoot(rough, sharp).diff().norm() < 0.95 * rough.diff().norm()
    assert torch.equal(without_overshoot(rough, smooth), rough) and torch.equal(without_overshoot(IMAGE, sharp), IMAGE)
