from dataclasses import replace

import numpy as np
import phantoms
import pytest
import torch
from dicom_files import write_series
from phantoms import relative_error

import sparsect
from sparsect import PROTOCOLS, InputError, Placement, Volume, simulate
from sparsect.geometry.coverage import covered_mask
from sparsect.simulation import benchmark_circle, measure
from sparsect.stack import LazyStack
from sparsect_bundles import reconstruct

SHAPE = 20, 32, 32


def ellipsoids(spacing_mm=(4, 4, 4)):
    hu = 1000 * phantoms.solid(PROTOCOLS["cone60"].geometry(SHAPE, spacing_mm)).numpy() - 1000
    return Volume(hu, spacing_mm[1:], Placement.regular(SHAPE[0], spacing_mm[0]))


def test_the_protocols_are_as_the_manual_defines_them():
    pixel = 1.363282
    circle, helix = (PROTOCOLS[name].geometry((160, 256, 256), (pixel,) * 3, True) for name in ("cone60", "helix120"))
    assert circle.data_shape == (200, 60, 272) and (helix.detector_rows, helix.bins) == (32, 272)
    for geometry in circle, helix:
        lengths = geometry.source_origin_mm, geometry.source_detector_mm, geometry.bin_mm, geometry.row_mm
        assert np.divide(lengths, pixel) == pytest.approx([768, 1152, 1.5, 1.5]) and geometry.shape == (160, 256, 256)
    assert (circle.detector, helix.detector, circle.helix) == ("flat", "arc", None)
    assert (helix.helix.pitch, helix.helix.views_per_turn) == pytest.approx((1, 120))


@pytest.mark.parametrize("spacing_mm", [(4, 4, 4), (9, 3, 4)])
@pytest.mark.parametrize(
    "protocol",
    [
        PROTOCOLS["cone60"].changed(views=50, arc_deg=220),
        PROTOCOLS["helix120"].changed(views=48),
        {"views": 40, "step_deg": -9, "source_ratio": 2, "cone": True, "detector_rows": 12, "pitch": 1.2},
    ],
)
def test_a_simulated_cone_is_in_true_units_and_covers_its_volume(protocol, spacing_mm):
    volume = ellipsoids(spacing_mm)
    scan = simulate(volume, protocol)
    assert relative_error(scan.sinogram, 0.0192 * phantoms.cone_views(scan.geometry)) < 0.05
    assert covered_mask(scan.geometry)[:, benchmark_circle(SHAPE, spacing_mm[1:])].all()
    result = reconstruct(scan, "fbp")
    assert relative_error(result.hu + 1000, volume.hu + 1000) < 0.2
    assert np.array_equal(result.placement.centres_mm, volume.placement.centres_mm)


@pytest.mark.parametrize("name", ["cone60", "helix120"])
def test_blocks_sum_to_the_whole_and_each_slice_is_read_once(name, monkeypatch):
    volume, protocol, reads = ellipsoids(), replace(PROTOCOLS[name].changed(views=12), photons=None), []
    hu = volume.hu + 300  # so that the ends of the blocks and of the volume hold something
    monkeypatch.setattr("sparsect.stack.SLAB_VALUES", 3 * 32 * 32)
    monkeypatch.setattr("sparsect.simulation.rays.SLAB_VALUES", 8000)
    lazy = LazyStack(SHAPE, lambda start, stop: reads.append(range(start, stop)) or hu[start:stop])
    scan = simulate(replace(volume, stack=lazy), protocol, benchmark=True)
    truth = sparsect.to_attenuation(torch.tensor(hu)) * benchmark_circle(SHAPE)
    assert relative_error(scan.sinogram, measure(truth, scan.geometry)) < 1e-5
    assert scan.samples.any() and [n for read in reads for n in read] == list(range(20)) and len(reads) == 7


def test_noise_follows_the_seed_and_not_the_reader():
    protocol = PROTOCOLS["helix120"].changed(views=12, photons=1e4)
    whole, cut, other = (simulate(ellipsoids(), protocol, seed) for seed in (1, 1, 2))
    assert np.array_equal(cut.read(slice(9, 12), np.array([8, 2])), whole.sinogram[9:12, [8, 2]])
    in_air = whole.sinogram[..., :2], other.sinogram[..., :2]
    assert np.subtract(*in_air).std() == pytest.approx(np.sqrt(2 / 1e4), rel=0.1)


def test_the_detector_reaches_the_corners_if_something_lies_there():
    volume, protocol = ellipsoids(), PROTOCOLS["cone60"]
    filled = replace(volume, stack=np.maximum(volume.hu, -500))
    assert simulate(volume, protocol).geometry == simulate(filled, protocol, benchmark=True).geometry
    assert covered_mask(simulate(filled, protocol).geometry).all()


@pytest.mark.parametrize(
    ("moved", "cause"),
    [
        (lambda centres: centres + (centres[:, 2:] > 30) * [0, 0, 20], "gaps"),
        (lambda centres: centres**1.1, "uneven"),
        (lambda centres: centres + centres[:, 2:] * [0, 0.2, 0], "gantry tilt of 11.3°"),
    ],
)
def test_an_irregular_volume_is_refused(moved, cause):
    volume = ellipsoids()
    with pytest.raises(InputError, match=cause):
        simulate(
            replace(volume, placement=replace(volume.placement, centres_mm=moved(volume.placement.centres_mm))),
            "cone60",
        )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"cone": False}, "set its `cone`"),
        ({"source_ratio": None}, "needs a source_ratio"),
        ({"source_ratio": 0.4}, "passes through the image"),
        ({"detector_rows": None}, "needs detector_rows"),
        ({"step_deg": 2}, "views per turn"),
        ({"pitch": 3}, "leaves gaps"),
        ({"rows": 3}, "Unknown protocol setting 'rows'"),
    ],
)
def test_a_protocol_that_cannot_work_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        simulate(ellipsoids(), vars(PROTOCOLS["helix120"]) | changes)


@pytest.mark.parametrize("slices", [1, 5])
def test_from_dicom_to_dicom_on_the_command_line(tmp_path, cli, slices):
    write_series(tmp_path / "in", hu := phantoms.body(slices, 32))
    assert "detector rows, 60 views" in cli("simulate", tmp_path / "in", tmp_path / "scan.npz", "--protocol", "cone60")
    cli("reconstruct", tmp_path / "scan.npz", tmp_path / "out", "--method", "fbp")
    source, result = (sparsect.read_volume(tmp_path / name) for name in ("in", "out"))
    assert result.placement.centres_mm == pytest.approx(source.placement.centres_mm)
    assert np.corrcoef(result.hu[slices // 2].ravel(), hu[slices // 2].ravel())[0, 1] > 0.95
