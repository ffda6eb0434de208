"""Faults of the detector are found, clean scans are left alone, and the solvers skip what was not measured."""

from dataclasses import replace

import numpy as np
import phantoms
import pytest
import torch
from phantoms import relative_error
from raw_scans import DARK, FAN, FLAT, HALF_TURN, counts, exact, exchange, flats_like, noisy

import sparsect
import sparsect_transforms as transforms
from sparsect import Scan, fbp, read_scan
from sparsect.corrections import correct, mend_bad_rays, remove_rings
from sparsect_bundles import reconstruct

SPARSE = HALF_TURN.take(slice(None, None, 4))
TUBE = [(1, 0, 0, 0.8, 0.8, 0), (-1, 0, 0, 0.74, 0.74, 0), (6, 0, 0, 0.03, 0.03, 0)]
OBJECTS = {
    "ellipses": phantoms.ELLIPSES,
    "centred tube and wire": TUBE,
    "layers": [((-1) ** n, 0, 0, 0.9 - 0.1 * n, 0.9 - 0.1 * n, 0) for n in range(8)],
    "wires": [*phantoms.DISC, (20, 0.5, 0.1, 0.015, 0.015, 0), (20, 0.06, 0.04, 0.015, 0.015, 0)],
    "crack and plate": [*phantoms.DISC, (-1, 0.2, 0, 0.012, 0.5, 0), (3, -0.3, 0, 0.35, 0.01, 0)],
    "too wide": [(1, 0, 0, 3, 0.3, 0), (0.5, 0.2, 0.1, 0.1, 0.1, 0)],
    "air": [(0, 0, 0, 1, 1, 0)],
}


@pytest.mark.parametrize("name", OBJECTS)
@pytest.mark.parametrize("geometry", [HALF_TURN, FAN, SPARSE])
def test_clean_scans_are_left_as_they_are(name, geometry):
    views = np.stack([exact(geometry, OBJECTS[name]), noisy(exact(geometry, OBJECTS[name]))])
    for one in views:
        scan = correct(Scan(one, geometry))
        assert np.array_equal(scan.sinogram[0], one) and scan.geometry == geometry and scan.exposure[:].all()


def scattered(views):
    random, bad = np.random.default_rng(1), np.zeros(views.shape, bool)
    bad[random.choice(len(views), 10, replace=False), random.integers(25, 75, 10)] = True
    return bad


