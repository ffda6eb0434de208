"""The same properties, for every geometry and back end."""

import numpy as np
import phantoms
import pytest
import torch
from phantoms import relative_error

import sparsect
from sparsect import FanBeam, ParallelBeam, backproject, fbp, project
from sparsect.geometry import make_geometry
from sparsect.operators import back_ends, planar, radon

FAN = {"source_origin_mm": 120, "source_detector_mm": 200, "bin_mm": 1.6}
GEOMETRIES = {
    "parallel": {},
    "off-centre": {"centre_bin": 41.3},
    "oblong": {"image_size": (45, 62), "pixel_mm": (1.3, 0.9)},
    "few bins": {"bins": 39},
    "wide bins": {"bins": 32, "bin_mm": 2.9},
    "fine bins": {"bins": 400, "bin_mm": 0.21},
    "flat": FAN,
    "arc": FAN | {"detector": "arc"},
    "flat, off-centre": FAN | {"centre_bin": 49.8},
    "arc, close": FAN | {"detector": "arc", "source_origin_mm": 52, "source_detector_mm": 90},
}
ANGLES = np.r_[0, 45, 90, 360, np.random.default_rng(0).uniform(-200, 500, 3)]


def build(settings, angles=ANGLES):
    return make_geometry(**{"angles_deg": angles, "bins": 92, "bin_mm": 1, "image_size": 64, "pixel_mm": 1} | settings)


@pytest.fixture(params=GEOMETRIES)
def geometry(request):
    return build(GEOMETRIES[request.param])


@pytest.fixture(params=["numba", "triton"])
def device(request, monkeypatch):
    """Without a GPU, Triton's interpreter runs its kernels on CPU tensors."""
    if request.param == "numba":
        return "cpu"
    kernels = pytest.importorskip("sparsect.operators.kernels.planar.gpu")
    if torch.cuda.is_available():
        return "cuda"
    monkeypatch.setattr(planar, "kernels_for", lambda *_: kernels)
    monkeypatch.setattr(kernels, "MAX_BLOCK", 4096)
    monkeypatch.setattr(kernels, "SUMS_PER_PROGRAM", 16384)
    return "cpu"


def test_properties(geometry, device):
    images, views = torch.randn(3, *geometry.shape).to(device), torch.randn(3, *geometry.data_shape).to(device)
    images[2], views[2] = 2 * images[0] - 3 * images[1], 2 * views[0] - 3 * views[1]
    images.requires_grad_(), views.requires_grad_()
    rays, pixels, filtered = project(images, geometry), backproject(views, geometry), fbp(views, geometry)

    for result in rays, pixels, filtered:
        assert relative_error(result[2].detach(), (2 * result[0] - 3 * result[1]).detach()) < 1e-5
    # Each probe is close to the result that it meets, so no product is small by chance.
    probe = rays.detach() + views.detach()
    assert (images * backproject(probe, geometry)).sum().item() == pytest.approx((rays * probe).sum().item(), rel=1e-5)
    assert torch.equal(torch.autograd.grad(rays, images, views.detach())[0], pixels)
    (gradient,) = torch.autograd.grad(filtered, views, filtered.detach())
    assert (gradient * views).sum().item() == pytest.approx(filtered.square().sum().item(), rel=1e-5)
    assert torch.equal(backproject(views[1], geometry), pixels[1])


def test_projection_matches_analytic_ellipses(geometry, device):
    rays = project(phantoms.image(geometry).to(device), geometry).cpu()
    assert relative_error(rays, phantoms.sinogram(geometry)) < 0.015


@pytest.mark.parametrize("operator", [project, backproject, fbp])
def test_triton_agrees_with_numba(geometry, operator):
    kernels = pytest.importorskip("sparsect.operators.kernels.planar.gpu")
    values = torch.rand(2, *(geometry.shape if operator is project else geometry.data_shape))
    expected = operator(values, geometry)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planar, "kernels_for", lambda *_: kernels)
        if not torch.cuda.is_available():
            patch.setattr(kernels, "MAX_BLOCK", 4096)
            patch.setattr(kernels, "SUMS_PER_PROGRAM", 16384)
        assert (
            relative_error(operator(values.cuda() if torch.cuda.is_available() else values, geometry).cpu(), expected)
            < 1e-4
        )


