"""FBP by way of the Fourier plane, against the direct sum written out in NumPy."""

import weakref

import numpy as np
import phantoms
import pytest
import torch
from phantoms import relative_error

from sparsect import FanBeam, ParallelBeam, fbp, to_hu
from sparsect.geometry.coverage import field_mask
from sparsect.operators import planar, registry
from sparsect.operators.filters import WINDOWS
from sparsect.operators.view_filter import ViewFilter

GEOMETRIES = {
    "plain": {},
    "odd": {"bins": 135},
    "off-centre, any angles": {"centre_bin": 61.3, "angles_deg": np.random.default_rng(0).uniform(-200, 500, 400)},
    "oblong": {"image_size": (95, 280), "pixel_mm": (1.3, 0.5)},
    "the middle, enlarged": {"image_size": 150, "pixel_mm": 0.3},
    "coarse pixels": {"image_size": 70, "pixel_mm": 2.7},
    "offset detector": {"centre_bin": 20.2, "angles_deg": np.arange(360.0)},
}


def scan(views=360, **settings):
    return ParallelBeam(**{"angles_deg": np.arange(views) * 180 / views, "bins": 140, "bin_mm": 1} | settings)


@pytest.fixture
def gridded(monkeypatch):
    """Small scans take the way of large ones."""
    monkeypatch.setattr(planar, "gridding_pays", lambda _: True)
    monkeypatch.setattr(registry, "_recent", {})
    monkeypatch.setattr(registry, "_alive", weakref.WeakValueDictionary())


def direct_sum(sinogram, geometry, window):
    view_filter = ViewFilter(geometry)
    detector, (x, y) = view_filter.widened, phantoms.grid_mm(geometry)
    places = (np.arange(-1, detector.bins + 1) - detector.centre_bin) * detector.bin_mm
    views = zip(view_filter(sinogram.double(), window).numpy(), np.deg2rad(geometry.angles_deg), strict=True)
    image = sum(np.interp(x * np.cos(angle) + y * np.sin(angle), places, np.pad(view, 1)) for view, angle in views)
    return torch.from_numpy(image * field_mask(geometry))


@pytest.mark.parametrize(
    ("name", "window"), [(name, "ramp") for name in GEOMETRIES] + [("plain", window) for window in list(WINDOWS)[1:]]
)
def test_it_is_the_direct_sum_on_pure_noise_and_on_sharp_edges(gridded, name, window):
    geometry = scan(**GEOMETRIES[name])
    noise, edges = torch.randn(geometry.data_shape), phantoms.sinogram(geometry)
    assert relative_error(fbp(noise, geometry, window), direct_sum(noise, geometry, window)) < 0.005
    image, truth = fbp(edges, geometry, window), direct_sum(edges, geometry, window)
    assert relative_error(image, truth) < 0.001
    assert image.sum().item() == pytest.approx(truth.sum().item(), rel=5e-4)
    assert not image[~field_mask(geometry)].any()


def test_a_dense_scan_takes_it_unasked_and_water_is_zero_hu():
    geometry = scan(720, bins=1024)
    assert planar.PlanarOperators(geometry).uses_gridding
    hu = to_hu(fbp(0.0192 * phantoms.sinogram(geometry, phantoms.DISC), geometry))[256:768, 256:768]
    assert abs(hu.mean()) < 0.5 and hu.abs().max() < 2


@pytest.mark.parametrize(
    "geometry",
    [
        scan(45, bins=2048),
        scan(5000, bins=128),
        scan(1500, bins=2048, image_size=256, pixel_mm=1),
        FanBeam(angles_deg=np.arange(1500) * 0.24, bins=2048, bin_mm=2, source_origin_mm=4e3, source_detector_mm=8e3),
    ],
    ids=["few views", "small", "a small part", "fan"],
)
def test_other_scans_keep_the_direct_sum(geometry):
    assert not planar.PlanarOperators(geometry).uses_gridding


@pytest.mark.parametrize("seed", range(20))
def test_the_gradient_is_the_exact_adjoint(gridded, seed):
    random = np.random.default_rng(seed)
    bins = int(random.integers(2, 300))
    geometry = scan(
        angles_deg=np.r_[0, 90, random.uniform(0, 360, 9)],
        bins=bins,
        centre_bin=random.uniform(0.3, 0.7) * (bins - 1),
        image_size=random.integers(1, 300, 2),
        pixel_mm=random.uniform(0.5, 2, 2),
    )
    views, image = torch.randn(geometry.data_shape).double().requires_grad_(), torch.randn(geometry.shape).double()
    product = (fbp(views, geometry, list(WINDOWS)[seed % 5]) * image).sum()
    assert (torch.autograd.grad(product, views)[0] * views).sum().item() == pytest.approx(product.item(), rel=1e-10)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_neither_the_batch_nor_the_threads_show(gridded, threads):
    geometry = scan(220, bins=300)
    views, images = torch.randn(5, *geometry.data_shape), torch.randn(5, *geometry.shape)

    def both_ways(chosen):
        result, pull_back = torch.func.vjp(lambda values: fbp(values, geometry), views[chosen])
        return torch.cat([result, *pull_back(images[chosen])], -2)

    expected, before = torch.stack([both_ways(number) for number in range(5)]), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert torch.equal(both_ways(slice(None)), expected)
        with torch.inference_mode():
            assert torch.equal(fbp(views.clone(), geometry), expected[:, : geometry.shape[0]])
    finally:
        torch.set_num_threads(before)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_it_works_under_transforms_and_compiled(gridded):
    geometry = scan(30, bins=24)
    views = torch.randn(24, 30, 2).permute(2, 1, 0)

    def reconstruct(values):
        return fbp(values, geometry)

    expected = reconstruct(views.contiguous())
    assert torch.equal(torch.vmap(reconstruct)(views), expected)
    assert torch.equal(torch.func.jvp(reconstruct, (views.cos(),), (views,))[1], expected)
    assert torch.equal(torch.compile(reconstruct, fullgraph=True, backend="aot_eager")(views), expected)
    assert relative_error(reconstruct(views.double()), expected) < 1e-5
