"""The axis is found from the data, and scans that miss part of their object give the best image and say so."""

from dataclasses import replace

import numpy as np
import phantoms
import pytest
from phantoms import relative_error
from raw_scans import FAN, HALF_TURN, counts, exact, exchange, noisy
from scipy.ndimage import rotate

from sparsect import ConeBeam, InputError, Scan, fbp, read_scan
from sparsect.corrections import align_axis, correct, correct_beam_hardening
from sparsect_bundles import reconstruct

FULL_TURN = HALF_TURN.with_angles(np.arange(120) * 3)
CONE = ConeBeam(**FAN.take(slice(None, None, 2)).settings(), detector_rows=48, row_mm=2)


def tissue(geometry, ellipses=phantoms.ELLIPSES):
    return 0.02 * phantoms.image(geometry, ellipses)


@pytest.mark.parametrize(
    "geometry",
    [
        HALF_TURN,
        HALF_TURN.take(slice(80)),
        replace(HALF_TURN, pixel_mm=1.6),
        FULL_TURN,
        replace(FULL_TURN, centre_bin=8.4, pixel_mm=2),
        replace(FULL_TURN, centre_bin=85.7, pixel_mm=2),
        FAN,
        FAN.take(slice(76)),
        replace(FAN, centre_bin=14.6, pixel_mm=1.6),
    ],
)
def test_the_place_of_the_axis(geometry):
    found = align_axis(Scan(noisy(exact(geometry)), replace(geometry, centre_bin=None))).geometry
    assert found == replace(geometry, centre_bin=found.centre_bin)
    assert found.centre_bin == pytest.approx(geometry.centre_bin, abs=0.3)


def test_the_axis_is_found_from_the_few_rows_that_hold_the_object(tmp_path):
    views = np.zeros((60, *HALF_TURN.data_shape))
    views[3:6] = exact(HALF_TURN)
    scan = read_scan(exchange(tmp_path, counts(views), HALF_TURN.angles_deg))
    assert scan.geometry.centre_bin == pytest.approx(HALF_TURN.centre_bin, abs=0.1)


@pytest.mark.parametrize("centre_bin", [None, HALF_TURN.centre_bin])
def test_an_axis_that_moves_from_row_to_row(tmp_path, centre_bin):
    views = np.stack([exact(replace(HALF_TURN, centre_bin=49.3 + shift)) for shift in np.linspace(-2, 2, 7)])
    scan = read_scan(exchange(tmp_path, counts(views), HALF_TURN.angles_deg), centre_bin=centre_bin)
    assert max(relative_error(row, views[3]) for row in scan.sinogram) < 0.02 and "tilted" in scan.notes[-1]


def test_rows_that_are_only_shifted_are_not_mixed(tmp_path):
    objects = [[phantoms.ELLIPSES[0], (1, 0.4 * np.sin(row), 0.4 * np.cos(row), 0.2, 0.2, 0)] for row in range(40)]
    moving = [exact(replace(HALF_TURN, centre_bin=48 + row / 16), one) for row, one in enumerate(objects)]
    scan = read_scan(exchange(tmp_path, counts(np.stack(moving)), HALF_TURN.angles_deg))
    still = np.stack([exact(replace(HALF_TURN, centre_bin=48 + 19.5 / 16), one) for one in objects])
    assert relative_error(scan.sinogram, still) < 0.02


@pytest.mark.parametrize("tilt", [1.5, -3])
@pytest.mark.parametrize("distance", [1, 1e4])
def test_turned_pictures_are_set_upright(tilt, distance):
    cone = replace(CONE, centre_bin=None, source_origin_mm=150 * distance, source_detector_mm=300 * distance)
    upright = 0.02 * phantoms.cone_views(cone, fine=1).numpy()
    turned = rotate(upright, tilt, (0, 2), reshape=False)
    parallel = replace(FULL_TURN, angles_deg=cone.angles_deg, bins=cone.bins, centre_bin=None)
    scan = correct(Scan(turned, cone if distance == 1 else parallel))
    assert abs(float(scan.notes[-1].split()[-1].rstrip("°."))) == pytest.approx(abs(tilt), abs=0.3)
    assert relative_error(scan.sinogram, upright) < 0.45 * relative_error(turned, upright)


def test_stated_angles_are_reversed_if_the_data_leave_no_doubt():
    views = noisy(exact(FAN))
    scan = correct(Scan(views, FAN.with_angles(-FAN.angles_deg)))
    assert scan.geometry == FAN and "Reversed" in scan.notes[0]
    assert correct(Scan(noisy(exact(FAN, phantoms.DISC)), FAN)).geometry == FAN


