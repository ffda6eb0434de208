"""The cone beam's operators: the same properties for every geometry, and truths that do not come from the package."""

from dataclasses import replace

import numpy as np
import phantoms
import pytest
import torch
from cone_geometries import ANGLES, GEOMETRIES, TURN, VARIANTS, circle, finer, helix, shuffled, wrapped
from phantoms import relative_error

import sparsect
from sparsect import backproject, fbp, project
from sparsect.geometry.coverage import covered_mask
from sparsect.operators import back_ends


@pytest.fixture(params=GEOMETRIES)
def geometry(request):
    return GEOMETRIES[request.param]


def dot(left, right):
    return (left.double() * right).sum().item()


def assert_adjoint(geometry):
    volume, views = torch.randn(geometry.shape), torch.randn(geometry.data_shape, requires_grad=True)
    # Each probe is close to the result that it meets, so no product is small by chance.
    rays = project(volume, geometry)
    probe = rays + views.detach()
    assert dot(volume, backproject(probe, geometry)) == pytest.approx(dot(rays, probe), rel=1e-5)
    filtered = fbp(views, geometry)
    (gradient,) = torch.autograd.grad(filtered, views, filtered.detach())
    assert dot(gradient, views) == pytest.approx(dot(filtered, filtered), rel=1e-5)


def test_operators_are_adjoint(geometry):
    assert_adjoint(geometry)


def test_operators_are_linear_and_batches_equal_loops(geometry):
    for operator in project, backproject, fbp:
        values = torch.randn(3, *(geometry.shape if operator is project else geometry.data_shape))
        values[2] = 2 * values[0] - 3 * values[1]
        result = operator(values, geometry)
        assert relative_error(result[2], 2 * result[0] - 3 * result[1]) < 1e-5
        assert torch.equal(operator(values[1], geometry), result[1])


