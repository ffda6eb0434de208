"""Full noisy scans come out right, and a scan or image that cannot be right does not pass in silence."""

from dataclasses import replace

import nibabel
import numpy as np
import phantoms
import pytest
from scipy.ndimage import gaussian_filter, gaussian_filter1d

import sparsect
from sparsect import InputError, Protocol, simulate
from sparsect.files.checkpoint import write_checkpoint
from sparsect.methods import measurements
from sparsect_bundles import load_method, reconstruct

HU = phantoms.body(2)
FAN = Protocol(60, 6, photons=1e5, source_ratio=1.6)


def rmse(image, truth=HU):
    return float(np.sqrt(np.mean((image - truth)[truth > -900] ** 2)))


def scan_of(protocol=FAN, hu=HU, pixel_mm=4):
    scan = simulate(phantoms.volume(hu, pixel_mm), protocol)
    return replace(scan, stack=scan.sinogram)


def with_geometry(scan, **settings):
    return replace(scan, geometry=replace(scan.geometry, **settings))


@pytest.fixture(scope="module")
def cascade():
    return load_method("cascade")


@pytest.mark.parametrize("name", ["cascade", "tv", "sart-tv"])
@pytest.mark.parametrize("source_ratio", [None, 1.6])
def test_more_noisy_views_help_and_beat_any_blurred_fbp(name, source_ratio):
    truth, errors = HU[:1], []
    for views in 20, 60, 240:
        scan = scan_of(Protocol(views, (360 if source_ratio else 180) / views, 2e4, source_ratio), truth, 8)
        errors.append(rmse(reconstruct(scan, name, fall_back=False).hu, truth))
    plain = reconstruct(scan, "fbp").hu
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < min(rmse(gaussian_filter(plain, (0, width, width)), truth) for width in (0, 0.5, 0.7, 1, 2))


@pytest.mark.parametrize("name", ["cascade", "tv"])
def test_sharp_edges_that_no_grid_fits_do_not_turn_into_noise(name):
    geometry = sparsect.ParallelBeam(angles_deg=np.arange(20) * 9, bins=64, bin_mm=2)
    views = sparsect.add_poisson_noise(phantoms.sinogram(geometry) * 0.02, 1e6)
    scan, truth = sparsect.Scan(views, geometry, photons=1e6, mu_water=0.02), phantoms.image(geometry)[None] * 1e3 - 1e3
    assert rmse(reconstruct(scan, name).hu, truth.numpy()) < 1.05 * rmse(reconstruct(scan, "fbp").hu, truth.numpy())


def test_a_missing_wedge_widens_the_interval(cascade):
    result = reconstruct(scan_of(Protocol(150, 0.8, 1e6), HU[:1]), cascade, uncertainty=True)
    assert (np.abs(result.hu - HU[:1]) < 1.96 * result.uncertainty.values)[HU[:1] > -900].mean() > 0.85
    assert result.warnings == ["The views cover only 120°, so edges along the missing directions are lost."]


def test_the_two_domains_give_the_same_image(cascade, monkeypatch):
    scan, errors = scan_of(Protocol(112, 180 / 112, 2e4), HU[:1]), []
    for dense in 1e-9, 1e9:
        monkeypatch.setattr(measurements, "DENSE", dense)
        errors.append(rmse(reconstruct(scan, cascade).hu, HU[:1]))
    assert errors[0] != errors[1] and errors[0] == pytest.approx(errors[1], rel=0.03)


@pytest.mark.parametrize("name", ["tv", "sart-tv"])
@pytest.mark.parametrize("views", [12, 150])
def test_the_stopping_rule_ends_where_many_more_iterations_would(name, views):
    scan = scan_of(Protocol(views, 180 / views, 2e4), HU[:1], 8)
    stopped, long, short = (reconstruct(scan, name, iterations=count).hu for count in (None, 400, 3))
    assert rmse(stopped, long) < 0.15 * rmse(long, HU[:1]) < rmse(short, long) / 2


@pytest.mark.parametrize("name", ["cascade", "tv", "sart-tv"])
def test_slices_that_converge_at_different_steps_do_not_affect_each_other(name):
    scan = scan_of(
        Protocol(64, 180 / 64, 2e4), np.stack([phantoms.body(1, 32)[0] * k + 1000 * (k - 1) for k in (1, 3, 0.2)])
    )
    whole, alone = (reconstruct(scan, name, slab_size=size).hu for size in (3, 1))
    assert np.abs(whole - alone).max() < 0.01


@pytest.mark.parametrize("name", ["cascade", "tv", "sart-tv", "fbp"])
@pytest.mark.parametrize("protocol", ["sparse12", FAN, Protocol(150, 1.2, 2e3)])
def test_a_right_scan_gives_no_warning(name, protocol):
    scan = scan_of(protocol, HU[:1])
    assert reconstruct(scan, name).warnings == []
    assert reconstruct(replace(scan, stack=gaussian_filter1d(scan.sinogram, 0.7)), name).warnings == []


