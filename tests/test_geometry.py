"""What each beam says of its own physics, against analytic sinograms and plain counting."""

import math

import numpy as np
import phantoms
import pytest
import torch
from phantoms import relative_error

from sparsect import InputError, project
from sparsect.geometry import make_geometry
from sparsect.geometry.angles import angular_coverage
from sparsect.geometry.views import interpolate_views, merge_repeats
from sparsect.torch_radon import Radon, RadonFanbeam

PARALLEL = {"angles_deg": np.arange(36) * 10.0, "bins": 92, "bin_mm": 1.0, "image_size": 64, "pixel_mm": 1.0}
FAN = PARALLEL | {"source_origin_mm": 80.0, "source_detector_mm": 160.0, "bin_mm": 2.0}
BEAMS = {"parallel": PARALLEL, "off-centre": PARALLEL | {"centre_bin": 44.0}, "fan": FAN}


@pytest.fixture(params=BEAMS)
def geometry(request):
    return make_geometry(**BEAMS[request.param])


@pytest.mark.parametrize("views", [slice(1, None, 5), [30, 2, 2], np.arange(36) % 7 == 0])
def test_taken_views_are_rows_of_the_sinogram(geometry, views):
    image, taken = torch.rand(geometry.shape), geometry.take(views)
    expected = project(image, geometry)[views]
    assert taken.data_shape == expected.shape
    assert torch.equal(project(image, taken), expected)


def test_a_beam_knows_what_its_views_have_in_common(geometry):
    views = phantoms.sinogram(geometry)
    assert geometry.mirrors_at_half_turn == (relative_error(views[18:], views[:18].flip(-1)) < 1e-4)
    assert geometry.conserves_mass == (views.sum(1).std() / views.sum(1).mean() < 0.002)


@pytest.mark.parametrize(("settings", "directions"), [(PARALLEL, 18), (FAN, 36)])
def test_only_parallel_views_repeat_after_half_a_turn(settings, directions):
    assert make_geometry(**settings).directions == directions


@pytest.mark.parametrize(
    "settings",
    [
        PARALLEL | {"angles_deg": np.arange(250.0)},
        PARALLEL | {"angles_deg": np.arange(360.0), "bins": 60, "centre_bin": 12.3},
        FAN | {"angles_deg": np.arange(400.0)},
        FAN | {"angles_deg": np.arange(250.0) - 33, "detector": "arc"},
        FAN | {"angles_deg": np.arange(360.0), "bins": 60, "centre_bin": 47.2},
    ],
)
def test_redundancy_weights_count_each_line_once(settings):
    """Integrating over all lines gives the object's mass for each direction of a half turn."""
    geometry = make_geometry(**settings)
    widths = np.diff(geometry.rays(np.arange(geometry.bins + 1) - 0.5)[1])
    total = (phantoms.sinogram(geometry).numpy() * geometry.redundancy_weights() * widths).sum()
    assert total == pytest.approx(math.pi * phantoms.image(geometry).sum().item(), rel=0.003)


def test_angles_that_went_through_float32_are_still_the_same_angles():
    exact = np.arange(-128, 129) * 360 / 128  # two turns, in steps whose fourth decimal is a five
    geometry = make_geometry(**PARALLEL | {"angles_deg": np.rad2deg(np.deg2rad(exact).astype(np.float32))})
    assert geometry.directions == 64
    assert angular_coverage(geometry.angles_deg, 180).directions == 64

    views = phantoms.sinogram(geometry)
    merged, variance, half_turn, _ = merge_repeats(views, torch.ones_like(views), geometry)
    assert half_turn.angles_deg == pytest.approx(exact[128:192], abs=1e-4)
    assert relative_error(merged, phantoms.sinogram(half_turn)) < 1e-4
    assert variance[:, 0].tolist() == pytest.approx([1 / 5] + [1 / 4] * 63)
    assert relative_error(interpolate_views(merged, half_turn, exact), views) < 1e-4


@pytest.mark.parametrize("name", [*FAN, "centre_bin"])
@pytest.mark.parametrize("wrap", [lambda tensor: tensor, lambda tensor: [tensor], lambda tensor: ([tensor],)])
def test_a_setting_that_requires_grad_is_refused(name, wrap):
    settings = FAN | {"centre_bin": 40.0}
    value = torch.tensor(settings[name], dtype=torch.float64)
    with pytest.raises(InputError, match=f"{name} requires grad"):
        make_geometry(**settings | {name: wrap(torch.nn.Parameter(value))})
    assert make_geometry(**settings | {name: value}) == make_geometry(**settings)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd])
def test_torch_func_cannot_differentiate_a_geometry_either(transform):
    def views(angles):
        return project(torch.ones(64, 64), make_geometry(**PARALLEL | {"angles_deg": angles}))

    with pytest.raises(InputError, match="angles_deg requires grad"):
        transform(views)(torch.tensor([0.0, 30.0]))


@pytest.mark.parametrize(
    ("adapter", "name"),
    [(Radon, "angles"), (Radon, "det_spacing")]
    + [(RadonFanbeam, name) for name in ("angles", "source_distance", "det_distance", "det_spacing")],
)
def test_the_torch_radon_adapter_refuses_it_by_its_own_name(adapter, name):
    settings = {"resolution": 16, "angles": [0.0, 1.0], "det_spacing": 1.5}
    settings |= {"source_distance": 40.0, "det_distance": 30.0} if adapter is RadonFanbeam else {}
    with pytest.raises(InputError, match=f"{name} requires grad"):
        adapter(**settings | {name: torch.nn.Parameter(torch.tensor(settings[name]))})