class OnGpu(torch.Tensor):
    """Stands in for a CUDA tensor where there is no GPU."""

    is_cuda = True

    def cpu(self):
        return self.as_subclass(torch.Tensor)


@pytest.mark.parametrize(("window", "to_image"), [("", False), ("", True), ("hann", False), ("hann", True)])
def test_without_triton_a_cuda_tensor_goes_through_the_cpu(monkeypatch, window, to_image):
    monkeypatch.setattr(back_ends, "_has_triton", lambda: False)
    geometry = build({})
    values = torch.rand(geometry.data_shape if to_image else geometry.shape)
    given = values.cuda() if torch.cuda.is_available() else values.as_subclass(OnGpu)
    result = radon._compute(given, geometry.key, window, to_image)
    assert result.device == given.device
    assert torch.equal(result.cpu(), radon._compute(values, geometry.key, window, to_image))


@pytest.mark.parametrize("slices", [2, 9, 21])
def test_batch_equals_loop(geometry, slices):
    images, views = torch.randn(slices, *geometry.shape), torch.randn(slices, *geometry.data_shape)
    for operator, values in (project, images), (backproject, views), (fbp, views):
        assert torch.equal(operator(values, geometry), torch.stack([operator(one, geometry) for one in values]))


@pytest.mark.parametrize("seed", range(40))
def test_random_geometries_are_adjoint(seed):
    random = np.random.default_rng(seed)
    size, pixel = random.integers(1, 150, 2), random.uniform(0.5, 2, 2)
    bins = int(random.integers(1, 200))
    settings = {"image_size": size, "pixel_mm": pixel, "bins": bins, "bin_mm": np.exp(random.uniform(-2, 1))}
    settings["centre_bin"] = random.uniform(0.3, 0.7) * (bins - 1)
    if seed % 2:
        source = np.hypot(*size * pixel) / 2 * np.exp(random.uniform(0.02, 1.5))
        far = max(2 * source, bins * settings["bin_mm"])
        settings |= {"source_origin_mm": source, "source_detector_mm": far, "detector": ["flat", "arc"][seed // 2 % 2]}
    geometry = build(settings, random.uniform(0, 360, 9))
    image, views = torch.rand(*geometry.shape), torch.rand(9, bins, requires_grad=True)
    forward, backward = (project(image, geometry) * views).sum(), (backproject(views, geometry) * image).sum()
    assert forward.item() == pytest.approx(backward.item(), rel=1e-5)
    energy = fbp(views, geometry).square().sum()
    assert (torch.autograd.grad(energy, views)[0] * views).sum().item() == pytest.approx(2 * energy.item(), rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"bin_mm": 0.99, "pixel_mm": (1.3, 0.8)},
        {"bins": 300, "bin_mm": 0.3},
        FAN,
        FAN | {"source_origin_mm": 46, "source_detector_mm": 60, "bin_mm": 2},
        FAN | {"source_origin_mm": 46, "source_detector_mm": 60, "detector": "arc"},
        FAN | {"bins": 3, "bin_mm": 0.2},  # a pixel is wider than the detector
    ],
)
def test_each_pixel_is_backprojected_with_the_weights_that_project_it(settings):
    geometry = build(settings | {"image_size": (14, 70)}, np.arange(0, 360, 11.25))
    matrix = project(torch.eye(14 * 70).view(-1, 14, 70), geometry).flatten(1)
    views = 1 + torch.rand(geometry.data_shape)
    torch.testing.assert_close(backproject(views, geometry).flatten(), matrix @ views.flatten(), rtol=1e-5, atol=1e-4)


def test_fine_phantom_is_within_one_percent():
    geometry = ParallelBeam(angles_deg=np.arange(0, 180, 7.0), bins=512, bin_mm=0.7)
    assert relative_error(project(phantoms.image(geometry), geometry), phantoms.sinogram(geometry)) < 0.002


