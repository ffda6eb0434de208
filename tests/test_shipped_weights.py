"""The shipped models on a real head slice and on analytic parts, none of which they were trained on."""

import numpy as np
import phantoms
import pytest
import torch
from pydicom.data import get_testdata_file
from scipy.ndimage import binary_dilation, binary_erosion, gaussian_filter1d

import sparsect
from sparsect.geometry.coverage import field_mask
from sparsect.quality.metrics import psnr
from sparsect.simulation import benchmark_truth
from sparsect_bundles import reconstruct

SLACK_DB = 0.25  # for CPUs that round differently, or have no bfloat16


@pytest.mark.parametrize(
    ("name", "protocol", "expected_db"),
    [
        ("cascade", "sparse45", 45.15),
        ("cascade", "sparse12", 28.92),
        ("cascade", {"views": 400, "step_deg": 0.45, "photons": 1e5}, 48.01),
        ("lsaae", "sparse45", 36.07),
        ("lsaae", "sparse12", 25.96),
        ("ddoct", "lowdose240", 47.51),
    ],
)
def test_quality(name, protocol, expected_db):
    volume = sparsect.read_volume(get_testdata_file("J2K_pixelrep_mismatch.dcm", download=False))
    image = reconstruct(sparsect.simulate(volume, protocol, benchmark=True), name, fall_back=False).hu
    score = psnr(torch.tensor(image), benchmark_truth(torch.tensor(volume.hu))).item()
    assert score == pytest.approx(expected_db, abs=SLACK_DB)


def scores(scan, truth, region):
    """The cascade's gain over tv in dB, and the share of `region` that its 95% interval covers."""
    ours, tv = reconstruct(scan, uncertainty=True, fall_back=False), reconstruct(scan, "tv")
    error, other = (abs(result.values[0] - truth.numpy())[region] for result in (ours, tv))
    return 10 * np.log10(np.mean(other**2) / np.mean(error**2)), np.mean(
        error < 1.96 * ours.uncertainty.values[0][region]
    )


@pytest.mark.parametrize(("views", "arc_deg", "bins"), [(24, 180, 132), (200, 180, 132), (60, 110, 132), (60, 180, 80)])
def test_an_analytic_part_with_steel_beats_tv_and_knows_its_error(views, arc_deg, bins):
    beam = sparsect.ParallelBeam(
        angles_deg=np.arange(views) * arc_deg / views, bins=bins, bin_mm=1, image_size=128, pixel_mm=1
    )
    part = [*phantoms.ELLIPSES, (9, 0.05, -0.4, 0.06, 0.06, 0)]
    truth, rays = 0.02 * phantoms.image(beam, part), 0.02 * phantoms.sinogram(beam, part)
    region = (truth > 0).numpy() & field_mask(beam) & ~binary_dilation(truth > 0.06, iterations=2)
    gain, covered = scores(sparsect.Scan(sparsect.add_poisson_noise(rays, 2e4).numpy(), beam), truth, region)
    assert gain > 0 and covered > 0.88


def test_uniform_material_stays_uniform():
    beam = sparsect.ParallelBeam(angles_deg=np.arange(30) * 6, bins=192, bin_mm=1)
    rays = sparsect.add_poisson_noise(0.02 * phantoms.sinogram(beam), 3e4).numpy()
    uniform = binary_erosion(phantoms.image(beam) == 1, iterations=4)
    assert reconstruct(sparsect.Scan(rays, beam), fall_back=False).values[0][uniform].std() < 0.01 * 0.02


def test_a_phase_contrast_fringe_stays_below_zero_and_sends_no_ripples():
    beam = sparsect.ParallelBeam(angles_deg=np.arange(60) * 3, bins=384, bin_mm=1)
    rays = 0.005 * phantoms.sinogram(beam).numpy()
    fringed = rays + 2 * (gaussian_filter1d(rays, 1) - gaussian_filter1d(rays, 2.5))
    image = (
        reconstruct(sparsect.Scan(sparsect.add_poisson_noise(fringed, 1e6), beam), fall_back=False).values[0] / 0.005
    )
    assert image.min() < -0.1 and image[binary_erosion(phantoms.image(beam) == 1, iterations=12)].std() < 0.01


def test_a_truncated_disc_keeps_its_level():
    beam = sparsect.ParallelBeam(angles_deg=np.arange(45) * 4, bins=80, bin_mm=1, image_size=128, pixel_mm=1)
    disc = [(1, 0.05, 0, 0.85, 0.85, 0)]
    rays = sparsect.add_poisson_noise(0.02 * phantoms.sinogram(beam, disc), 1e5).numpy()
    image = reconstruct(sparsect.Scan(rays, beam), fall_back=False).values[0]
    assert image[field_mask(beam)].mean() == pytest.approx(0.02, rel=0.05)
