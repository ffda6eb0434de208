"""What a `ConeBeam` assumes, refuses, and says about its parts."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from cone_geometries import GEOMETRIES, SCANNER, TURN, circle, helix, shuffled, wrapped

from sparsect import ConeBeam, FanBeam, InputError, backproject, fbp, project
from sparsect.geometry import geometry_from_key, make_geometry
from sparsect.geometry.coverage import covered_mask, field_mask

BARE = {"bins": 40, "bin_mm": 2, "detector_rows": 30, "row_mm": 3, "source_origin_mm": 200, "source_detector_mm": 400}
TWO_TURNS = np.arange(0, 720, 6.0)


def test_a_circle_has_one_slice_per_row():
    geometry = ConeBeam(angles_deg=TURN, **BARE)
    assert (geometry.shape, geometry.data_shape) == ((30, 40, 40), (30, 180, 40))
    assert (geometry.spacing_mm, geometry.centre_row, geometry.helix) == ((1.5, 1, 1), 14.5, None)
    assert (covered_mask(geometry) == field_mask(geometry.fan)).all()
    assert ConeBeam(angles_deg=TURN, slice_mm=5, **BARE).slices == 9


def test_a_helix_spans_what_it_covers():
    geometry = ConeBeam(angles_deg=TWO_TURNS, source_z_mm=np.linspace(-45, 45, 120), **BARE)
    assert geometry.helix.pitch == pytest.approx(120 / 119) and geometry.helix.views_per_turn == pytest.approx(60)
    on_axis = covered_mask(geometry.with_slices(-20, geometry.slices + 20))[:, 20, 20]
    assert geometry.slices - 2 <= on_axis.sum() <= geometry.slices and not on_axis[:20].any()


def test_z_grows_with_the_slice_and_the_row_and_the_source_carries_the_detector():
    geometry = ConeBeam(angles_deg=[0, 90], source_z_mm=[0, 6], **BARE | {"bins": 41})
    volume = torch.zeros(geometry.shape)
    volume[22, 20, 20] = 1
    assert project(volume, geometry)[..., 20].argmax(0).tolist() == [22, 18]


@pytest.mark.parametrize("name", GEOMETRIES)
def test_settings_keys_and_pickles_rebuild_it(name):
    geometry = GEOMETRIES[name]
    copies = make_geometry(**geometry.settings()), geometry_from_key(geometry.key), pickle.loads(pickle.dumps(geometry))
    assert {geometry, *copies} == {geometry}
    assert isinstance(geometry.fan, FanBeam) and geometry.fan.shape == geometry.shape[1:]


@pytest.mark.parametrize("views", [slice(3, None, 12), slice(0, None, 125), [200, 7, 7], [5]])
@pytest.mark.parametrize("geometry", [helix(1.4), wrapped(helix(1.4))])
def test_views_taken_from_a_helix_keep_their_heights(geometry, views):
    volume = torch.rand(geometry.shape)
    assert torch.equal(project(volume, geometry.take(views)), project(volume, geometry)[:, views])


def test_a_helix_is_found_in_any_order_and_is_not_its_angles_alone():
    geometry = helix(1.2)
    assert shuffled(wrapped(geometry)).helix.pitch == pytest.approx(1.2)
    assert (geometry.directions, circle(TWO_TURNS).directions) == (geometry.views, 60)
    with pytest.raises(InputError, match="height"):
        geometry.with_angles(geometry.angles_deg + 1)


@pytest.mark.parametrize("geometry", [circle(centre_row=10.0), helix(views_per_turn=20)])
def test_the_missing_slices_hold_every_ray(geometry):
    below, above = geometry.missing_slices()
    generous = geometry.with_slices(-below - 9, geometry.slices + above + 9)
    met = backproject(torch.ones(geometry.data_shape), generous).sum((1, 2)).nonzero()
    assert 9 <= met.min() <= 15 and 9 <= generous.slices - 1 - met.max() <= 15
    volume = torch.rand(geometry.shape)
    longer = torch.nn.functional.pad(volume, (0, 0, 0, 0, below + 9, above + 9))
    torch.testing.assert_close(project(longer, generous), project(volume, geometry), rtol=1e-5, atol=1e-4)


def test_windows_are_small_even_at_the_size_of_a_laboratory_scan():
    sizes = {"bins": 4096, "bin_mm": 0.1, "detector_rows": 4096, "row_mm": 0.1}
    laboratory = ConeBeam(angles_deg=np.arange(7200) / 20, source_origin_mm=300, source_detector_mm=1200, **sizes)
    rows, views, block = laboratory.window(slice(2016, 2080))
    assert rows.stop - rows.start < 90 and views == slice(0, 7200) and block.shape == (64, 4096, 4096)
    rows, views, block = helix(slices=400).window(slice(200, 204))
    assert rows == slice(0, 12) and views.stop - views.start == block.views < 3 * 120


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"source_origin_mm": 30}, "passes through"),
        ({"source_z_mm": [0, 1]}, "each of the 120 views, not 2"),
        ({"source_z_mm": [0]}, "each of the 120 views, not 1"),
        ({"source_z_mm": [[0, 1], [2]]}, "numeric"),
        ({"source_z_mm": np.full(120, np.nan)}, "NaN"),
        ({"source_z_mm": torch.zeros(120, requires_grad=True)}, "requires grad"),
        ({"source_z_mm": TWO_TURNS / 360 * 48 * 2.2}, "pitch of 2.2 leaves gaps"),
        ({"source_z_mm": TWO_TURNS + 1e7, "slices": None, "detector_rows": 300, "row_mm": 2}, "slices"),
        ({"detector_rows": 0}, "detector_rows"),
        ({"detector_rows": 2.5}, "whole number"),
        ({"row_mm": -1}, "row_mm"),
        ({"row_mm": 30}, "60°"),
        ({"centre_row": [1, 2]}, "centre_row"),
        ({"slice_mm": 1000}, "same unit"),
        ({"slices": 10**5}, "up to"),
    ],
)
def test_impossible_geometries_are_named_in_one_line(settings, cause):
    with pytest.raises(InputError, match=cause) as raised:
        make_geometry(angles_deg=TWO_TURNS, **SCANNER | settings)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("missing", "cause"), [("row_mm", "needs row_mm"), ("source_origin_mm", "needs source_origin")]
)
def test_half_a_cone_is_named(missing, cause):
    with pytest.raises(InputError, match=cause):
        make_geometry(angles_deg=TURN, **{name: value for name, value in BARE.items() if name != missing})


@pytest.mark.parametrize(
    ("geometry", "cause"),
    [
        (circle(TURN, source_z_mm=40 * np.sin(np.deg2rad(2 * TURN))), "neither"),
        (circle(TURN[:150], source_z_mm=TURN[:150] / 2), "leaves gaps"),
    ],
)
def test_other_paths_project_but_have_no_fbp(geometry, cause):
    views = project(torch.ones(geometry.shape), geometry)
    assert views.any()
    with pytest.raises(InputError, match=cause):
        fbp(views, geometry)


def test_wrong_shapes_and_windows_are_named():
    geometry = circle()
    with pytest.raises(InputError, match="detector rows, views, bins"):
        fbp(torch.zeros(geometry.data_shape[1:]), geometry)
    with pytest.raises(InputError, match="slices, rows, columns"):
        project(torch.zeros(replace(geometry, slices=3).shape), geometry)
    with pytest.raises(InputError, match="consecutive slices"):
        geometry.window(slice(40, 50))