RANDOM_TURN = np.random.default_rng(1).uniform(0, 360, 900)
ORBITS = {
    "full turn": np.arange(360.0),
    "both 0 and 360": np.linspace(0, 360, 361),
    "uneven and unsorted": np.r_[RANDOM_TURN, RANDOM_TURN[:300] / 5],
    "repeated": np.r_[np.arange(360.0), np.arange(50.0), np.arange(20.0)],
    "short": np.arange(230.0) + 77,
    "short, backwards": -np.arange(270.0),
}


@pytest.mark.parametrize("name", ["parallel", "off-centre", "oblong", "flat", "arc", "flat, off-centre"])
@pytest.mark.parametrize("orbit", ORBITS)
def test_fbp_recovers_ellipses(name, orbit):
    geometry = build(GEOMETRIES[name], ORBITS[orbit])
    image, truth = fbp(phantoms.sinogram(geometry), geometry, "hann"), phantoms.image(geometry)
    flat = torch.nn.functional.max_pool2d(torch.stack([truth, -truth]), 5, 1, 2).sum(0) == 0
    assert (image - truth)[flat & (truth > 0)].abs().mean() < 0.004
    assert relative_error(image, truth) < 0.11


@pytest.mark.parametrize("settings", [{"bin_mm": 1}, FAN])
@pytest.mark.parametrize("centre_bin", [9.2, 40.5])
def test_offset_detector_over_a_full_turn_sees_the_whole_object(settings, centre_bin):
    geometry = build(settings | {"bins": 50, "centre_bin": centre_bin}, np.arange(360.0))
    assert relative_error(fbp(phantoms.sinogram(geometry), geometry), phantoms.image(geometry)) < 0.06


@pytest.mark.parametrize("pixel_mm", [0.004, 0.7, 3])
@pytest.mark.parametrize("arc", [180, 360])
@pytest.mark.parametrize("window", ["ramp", "shepp-logan", "cosine", "hamming", "hann"])
def test_water_is_zero_hu(pixel_mm, arc, window):
    geometry = ParallelBeam(angles_deg=np.arange(120) * arc / 120, bins=128, bin_mm=pixel_mm)
    hu = sparsect.to_hu(fbp(0.0192 * phantoms.sinogram(geometry, phantoms.DISC), geometry, window))
    assert abs(hu[32:96, 32:96].mean()) < 2


def test_windows_smooth_in_their_known_order():
    geometry = build({}, np.arange(180.0))
    noise = torch.randn(180, 92)
    spreads = [fbp(noise, geometry, name).std() for name in ("ramp", "shepp-logan", "cosine", "hamming", "hann")]
    assert spreads == sorted(spreads, reverse=True)


def test_fbp_does_not_depend_on_the_unit():
    in_mm, in_cm = (
        FanBeam(
            angles_deg=np.arange(90) * 4, bins=70, bin_mm=2 * k, source_origin_mm=150 * k, source_detector_mm=300 * k
        )
        for k in (1, 0.1)
    )
    views = phantoms.sinogram(in_mm)
    assert relative_error(fbp(views, in_cm) / 10, fbp(views, in_mm)) < 1e-5


def test_uncovered_pixels_are_zero():
    geometry = build({"bins": 39}, np.arange(180.0))
    x, y = phantoms.grid_mm(geometry)
    image = fbp(torch.rand(180, 39), geometry).numpy()
    assert not image[np.hypot(x, y) > 19.5].any() and image[np.hypot(x, y) < 19.5].all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bins": 0}, "bins"),
        ({"bin_mm": -1}, "bin_mm"),
        ({"angles_deg": [np.nan]}, "NaN"),
        ({"angles_deg": []}, "0 views"),
        ({"image_size": 10**6}, "up to"),
        ({"centre_bin": 500}, "centre_bin"),
        ({"pixel_mm": 700}, "same unit"),
        ({"source_origin_mm": 100}, "both"),
        (FAN | {"source_origin_mm": 30}, "passes through"),
        (FAN | {"source_detector_mm": 80}, "from the source"),
        (FAN | {"detector": "curved"}, "detector"),
    ],
)
def test_impossible_geometries_are_named(settings, cause):
    with pytest.raises(sparsect.InputError, match=cause):
        build(settings)


def test_wrong_shape_is_named():
    with pytest.raises(sparsect.InputError, match="views, bins"):
        fbp(torch.zeros(92, 7), build({}))