@pytest.mark.parametrize("name", ["cascade", "tv", "fbp"])
@pytest.mark.parametrize("fault", ["axis", "direction", "blank views"])
def test_a_wrong_scan_is_named(name, fault, caplog):
    scan = scan_of(FAN.changed(views=120), HU[:1])
    if fault == "axis":
        scan = with_geometry(scan, centre_bin=scan.geometry.centre_bin + 4)
    elif fault == "direction":
        scan = with_geometry(scan, angles_deg=-scan.geometry.angles_deg)
    else:
        scan.sinogram[:, 30:36] = 0
    (warning,) = [text for text in reconstruct(scan, name, corrections=False).warnings if "noise explains" in text]
    assert "rotation axis" in warning and caplog.messages.count(warning) == 1
    assert bool(reconstruct(scan, name).warnings) == (fault == "axis")  # the others are corrected


@pytest.mark.parametrize("fault", [30.0, float("nan")])
def test_tv_takes_over_from_a_cascade_that_misses_the_data(fault, tmp_path, cli):
    broken, scan = load_method("cascade"), scan_of()
    broken.unet.tail.bias.data[:4] = fault
    classical, result = reconstruct(scan, "tv"), reconstruct(scan, broken, uncertainty=True)
    assert np.array_equal(result.hu, classical.hu) and result.residual == classical.residual
    assert (np.abs(result.hu - HU) <= 1.96 * result.uncertainty.values)[HU > -900].mean() > 0.9
    assert len(result.warnings) == 1 and "2 of 2 slices" in result.warnings[0]

    write_checkpoint(tmp_path / "broken.pt", broken.checkpoint())
    sparsect.write_scan(tmp_path / "scan.npz", scan)
    printed = cli("reconstruct", tmp_path / "scan.npz", tmp_path / "out.nii", "--weights", tmp_path / "broken.pt")
    assert "the image there is tv's" in printed
    assert np.allclose(nibabel.load(tmp_path / "out.nii").get_fdata().T, classical.hu)


def test_without_falling_back_a_method_keeps_its_own_image():
    broken = load_method("cascade")
    broken.unet.tail.bias.data[:4] = 30
    result = reconstruct(scan_of(), broken, fall_back=False)
    assert rmse(result.hu) > 300 and "noise explains" in result.warnings[0]


@pytest.mark.parametrize("name", ["cascade", "fbp"])
@pytest.mark.parametrize("mu_water", [0.19, 19, 1.9e-5])
def test_mu_water_in_another_unit_is_refused(name, mu_water):
    with pytest.raises(InputError, match="mu_water is per mm"):
        reconstruct(replace(scan_of(), mu_water=mu_water), name)


def test_soft_x_rays_are_believed_and_lengths_in_another_unit_are_not():
    small = with_geometry(scan_of("noisy45"), bin_mm=0.4, pixel_mm=0.4)
    soft = reconstruct(replace(small, mu_water=0.192), "tv")
    assert rmse(soft.hu) < 40 and not soft.warnings
    assert "lengths are in mm" in reconstruct(small, "tv").warnings[0]


@pytest.mark.parametrize(("photons", "scale"), [(5, 1), (1e3, 1), (1e7, 1), (1e5, 1 / 81)])
def test_a_dose_that_contradicts_the_noise_is_set_aside(cascade, photons, scale):
    scan = scan_of(hu=HU[:1])
    scan = replace(scan, stack=scan.sinogram * scale, mu_water=None)
    told, untold = (reconstruct(replace(scan, photons=dose), cascade) for dose in (photons, None))
    assert np.array_equal(told.values, untold.values) and told.warnings[0].startswith("photons is")


def test_the_cascade_needs_ten_different_views(cascade):
    for protocol in Protocol(1, 1), Protocol(9, 20), Protocol(12, 90):
        with pytest.raises(InputError, match=r"at least 10 views.*tv"):
            reconstruct(scan_of(protocol), cascade)
    assert rmse(reconstruct(scan_of(Protocol(10, 18)), cascade).hu) < 200


def test_only_alike_neighbours_are_used(cascade):
    one = phantoms.body(1)[0]
    scan = scan_of(
        Protocol(16, 180 / 16, 1e5), np.stack([one, one, np.roll(one.T, 3, 0), phantoms.body(1, seed=3)[0][::-1]])
    )
    together = reconstruct(scan, cascade).hu
    alone = [reconstruct(replace(scan, stack=views, placement=None), cascade).hu[0] for views in scan.sinogram]
    assert [np.abs(a - b).max() < 0.01 for a, b in zip(together, alone, strict=True)] == [False, False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["quail.npz", "tooth.h5"])
def test_measured_scans_get_no_spikes_and_no_warnings(real_data, name):
    plain, default = (reconstruct(real_data / "measured" / name, method) for method in ("fbp", None))
    assert default.values.max() < 1.2 * plain.values.max() and not default.warnings
