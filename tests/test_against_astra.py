import numpy as np
import phantoms
import pytest
import torch
from phantoms import relative_error

import sparsect
from sparsect.simulation import benchmark_truth
from sparsect.torch_radon import Radon, RadonFanbeam

astra = pytest.importorskip("astra")
ANGLES = np.linspace(0, 2 * np.pi, 50, endpoint=False)
PHANTOM = phantoms.image(sparsect.ParallelBeam(angles_deg=[0], bins=128, bin_mm=1))


def referee(model, size, *detector):
    rays = astra.create_proj_geom("fanflat" if "fan" in model else "parallel", *detector)
    return astra.OpTomo(astra.create_projector(model, rays, astra.create_vol_geom(size, size)))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Radon(128, ANGLES), ("strip", 128, 1.0, 128, ANGLES)),
        (Radon(128, torch.tensor(ANGLES), det_count=100, det_spacing=1.4), ("strip", 128, 1.4, 100, ANGLES)),
        (Radon(128, ANGLES, det_count=64, det_spacing=2), ("strip", 128, 2.0, 64, ANGLES)),
        (RadonFanbeam(128, ANGLES, 256), ("strip_fanflat", 128, 2.0, 128, ANGLES, 256, 256)),
        (RadonFanbeam(128, ANGLES, 200, 90, 160, 1.3), ("strip_fanflat", 128, 1.3, 160, ANGLES, 200, 90)),
    ],
)
def test_torch_radon_adapter(ours, theirs):
    operator = referee(*theirs)
    views = ours.forward(PHANTOM[None, None])
    assert relative_error(views[0, 0], operator.FP(PHANTOM.numpy())) < 0.006
    assert relative_error(ours.backward(views)[0, 0], operator.BP(views[0, 0].numpy())) < 0.03


@pytest.mark.parametrize("spacing", [1.0, 0.6])
def test_filtered_backprojection_gives_the_image_back(spacing):
    radon = Radon(128, np.linspace(0, np.pi, 200, endpoint=False), round(128 / spacing), spacing, clip_to_circle=True)
    image = radon.backprojection(radon.filter_sinogram(radon.forward(PHANTOM)))
    seen = torch.from_numpy(np.hypot(*phantoms.grid_mm(radon.geometry)) <= 64)
    assert relative_error(image * seen, PHANTOM) < 0.06
    assert radon.forward(PHANTOM.half()).dtype == torch.float16


@pytest.mark.parametrize(
    ("radon", "radius"),
    [
        (Radon(64, ANGLES, clip_to_circle=True), 32),
        (Radon(64, ANGLES, det_count=40, det_spacing=2, clip_to_circle=True), 20),
        (Radon(64, ANGLES, det_count=80, clip_to_circle=True), 40),
        (RadonFanbeam(64, ANGLES, 128, det_count=50, clip_to_circle=True), 25),
    ],
)
def test_clipping_is_to_half_the_bin_count_as_in_torch_radon(radon, radius):
    inside = torch.from_numpy(np.hypot(*np.mgrid[-31.5:32, -31.5:32]) <= radius)
    assert torch.equal(radon.backprojection(torch.ones(50, radon.det_count)) > 0, inside)
    assert torch.equal(radon.forward(torch.ones(64, 64)), sparsect.project(inside, radon.geometry))


@pytest.mark.parametrize("radon", [Radon(128, ANGLES), RadonFanbeam(128, ANGLES, 256)])
def test_angles_are_negated_and_filters_take_any_case_as_in_torch_radon(radon):
    assert radon.angles.numpy() == pytest.approx(-ANGLES)
    views = radon.forward(PHANTOM)
    for written, meant in ("Hann", "hann"), ("RAM-LAK", "ramp"), ("Shepp-Logan", "shepp-logan"):
        assert torch.equal(radon.filter_sinogram(views, written), radon.filter_sinogram(views, meant))


def test_joseph_weights_are_those_of_astras_linear_model():
    image, geometry = (
        torch.rand(64, 64),
        sparsect.ParallelBeam(angles_deg=np.rad2deg(ANGLES), bins=80, bin_mm=1, image_size=64, pixel_mm=1),
    )
    assert (
        relative_error(sparsect.project(image, geometry), referee("linear", 64, 1.0, 80, ANGLES).FP(image.numpy()))
        < 1e-4
    )


@pytest.mark.parametrize("patient", ["LIDC-IDRI-0001", "LIDC-IDRI-0002", "PANCREAS_0002"])
def test_real_slices(real_data, patient):
    scan = sparsect.read_scan(real_data / f"sinograms/{patient}.npz")
    truth = sparsect.to_attenuation(
        benchmark_truth(torch.tensor(sparsect.read_volume(real_data / "test" / patient).hu))
    )
    assert relative_error(sparsect.project(truth, scan.geometry), scan.sinogram) < 0.001
    fan = RadonFanbeam(512, ANGLES, 800, 600, 560).forward(truth[8])
    assert relative_error(fan, referee("strip_fanflat", 512, 1.75, 560, ANGLES, 800, 600).FP(truth[8].numpy())) < 0.005