def random_geometry(seed):
    random = np.random.default_rng(seed)
    size, pixel = random.integers(1, 40, 2), random.uniform(0.5, 2, 2)
    bins, rows = (int(count) for count in random.integers(1, 70, 2))
    bin_mm, row_mm = np.exp(random.uniform(-1, 1.5, 2))
    source = np.hypot(*size * pixel) / 2 * np.exp(random.uniform(0.02, 1.5))
    settings = {"image_size": size, "pixel_mm": pixel, "bins": bins, "bin_mm": bin_mm, "row_mm": row_mm}
    settings |= {"source_origin_mm": source, "source_detector_mm": max(2 * source, bins * bin_mm, rows * row_mm)}
    settings |= {"detector_rows": rows, "detector": ["flat", "arc"][seed // 2 % 2], "slices": random.integers(1, 50)}
    settings |= {"centre_bin": random.uniform(0.3, 0.7) * (bins - 1), "centre_row": random.uniform(0.2, 0.8) * rows}
    settings["slice_mm"] = row_mm * source / settings["source_detector_mm"] * np.exp(random.uniform(-1.2, 1.2))
    if seed % 2:
        return helix(random.choice([-1, 1]) * random.uniform(0.5, 1.2), 9, 0.3, **settings)
    return circle(random.uniform(0, 360, 9), **settings)


@pytest.mark.parametrize("seed", range(40))
def test_random_geometries_are_adjoint_and_split_into_blocks(seed):
    geometry = random_geometry(seed)
    assert_adjoint(geometry)
    assert_blocks_make_the_whole(geometry, geometry.slices // 3 + 1)


def assert_blocks_make_the_whole(geometry, block):
    volume, views = torch.rand(geometry.shape), torch.rand(geometry.data_shape)
    rays, parts = torch.zeros(geometry.data_shape), {backproject: [], fbp: []}
    for first in range(0, geometry.slices, block):
        rows, chosen, part = geometry.window(slices := slice(first, first + block))
        rays[rows, chosen] += project(volume[slices], part)
        for operator, results in parts.items():
            results.append(operator(views[rows, chosen], part))
    for operator, found in (project, rays), *((operator, torch.cat(results)) for operator, results in parts.items()):
        whole = operator(volume if operator is project else views, geometry)
        torch.testing.assert_close(found, whole, rtol=0, atol=2e-5 * whole.abs().max().item())


@pytest.mark.parametrize("block", [1, 10])
def test_blocks_from_their_windows_make_the_whole(geometry, block):
    assert_blocks_make_the_whole(geometry, block)


@pytest.mark.parametrize(
    "geometry",
    [
        circle(TURN[::6], detector_rows=20),
        circle(TURN[:110:6], source_z_mm=np.sin(TURN[:110:6]) * 2),
        circle(TURN[::6], bins=40, centre_bin=8.0),
        shuffled(wrapped(helix(1.4, 30, 0.4))),
        replace(helix(0.6, 30), slices=90),
    ],
    ids=[
        "volume beyond the detector",
        "wobbling short scan",
        "offset",
        "uneven and unsorted",
        "volume beyond the helix",
    ],
)
def test_windows_of_awkward_scans(geometry):
    assert_blocks_make_the_whole(geometry, 7)


@pytest.mark.parametrize(
    "settings", [{}, {"slice_mm": 3.1}, {"slice_mm": 0.4}, {"source_origin_mm": 4.4, "bin_mm": 30}]
)
def test_each_voxel_is_backprojected_with_the_weights_that_project_it(settings):
    geometry = circle(TURN[::23], **{"image_size": (4, 6), "slices": 19, "bins": 9, "detector_rows": 35} | settings)
    matrix = project(torch.eye(19 * 24).view(-1, *geometry.shape), geometry).flatten(1)
    views = 1 + torch.rand(geometry.data_shape)
    torch.testing.assert_close(backproject(views, geometry).flatten(), matrix @ views.flatten(), rtol=1e-5, atol=1e-4)


def test_projection_matches_analytic_ellipsoids(geometry):
    assert relative_error(project(phantoms.solid(geometry), geometry), phantoms.cone_views(geometry)) < 0.06


@pytest.mark.parametrize("name", ["flat", "off-centre", "oblong", "helix, arc and off-centre"])
def test_fine_ellipsoids_are_within_one_percent(name):
    geometry = finer(GEOMETRIES[name], 2)
    assert relative_error(project(phantoms.solid(geometry, fine=2), geometry), phantoms.cone_views(geometry)) < 0.01


@pytest.mark.parametrize("settings", [{}, {"detector": "arc", "centre_bin": 31.8}, {"bins": 40, "centre_bin": 8.0}])
@pytest.mark.parametrize("angles", [TURN + 0.3, TURN[:115] + 0.3], ids=["full", "short"])
def test_one_row_is_the_fan_beam(settings, angles):
    cone = circle(angles, **settings | {"detector_rows": 1, "slices": None, "slice_mm": None})
    for operator in project, backproject, fbp:
        values = torch.randn(cone.shape if operator is project else cone.data_shape)
        assert relative_error(operator(values, cone), operator(values, cone.fan)) < 2e-5


SCANS = {
    "circle": circle(TURN),
    "arc, off-centre": circle(TURN, detector="arc", **VARIANTS["off-centre"]),
    "oblong": circle(TURN, **VARIANTS["oblong"]),
    "thick slices": circle(TURN, **VARIANTS["thick slices"]),
    "uneven": circle(np.random.default_rng(1).uniform(0, 360, 400)),
    "short": circle(TURN[:110] + 77),
    "offset": circle(TURN, bins=40, centre_bin=8.0),
    "pitch 0.3": helix(0.3),
    "pitch 1": helix(),
    "pitch 1.5, arc": helix(1.5, detector="arc"),
    "downwards, off-centre": helix(-0.9, centre_bin=31.8, centre_row=4.4),
    "turning backwards": helix().take(slice(None, None, -1)),
    "uneven, wrapped and unsorted": shuffled(wrapped(helix(1.2, 151, 0.4))),
    "helix, thick slices": helix(**VARIANTS["thick slices"]),
}


@pytest.mark.parametrize("name", SCANS)
def test_fbp_recovers_ellipsoids(name):
    geometry = SCANS[name]
    volume, truth = fbp(phantoms.cone_views(geometry, fine=1), geometry), phantoms.solid(geometry)
    flat = torch.nn.functional.max_pool3d(torch.stack([truth, -truth]), (3, 5, 5), 1, (1, 2, 2)).sum(0) == 0
    assert (volume - truth)[flat & (truth > 0)].abs().mean() < 0.02
    assert relative_error(volume, truth) < 0.14


@pytest.mark.parametrize("name", SCANS)
def test_a_long_water_cylinder_is_zero_hu_in_every_slice(name):
    geometry = SCANS[name]
    hu = sparsect.to_hu(fbp(0.0192 * phantoms.cone_views(geometry, phantoms.CYLINDER), geometry, "hann"))
    rows, columns = (slice(side // 2 - side // 5, side // 2 + side // 5) for side in geometry.shape[1:])
    assert covered_mask(geometry)[:, rows, columns].all()
    assert hu[:, rows, columns].mean((1, 2)).abs().max() < 2
    assert hu[:, rows, columns].std(0).max() < 3


def test_the_plain_ramp_leaves_no_rings_in_a_helix():
    geometry = finer(helix(views_per_turn=360, slices=2, detector_rows=4), 2)
    hu = sparsect.to_hu(fbp(0.0192 * phantoms.cone_views(geometry, phantoms.CYLINDER), geometry))
    assert hu[:, 28:68, 28:68].abs().max() < 1


@pytest.mark.parametrize("geometry", [circle(TURN, detector_rows=20, bins=40), replace(helix(1.6), slices=80)])
def test_fbp_fills_the_covered_voxels_and_no_others(geometry):
    covered = covered_mask(geometry)
    assert 0.1 < covered.mean() < 0.7
    assert np.array_equal(fbp(torch.rand(geometry.data_shape), geometry).numpy() != 0, covered)
    # Right up to the rim, no direction is missing.
    long = phantoms.CYLINDER[0][0], (0, 0, 0), (0.7, 0.7, 1e4)
    volume, truth = fbp(phantoms.cone_views(geometry, [long]), geometry), phantoms.solid(geometry, [long])
    core = phantoms.solid(geometry, [(1, (0, 0, 0), (0.55, 0.55, 1e4))]) > 0
    assert (volume - truth)[core & torch.from_numpy(covered)].abs().max() < 0.02


@pytest.mark.parametrize("window", ["ramp", "hann"])
def test_a_helix_is_as_sharp_as_a_circle(window):
    texture = torch.nn.functional.avg_pool3d(torch.randn(1, 38, 49, 49), 2, 1)[0] * phantoms.solid(SCANS["circle"])
    scans = circle(TURN), helix(views_per_turn=len(TURN))
    on_circle, on_helix = (relative_error(fbp(project(texture, scan), scan, window), texture) for scan in scans)
    assert on_helix == pytest.approx(on_circle, rel=0.12)  # 1 dB


@pytest.mark.parametrize("name", ["circle", "pitch 1"])
def test_fbp_does_not_depend_on_the_unit(name):
    in_pixels = SCANS[name]
    lengths = {key: value * 0.03 for key, value in in_pixels.settings().items() if key.endswith("_mm")}
    views, in_mm = torch.rand(in_pixels.data_shape), replace(in_pixels, **lengths)
    assert relative_error(fbp(views, in_mm) * 0.03, fbp(views, in_pixels)) < 1e-5
    assert relative_error(fbp(views, in_mm.in_pixels()), fbp(views, in_pixels)) < 1e-4


def all_four(geometry, volume, views):
    views = views.clone().requires_grad_()
    filtered = fbp(views, geometry)
    gradient = torch.autograd.grad(filtered, views, volume)[0]
    return [
        each.detach().cpu() for each in (project(volume, geometry), backproject(views, geometry), filtered, gradient)
    ]


TINY = {
    "image_size": (5, 7),
    "slices": 6,
    "bins": 9,
    "detector_rows": 5,
    "source_origin_mm": 14,
    "source_detector_mm": 20,
}


@pytest.mark.parametrize(
    "geometry",
    [
        circle(ANGLES[:5], **TINY),
        circle(ANGLES[3:], **TINY | {"detector": "arc", "centre_bin": 3.2, "centre_row": 1.4, "pixel_mm": (1.3, 0.7)}),
        circle(ANGLES[4:], **TINY | {"slices": 3, "slice_mm": 0.9, "bin_mm": 2.2, "source_origin_mm": 4.6}),
        circle(ANGLES[4:], **TINY | {"slices": 70, "detector_rows": 67, "slice_mm": 0.2, "row_mm": 0.3}),
        helix(1.1, 6, **TINY | {"slices": 3, "image_size": (3, 4)}),
        helix(-0.9, 6, 0.3, **TINY | {"slices": 2, "image_size": (4, 3), "detector": "arc", "centre_bin": 3.6}),
    ],
    ids=["flat", "arc, off-centre", "close, thick slices", "tall", "helix", "helix, arc"],
)
def test_triton_agrees_with_numba(geometry, monkeypatch):
    """Without a GPU, Triton's interpreter runs its kernels on CPU tensors."""
    kernels = pytest.importorskip("sparsect.operators.kernels.cone.gpu")
    given = torch.randn(geometry.shape), torch.randn(geometry.data_shape)
    expected = all_four(geometry, *given)
    if torch.cuda.is_available():
        given = [values.cuda() for values in given]
    else:
        monkeypatch.setattr(back_ends, "_import", lambda *_: kernels)
        monkeypatch.setattr(kernels, "SUMS_PER_PROGRAM", 2048)
    for found, truth in zip(all_four(geometry, *given), expected, strict=True):
        assert relative_error(found, truth) < 1e-5