FAULTS = {
    "zingers": (scattered, -1.1),
    "rays at zero": (scattered, 0),
    "rays without counts": (scattered, 10.6),
    "a wide zinger": (lambda views: np.s_[7, 60:63], -0.5),
    "a saturated streak": (lambda views: np.s_[7, 40:47], -1.1),
    "a zinger at the end": (lambda views: np.s_[[3, 9], [0, 1]], -1.1),
    "a dead bin": (lambda views: np.s_[:, 30], 10.6),
    "a dead bin on the axis": (lambda views: np.s_[:, 50], 10.6),
    "a bin at zero": (lambda views: np.s_[:, 62], 0),
    "a stuck bin": (lambda views: np.s_[:, 35], 0.6),
    "a dead module": (lambda views: np.s_[:, 60:69], 10.6),
    "a bin that dies": (lambda views: np.s_[len(views) // 2 :, 30], 10.6),
    "a blank frame": (lambda views: np.s_[11], 0),
    "a blank first frame": (lambda views: np.s_[0], 0),
    "blocked frames": (lambda views: np.s_[10:13], 10.6),
    "a half-blocked frame": (lambda views: np.s_[20, :40], 6),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "geometry", [HALF_TURN, FAN, SPARSE, HALF_TURN.take(np.random.default_rng(0).permutation(120))]
)
def test_bad_rays_are_marked_and_interpolated(fault, geometry):
    clean, (where, value) = noisy(exact(geometry)), FAULTS[fault]
    views = clean.copy()
    views[where(views)] = value
    scan = mend_bad_rays(Scan(views, geometry))
    assert not scan.exposure[:][0][np.abs(views - clean) > 0.3].any() and scan.exposure[:].mean() > 0.85
    assert relative_error(scan.sinogram[0], clean) < 0.035 and "bad ray" in scan.notes[0]


@pytest.mark.parametrize("geometry", [HALF_TURN, FAN, SPARSE])
@pytest.mark.parametrize("seed", range(3))
def test_rings_go(geometry, seed):
    clean, gains = noisy(exact(geometry)), 0.02 * np.random.default_rng(seed).standard_normal(geometry.bins)
    left = remove_rings(Scan(clean + gains, geometry)).sinogram[0] - clean
    assert fbp(left, geometry).norm() < 0.4 * fbp(0 * clean + gains, geometry).norm()


def test_stripes_that_grow_during_the_scan_go():
    clean, growth = noisy(exact(HALF_TURN)), np.linspace(0, 0.04, HALF_TURN.views)[:, None]
    stripes = growth * np.random.default_rng(0).standard_normal(HALF_TURN.bins)
    left = remove_rings(Scan(clean + stripes, HALF_TURN)).sinogram[0] - clean
    assert fbp(left, HALF_TURN).norm() < 0.4 * fbp(stripes, HALF_TURN).norm()  # its mean alone would leave half


@pytest.mark.parametrize("width", [1, 2, 7])
def test_one_strong_stripe_goes(width):
    clean = noisy(exact(FAN))
    views = clean + 0.12 * (np.abs(np.arange(FAN.bins) - 70.1) < width / 2)
    assert np.linalg.norm(correct(Scan(views, FAN)).sinogram[0] - clean) < 0.35 * np.linalg.norm(views - clean)


@pytest.mark.parametrize("geometry", [HALF_TURN, FAN])
def test_a_centred_tube_and_wire_outlast_the_rings(geometry):
    clean, truth = noisy(exact(geometry, TUBE)), phantoms.image(geometry, TUBE)
    scan = correct(Scan(clean + 0.01 * np.random.default_rng(0).standard_normal(geometry.bins), geometry))
    after, before = fbp(scan.sinogram[0], geometry), fbp(clean, geometry)
    assert "rings" in scan.notes[0]
    for part in (truth > 0.9) & (truth < 1.1), truth > 3:
        assert float(after[part].mean() / before[part].mean()) == pytest.approx(1, abs=0.12)


def spoil_flats(data, flats):
    flats[3], flats[5, :, 20:70:7] = DARK, 65535


def dead_in_both(data, flats):
    data[..., 33:36] = flats[..., 33:36] = DARK


def below_dark(data, flats):
    data[::9, :, 40:60:6] = DARK - 7


def brighter_flats(data, flats):
    flats[:] = (flats - DARK) * 1.5 + DARK


def flicker(data, flats):
    data[:] = (data - DARK) * np.random.default_rng(0).uniform(0.9, 1.1, (len(data), 1, 1)) + DARK


def unlit_rows(data, flats):
    data[:, 0] = flats[:, 0] = data[:, 3] = DARK


def shutter(data, flats):
    data[40:44] = DARK + np.random.default_rng(0).normal(0, 3, data[:4].shape)


@pytest.mark.parametrize("spoil", [spoil_flats, dead_in_both, below_dark, brighter_flats, flicker, unlit_rows, shutter])
def test_faults_in_counts_and_fields(tmp_path, spoil):
    views = exact(HALF_TURN)
    flats = flats_like(data := counts(np.stack([views] * 5)))
    spoil(data, flats)
    scan = read_scan(exchange(tmp_path, data, HALF_TURN.angles_deg, flats))
    assert scan.geometry.centre_bin == pytest.approx(HALF_TURN.centre_bin, abs=0.15)
    assert not scan.needs_extension
    assert max(relative_error(row, views) for row in scan.sinogram) < 0.022


def test_rows_of_air_raise_no_alarm(tmp_path):
    views = np.stack([exact(replace(HALF_TURN, centre_bin=48 + row / 8)) * (row > 5) for row in range(20)])
    assert not reconstruct(exchange(tmp_path, counts(views), HALF_TURN.angles_deg), "fbp").warnings


def test_an_opaque_pin_is_not_interpolated_away(tmp_path):
    views = exact(HALF_TURN, [*phantoms.DISC, (400, 0.3, 0.1, 0.1, 0.1, 0)])
    scan = read_scan(exchange(tmp_path, counts(views[None]), HALF_TURN.angles_deg))
    assert scan.sinogram[0][views > 15].min() > np.log(FLAT)


@pytest.mark.parametrize("method", ["cascade", "tv", "sart-tv"])
@pytest.mark.parametrize("arc", [180, 360])
def test_solvers_skip_unmeasured_rays(method, arc):
    geometry = sparsect.ParallelBeam(angles_deg=np.arange(30) * arc / 30, bins=48, bin_mm=2)
    clean, exposure = noisy(exact(geometry))[None], np.ones((1, 30, 48), np.float32)
    exposure[:, 4], exposure[:, 9:20:3, 20] = 0, 0
    scan = Scan(clean, geometry, photons=FLAT, mu_water=0.02, exposure=exposure, needs_correction=False)
    guessed = replace(scan, stack=clean + 0.2 * (1 - exposure))
    right, skipped, believed = (
        reconstruct(each, method).hu for each in (scan, guessed, replace(guessed, exposure=None))
    )
    assert np.linalg.norm(skipped - right) < 0.4 * np.linalg.norm(believed - right)


def test_corrections_depend_on_neither_the_slab_nor_the_views_that_are_read():
    random, clean = np.random.default_rng(0), noisy(np.stack([exact(FAN) * size for size in np.linspace(1, 2, 9)]))
    views = np.where(random.random(clean.shape) < 1e-3, -1, clean + 0.02 * random.standard_normal((9, 1, FAN.bins)))
    given = (scan := Scan(views, FAN)).sinogram.copy()
    np.testing.assert_array_equal(*(reconstruct(scan, "fbp", slab_size=size).values for size in (2, 9)))
    some, whole = correct(scan).with_views(40), correct(scan)
    assert np.array_equal(some.sinogram, whole.sinogram[:, ::3]) and np.array_equal(
        some.exposure[:], whole.exposure[:][:, ::3]
    )
    assert np.array_equal(scan.sinogram, given)


@pytest.mark.parametrize("helix", [False, True])
def test_a_cone_beam(helix):
    geometry = sparsect.ConeBeam(
        angles_deg=np.arange(120) * (9 if helix else 3), bins=48, bin_mm=3, detector_rows=12, row_mm=3,
        source_origin_mm=150, source_detector_mm=300, source_z_mm=np.linspace(-20, 20, 120) * helix,
    )  # fmt: skip
    clean = noisy(0.02 * phantoms.cone_views(geometry).numpy())
    assert np.array_equal(correct(Scan(clean, geometry)).sinogram, clean)
    views = clean + 0.02 * np.random.default_rng(0).standard_normal((12, 1, 48))
    views[:, 50], views[4, 60, 20], views[7, :, 30], views[5] = 10, -1, 10, 0
    scan = correct(Scan(views, geometry))
    exposure = scan.exposure[:]
    assert not (exposure[:, 50].any() or exposure[4, 60, 20] or exposure[7, :, 30].any() or exposure[5].any())
    clean[5] = (clean[4] + clean[6]) / 2
    assert relative_error(scan.sinogram, clean) < 0.03


def test_the_transforms_do_the_same():
    views = noisy(exact(FAN)) + 0.02 * np.random.default_rng(0).standard_normal(FAN.bins).astype(np.float32)
    views[5, 40] = -1
    sample = {"sinogram": torch.from_numpy(views), "geometry": replace(FAN, centre_bin=None)}
    for step in transforms.MendBadRaysd(), transforms.AlignAxisd(), transforms.RemoveRingsd():
        sample = step(sample)
    assert sample["geometry"].centre_bin == pytest.approx(FAN.centre_bin, abs=0.1)
    assert relative_error(sample["sinogram"], correct(Scan(views, FAN)).sinogram[0]) < 0.004
    harder = transforms.CorrectBeamHardeningd(strength=0.1)(sample)["sinogram"]
    assert float(harder.max()) == pytest.approx(float(sample["sinogram"].max() + 0.1 * sample["sinogram"].max() ** 2))
    assert transforms.ExtendViewsd()(sample)["geometry"].bins == 2 * FAN.bins
