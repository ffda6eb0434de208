"""What a run says it corrected, on the terminal and in its output, and `sparsect inspect`."""

import nibabel
import numpy as np
import pydicom
import pytest
from phantoms import relative_error
from PIL import Image
from raw_scans import FLAT, HALF_TURN, counts, exact, exchange, noisy

import sparsect
from sparsect import InputError, read_scan

CLEAN = noisy(exact(HALF_TURN))


@pytest.fixture
def faulty(tmp_path):
    views = CLEAN + 0.02 * np.random.default_rng(0).standard_normal(96).astype(np.float32)
    views[7, 40] = -1
    sparsect.write_scan(tmp_path / "scan.npz", sparsect.Scan(views, HALF_TURN, mu_water=0.02))
    return tmp_path / "scan.npz"


def test_the_terminal_and_both_headers_name_the_corrections(faulty, tmp_path, cli):
    printed = cli("reconstruct", faulty, tmp_path / "out.nii.gz", "--method", "fbp")
    cli("reconstruct", faulty, tmp_path / "series", "--method", "fbp")
    image, dicom = nibabel.load(tmp_path / "out.nii.gz"), pydicom.dcmread(next((tmp_path / "series").iterdir()))
    for text in printed, image.header.extensions[0].text, dicom.DerivationDescription:
        assert "1 bad ray " in text and "Removed rings" in text
    assert sparsect.read_volume(tmp_path / "out.nii.gz").hu[0] == pytest.approx(dicom.pixel_array, abs=0.51)


def test_no_corrections_is_plain_fbp_of_the_stored_values(faulty, tmp_path, cli):
    printed = cli("reconstruct", faulty, tmp_path / "out.nii", "--method", "fbp", "--no-corrections")
    stored = np.load(faulty)["sinogram"]
    assert np.array_equal(read_scan(faulty).sinogram, stored) and "rings" not in printed
    expected = sparsect.to_hu(sparsect.fbp(stored, HALF_TURN), 0.02)
    assert relative_error(nibabel.load(tmp_path / "out.nii").get_fdata().T, expected) < 1e-5


def with_nan(views):
    return np.where(np.arange(views.size).reshape(views.shape) % 997 == 0, np.nan, views)


@pytest.mark.parametrize("scale", [1, 0.03])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (np.negative, "minus sign"),
        (lambda views: np.exp(-views), "transmission"),
        (lambda views: FLAT * np.exp(-views), "raw counts"),
        (with_nan, "NaN"),
    ],
)
def test_a_scan_file_is_refused_and_a_bare_array_mended(tmp_path, change, cause, scale):
    views = scale * exact(HALF_TURN)
    np.savez(tmp_path / "scan.npz", sinogram=change(views), angles_deg=HALF_TURN.angles_deg, bin_mm=1)
    with pytest.raises(InputError, match=cause):
        read_scan(tmp_path / "scan.npz")
    np.save(tmp_path / "views.npy", change(views))
    assert relative_error(read_scan(tmp_path / "views.npy", arc_deg=180).sinogram[0], views) < 0.01


def test_slices_of_air_a_little_below_zero_are_no_mistake(tmp_path):
    views = np.stack([0 * CLEAN, CLEAN, 0 * CLEAN]) - 0.01
    np.savez(tmp_path / "scan.npz", sinogram=views, angles_deg=HALF_TURN.angles_deg, bin_mm=1)
    assert np.array_equal(read_scan(tmp_path / "scan.npz").sinogram, views)


@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2)])
def test_swapped_axes_are_named_without_angles_to_count(tmp_path, order):
    rows = np.linspace(-0.9, 0.9, 24)
    views = np.stack([exact(HALF_TURN) * (abs(row) < 0.6) * (1 - row**2) for row in rows])
    np.save(tmp_path / "views.npy", views.transpose(order))
    with pytest.raises(InputError, match="swapped"):
        read_scan(tmp_path / "views.npy", arc_deg=180)


def test_inspect_says_the_same_and_saves_a_picture(faulty, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = cli("inspect", faulty)
    assert "120 views from 0° to 178.5°" in printed and "axis at bin 49.30" in printed and "Removed rings" in printed
    assert np.asarray(Image.open("scan-inspect.png").convert("L")).std() > 50
    assert "scan-inspect-2.png" in cli("inspect", faulty)
    with pytest.raises(SystemExit, match="already exists"):
        cli("inspect", faulty, "--picture", "scan-inspect.png")


def test_inspect_helps_where_the_axis_cannot_be_found(tmp_path, cli):
    narrow = HALF_TURN.take(slice(60))
    path = exchange(tmp_path, counts(exact(narrow, [(1, 0.3, 0, 2, 0.5, 0.3)])[None]), narrow.angles_deg)
    with pytest.raises(SystemExit, match="--centre-bin"):
        cli("reconstruct", path, tmp_path / "out.nii")
    assert "Pick it from the picture" in cli("inspect", path, "--picture", tmp_path / "look.png")


@pytest.mark.parametrize(
    ("name", "options", "centre_bin"),
    [
        ("cylinder", {"arc_deg": 360, "bin_mm": 0.7406, "source_origin_mm": 308.7, "source_detector_mm": 457.7}, 88),
        ("pin", {"angles_deg": "pin.angles.txt"}, 85.8),
        ("rods.tif", {"arc_deg": 360}, 244.8),
        ("tooth.h5", {}, 296),
    ],
)
def test_the_axis_of_measured_scans(real_data, monkeypatch, name, options, centre_bin):
    monkeypatch.chdir(real_data / "measured")
    assert read_scan(name, **options).geometry.centre_bin == pytest.approx(centre_bin, abs=0.5)
