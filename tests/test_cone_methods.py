"""The iterative methods on cone beams, against the analytic projections of ellipsoids."""

from dataclasses import replace

import numpy as np
import phantoms
import pytest
import torch

from sparsect import ConeBeam, Scan, add_poisson_noise, streaming
from sparsect.geometry.coverage import covered_mask
from sparsect_bundles import prepare, reconstruct

SIDE, WATER = 32, 0.02
SCANNER = {"bins": 40, "bin_mm": 6, "row_mm": 6, "source_origin_mm": 300, "source_detector_mm": 450}
GRID = {"image_size": SIDE, "pixel_mm": 4, "slices": 24, "slice_mm": 4}
STEPS = np.arange(-36, 37)
GEOMETRIES = {
    "circle": ConeBeam(angles_deg=np.arange(12) * 30, detector_rows=32, **SCANNER, **GRID),
    "short detector": ConeBeam(angles_deg=np.arange(12) * 30, detector_rows=12, **SCANNER, **GRID),
    "helix": ConeBeam(angles_deg=STEPS * 22.5, source_z_mm=STEPS * 2.0, detector_rows=8, **SCANNER, **GRID),
    "short helix": ConeBeam(
        angles_deg=STEPS[20:-20] * 22.5, source_z_mm=STEPS[20:-20] * 2.0, detector_rows=8, **SCANNER, **GRID
    ),
}


def scan_of(name):
    geometry = GEOMETRIES[name]
    views = add_poisson_noise(phantoms.cone_views(geometry) * WATER, 1e6)
    return Scan(views.numpy(), geometry, photons=1e6, mu_water=WATER), phantoms.solid(geometry).numpy() * 1000 - 1000


def errors(hu, truth):
    return np.sqrt(np.mean((hu - truth) ** 2, (1, 2)))


@pytest.mark.parametrize("method", ["tv", "sart-tv", "cascade"])
@pytest.mark.parametrize("name", ["circle", "helix"])
def test_they_beat_fbp_and_fit_the_data(name, method):
    scan, truth = scan_of(name)
    result = reconstruct(scan, method)
    assert errors(result.hu, truth).mean() < 0.8 * errors(reconstruct(scan, "fbp").hu, truth).mean()
    assert result.residual < 0.03 and not result.warnings


@pytest.mark.parametrize("method", ["tv", "cascade"])
@pytest.mark.parametrize(("name", "whole"), [("short detector", "circle"), ("short helix", "helix")])
def test_a_long_object_does_not_spoil_the_end_slices_and_the_rest_is_air(name, whole, method):
    (scan, truth), covered = scan_of(name), covered_mask(GEOMETRIES[name])
    image, reference = reconstruct(scan, method).hu, reconstruct(scan_of(whole)[0], method).hu
    seen = covered[:, SIDE // 2, 2]
    assert 4 < seen.sum() < 16 and (image[~covered] == -1000).all()
    assert (errors(image, truth)[seen] < 1.6 * errors(reference, truth)[seen]).all()


@pytest.mark.parametrize("method", ["fbp", "tv", "cascade"])
@pytest.mark.parametrize("name", ["circle", "helix"])
def test_seams_are_far_below_the_error_and_fbp_has_none(name, method):
    scan, truth = scan_of(name)
    scan, truth = replace(scan, mu_water=None), (truth / 1000 + 1) * WATER
    whole, cut = (reconstruct(scan, method, slab_size=size).values for size in (None, 8))
    assert errors(cut, whole).max() < (1e-4 if method == "fbp" else 0.3) * errors(whole, truth).max()
    assert np.array_equal(reconstruct(scan, method, slices=slice(8, 16)).values, cut[8:16])


def test_a_block_holds_no_more_of_a_longer_helix(monkeypatch):
    monkeypatch.setattr(streaming, "BLOCK_VALUES", 16 * SIDE**2)
    sizes = []
    for turns in 8, 32:
        steps = np.arange(-8 * turns, 8 * turns + 1)
        geometry = replace(GEOMETRIES["helix"], angles_deg=steps * 22.5, source_z_mm=steps * 2.0, slices=8 * turns)
        job = prepare(Scan(np.zeros(geometry.data_shape), geometry), "tv")
        stream = job.stream()
        slabs = [stream.part(block).slab for block in stream.blocks(range(geometry.slices))]
        sizes.append(max((slab.sinogram.numel(), slab.geometry.slices) for slab in slabs))
    assert sizes[0] == pytest.approx(sizes[1], rel=0.05)


def test_the_uncertainty_follows_the_error():
    scan, truth = scan_of("circle")
    result = reconstruct(scan, uncertainty=True)
    error, deviation = np.abs(result.hu - truth), result.uncertainty.values
    assert np.corrcoef(error.ravel(), deviation.ravel())[0, 1] > 0.4
    assert (error < 1.96 * deviation)[truth > -950].mean() > 0.7


@pytest.mark.parametrize("method", ["fbp", "cascade"])
def test_a_wrong_axis_is_noticed(method):
    geometry = GEOMETRIES["circle"].with_angles(np.arange(90) * 4)
    scan = Scan((phantoms.cone_views(geometry) * WATER).numpy(), geometry)
    assert not reconstruct(scan, method).warnings
    moved = replace(scan, geometry=replace(geometry, centre_bin=geometry.centre_bin + 3))
    assert "rotation axis" in reconstruct(moved, method).warnings[-1]


@pytest.mark.parametrize("method", ["fbp", "tv", "cascade"])
@pytest.mark.parametrize("name", ["circle", "short helix"])
def test_slices_beyond_the_scan_are_air(name, method):
    scan = scan_of(name)[0]
    tall = replace(scan, geometry=replace(scan.geometry, slices=160), placement=None)
    assert (reconstruct(tall, method, slices=slice(0, 4)).hu == -1000).all()


def test_a_few_slices_of_a_2d_scan_are_those_of_the_whole():
    scan = Scan(
        phantoms.cone_views(GEOMETRIES["circle"])[10:20].mul(WATER).to(torch.float32).numpy(), GEOMETRIES["circle"].fan
    )
    assert np.allclose(reconstruct(scan, slices=slice(3, -4)).values, reconstruct(scan).values[3:-4], atol=1e-6)