def test_a_scan_file_keeps_its_axis_and_a_bare_array_gets_the_one_found(tmp_path):
    np.savez(tmp_path / "scan.npz", sinogram=exact(HALF_TURN), angles_deg=HALF_TURN.angles_deg, bin_mm=1)
    assert correct(read_scan(tmp_path / "scan.npz")).geometry.centre_bin == 47.5
    for centre_bin, given, expected in (49.3, None, 49.3), (47.5, None, 47.5), (49.3, "middle", 47.5):
        np.save(tmp_path / "views.npy", noisy(exact(replace(HALF_TURN, centre_bin=centre_bin))))
        found = read_scan(tmp_path / "views.npy", arc_deg=180, centre_bin=given).geometry.centre_bin
        assert found == pytest.approx(expected, abs=0.1 * (expected != 47.5))


@pytest.mark.parametrize("angles", [np.linspace(0, 180, 91), np.arange(120) * 3, np.linspace(0, 360, 121)])
def test_a_file_without_angles_shows_its_arc(tmp_path, angles):
    scan = read_scan(exchange(tmp_path, counts(exact(HALF_TURN.with_angles(angles))[None])))
    assert scan.geometry.angles_deg == pytest.approx(angles)


@pytest.mark.parametrize("dropped", [0, 5])
def test_half_acquisition_gives_the_whole_object(tmp_path, dropped):
    wide = replace(HALF_TURN, angles_deg=np.arange(dropped, 240) * 1.5, centre_bin=14.4, image_size=162)
    result = reconstruct(exchange(tmp_path, counts(exact(wide)[None] / 2), wide.angles_deg), "fbp")
    assert result.shape == (1, 162, 162) and relative_error(result.values[0], tissue(wide) / 2) < 0.16


@pytest.mark.parametrize("kept", [np.r_[0:60, 90:150, 180:360], np.r_[0:40, 55:100, 120:350], np.r_[20:340]])
def test_gaps_that_opposite_rays_cover(kept):
    gapped, whole = FAN.with_angles(kept), FAN.with_angles(np.arange(360))
    assert relative_error(fbp(exact(gapped), gapped), fbp(exact(whole), whole)) < 0.03


@pytest.mark.parametrize("geometry", [HALF_TURN, FAN, replace(FAN, detector="arc")])
@pytest.mark.parametrize("size", [1.8, 2.4])
def test_an_object_wider_than_the_detector(geometry, size):
    ellipses = [(value, *(size * length for length in lengths), turn) for value, *lengths, turn in phantoms.ELLIPSES]
    scan, truth = Scan(exact(geometry, ellipses), geometry), tissue(geometry, ellipses).numpy()
    extended, plain = (reconstruct(scan, "fbp", corrections=on) for on in (True, False))
    inside = plain.values[0] != 0
    ours, theirs = (relative_error(each.values[0][inside], truth[inside]) for each in (extended, plain))
    assert ours < min(0.25, theirs / 2) and len(extended.warnings) == 1 and "beyond the field" in extended.warnings[0]


@pytest.mark.parametrize("feed", [0, 60])
def test_a_cone_beam_that_is_too_narrow(feed):
    heights = np.linspace(-feed, feed, 240)
    cone = replace(CONE, angles_deg=np.arange(240) * 6, source_z_mm=heights, centre_row=None, slices=6)
    scan = Scan(0.02 * phantoms.cone_views(cone, [(1.0, (0.0, 0.0, 0.0), (1.6, 1.6, 1e4))], fine=1).numpy(), cone)
    assert reconstruct(scan, "fbp").values[3, 42] == pytest.approx(0.02, rel=0.2)


@pytest.mark.parametrize(
    ("geometry", "missing"),
    [(FAN.take(slice(60)), "180° of the 220°"), (replace(FAN, centre_bin=20).take(slice(75)), "only over a full turn")],
)
def test_what_a_scan_does_not_cover_is_named(geometry, missing):
    assert any(missing in line for line in reconstruct(Scan(exact(geometry), geometry), "fbp").warnings)


@pytest.mark.parametrize("geometry", [HALF_TURN, FAN])
def test_beam_hardening(geometry):
    ellipses = [phantoms.ELLIPSES[0], (-1, 0.3, 0.1, 0.2, 0.3, 0)]
    thickness, inside = exact(geometry, ellipses), phantoms.image(geometry, ellipses).numpy() > 0.99
    hardened = Scan(-np.log(0.5 * np.exp(-2 * thickness) + 0.5 * np.exp(-0.7 * thickness)), geometry)
    ideal, cupped, flat = (
        reconstruct(scan, "fbp", beam_hardening=strength).values[0][inside]
        for scan, strength in ((Scan(thickness, geometry), None), (hardened, None), (hardened, "auto"))
    )
    assert np.std(flat / ideal) < np.std(cupped / ideal) / 4
    assert np.allclose(correct_beam_hardening(Scan(thickness, geometry)).sinogram, thickness, rtol=0.01)
    with pytest.raises(InputError, match="beam_hardening"):
        reconstruct(hardened, "fbp", beam_hardening="strong")
