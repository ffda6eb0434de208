import zipfile
from dataclasses import replace

import h5py
import nibabel
import numpy as np
import phantoms
import pytest
import tifffile
from dicom_files import ct_slice
from phantoms import relative_error

import sparsect
from sparsect import FanBeam, InputError, ParallelBeam, read_scan
from sparsect_bundles import reconstruct

GEOMETRY = ParallelBeam(angles_deg=np.arange(90) * 2, bins=64, bin_mm=2)
VIEWS = 0.02 * phantoms.sinogram(GEOMETRY).numpy()
CLEAN = {
    "sinogram": np.stack([VIEWS, VIEWS / 2, VIEWS / 3]),
    "angles_deg": GEOMETRY.angles_deg,
    "bin_mm": 2,
    "mu_water": 0.02,
}
ORDER = np.random.default_rng(0).permutation(90)


def saved(tmp_path, save=np.savez, **changes):
    save(tmp_path / "scan.npz", **{name: value for name, value in (CLEAN | changes).items() if value is not ...})
    return tmp_path / "scan.npz"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "changes",
    [
        {"sinogram": CLEAN["sinogram"].astype(">f8")},
        {"sinogram": np.asfortranarray(CLEAN["sinogram"])},
        {"sinogram": np.rint(CLEAN["sinogram"] * 20000).astype(np.uint16), "mu_water": 400},
        {"sinogram": CLEAN["sinogram"][:, ORDER], "angles_deg": list(ORDER * 2 - 360)},
        {"sinogram": VIEWS},
        {"bin_mm": [2.0], "image_size": [64, 64], "pixel_mm": np.float32(2), "detector": b"flat"},
    ],
)
def test_scan_files_as_people_save_them(tmp_path, save, changes):
    expected = reconstruct(read_scan(saved(tmp_path)), "fbp").hu
    result = reconstruct(read_scan(saved(tmp_path, save, **changes)), "fbp", slab_size=2).hu
    assert result == pytest.approx(expected[: len(result)], abs=0.5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"angles_deg": np.deg2rad(GEOMETRY.angles_deg)}, "radians"),
        ({"sinogram": VIEWS.T}, "swapped"),
        ({"sinogram": CLEAN["sinogram"].swapaxes(0, 1)}, "swapped"),
        (
            {
                "sinogram": 0.02 * phantoms.sinogram(GEOMETRY.with_angles(np.arange(64) * 3)).T,
                "angles_deg": np.arange(64) * 3,
            },
            "swapped",
        ),
        ({"sinogram": 1e4 * np.exp(-VIEWS)}, "raw counts"),
        ({"sinogram": np.exp(-VIEWS), "mu_water": ...}, "transmission"),
        ({"sinogram": np.stack([VIEWS, VIEWS * np.nan])}, "NaN"),
        ({"sinogram": VIEWS * 1000}, "another unit"),
        ({"sinogram": VIEWS[0]}, "views, bins"),
        ({"sinogram": np.zeros((0, 90, 64))}, "empty"),
        ({"angles_deg": np.arange(50)}, "90 views but 50 angles"),
        ({"angles_deg": ..., "angle_deg": 1}, "nearest is 'angles_deg'"),
        ({"bin_mm": ...}, "no 'bin_mm'"),
        ({"photons": None}, "pickled"),
        ({"mu_water": 0}, "mu_water"),
        ({"format_version": 3, "sinogram": ..., "spectrum": None}, "upgrade"),
    ],
)
def test_mistakes_are_named(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(saved(tmp_path, **changes)).sinogram


def test_a_wrong_checksum_is_refused_before_any_slice_is_used(tmp_path):
    content = bytearray(saved(tmp_path).read_bytes())
    content[len(content) * 3 // 4] ^= 1
    (tmp_path / "scan.npz").write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        read_scan(tmp_path / "scan.npz")


def test_damage_and_size_are_named(tmp_path):
    path = saved(tmp_path)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match=r"scan\.npz is truncated"):
        read_scan(path)
    with zipfile.ZipFile(saved(tmp_path, sinogram=...), "a") as archive, archive.open("sinogram.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 90, 10**6)}
        )
    with pytest.raises(InputError, match="too short"):
        read_scan(path)
    with pytest.raises(InputError, match="the limit is"):
        read_scan(saved(tmp_path, sinogram=np.zeros((1, 20000), np.uint8)))


@pytest.mark.parametrize(
    "protocol", ["noisy45", "fan64", {"views": 9, "step_deg": 40, "source_ratio": 2, "detector": "arc"}]
)
def test_round_trip(tmp_path, protocol):
    scan = sparsect.simulate(phantoms.volume(phantoms.body(3)[:, 5:]), protocol, seed=3)
    sparsect.write_scan(tmp_path / "scan.npz", scan)
    again = read_scan(tmp_path / "scan.npz")
    assert np.array_equal(again.sinogram, scan.sinogram) and np.array_equal(
        np.load(tmp_path / "scan.npz")["sinogram"], scan.sinogram
    )
    assert (again.geometry, again.photons, again.mu_water, again.simulated) == (
        scan.geometry,
        scan.photons,
        0.0192,
        True,
    )
    assert np.array_equal(again.placement.centres_mm, scan.placement.centres_mm)


@pytest.mark.parametrize(("name", "write"), [("views.npy", np.save), ("views.tif", tifffile.imwrite)])
def test_bare_sinograms_take_their_geometry_from_options(tmp_path, cli, name, write):
    write(tmp_path / name, CLEAN["sinogram"][:2])
    with pytest.raises(SystemExit, match="--arc"):
        cli("reconstruct", tmp_path / name, tmp_path / "out.nii", "--method", "fbp")
    printed = cli("reconstruct", tmp_path / name, tmp_path / "out.nii", "--method", "fbp", "--arc", 180)
    image = nibabel.load(tmp_path / "out.nii")
    assert "attenuation per bin" in printed and b"attenuation" in image.header["descrip"].item()
    assert relative_error(image.get_fdata().T[0], 0.04 * phantoms.image(GEOMETRY)) < 0.06
    (tmp_path / "angles.txt").write_text("\n".join(map(str, GEOMETRY.angles_deg)), "utf-8-sig", newline="\r\n")
    options = "--angles", tmp_path / "angles.txt", "--bin-mm", 2, "--mu-water", 0.02
    cli("reconstruct", tmp_path / name, tmp_path / "hu.nii", "--method", "fbp", *options)
    assert sparsect.read_volume(tmp_path / "hu.nii").hu == pytest.approx(image.get_fdata().T * 25000 - 1000, abs=0.1)


def exposure(geometry, rows):
    """Counts (views, rows, bins) with noise, an uneven beam and one dead bin, and the two fields."""
    random, flat = np.random.default_rng(0), 2e4 * np.linspace(0.8, 1.2, geometry.bins) * np.ones((rows, 1))
    flat[:, 40] = 0
    counts = random.poisson(flat * np.exp(-0.02 * phantoms.sinogram(geometry).numpy())[:, None]) + 100
    return counts.astype(np.uint16), (flat + 100).astype(np.uint16), np.full(flat.shape, 100, np.uint16)


@pytest.mark.parametrize(
    ("arc", "bins", "centre_bin"), [(180, 120, 55.3), (360, 120, 66.8), (360, 70, 14.2), (180, 66, 30.4)]
)
def test_data_exchange(tmp_path, arc, bins, centre_bin):
    geometry = ParallelBeam(
        angles_deg=np.arange(180) * arc / 180, bins=bins, bin_mm=1, centre_bin=centre_bin, image_size=96, pixel_mm=1
    )
    counts, flat, dark = exposure(geometry, 2)
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["exchange/data"], file["exchange/data_white"], file["exchange/data_dark"] = counts, flat[None], dark[None]
        file["exchange/theta"] = np.deg2rad(geometry.angles_deg)
        file["exchange/theta"].attrs["units"] = "rad"
    scan = read_scan(tmp_path / "scan.h5")
    assert scan.geometry.centre_bin == pytest.approx(centre_bin, abs=0.3)
    assert relative_error(scan.sinogram[1], 0.02 * phantoms.sinogram(geometry)) < 0.02
    assert read_scan(tmp_path / "scan.h5", centre_bin=50).geometry.centre_bin == 50


@pytest.mark.parametrize(("direction", "views"), [(1, 120), (-1, 121)])
def test_micro_ct_folder(tmp_path, cli, direction, views):
    source = {"source_origin_mm": 150, "source_detector_mm": 300}
    geometry = FanBeam(angles_deg=direction * np.arange(views) * 3, bins=100, bin_mm=2, centre_bin=52.6, **source)
    counts, flat, dark = exposure(replace(geometry, image_size=90, pixel_mm=1), 5)
    (folder := tmp_path / "scan").mkdir()
    for name, frame in {"flat_1": flat, "Dark": dark, **{f"view{n}": frame for n, frame in enumerate(counts)}}.items():
        tifffile.imwrite(folder / f"{name}.tif", frame)
    options = (
        "--source-origin-mm",
        150,
        "--source-detector-mm",
        300,
        "--bin-mm",
        2,
        "--arc",
        360,
        "--image-size",
        90,
        "--pixel-mm",
        1,
    )
    printed = cli("reconstruct", folder, tmp_path / "out.nii", "--method", "fbp", *options)
    assert "bin 52.5" in printed or "bin 52.6" in printed
    truth = 0.02 * phantoms.image(replace(geometry, image_size=90, pixel_mm=1))
    assert relative_error(nibabel.load(tmp_path / "out.nii").get_fdata().T[2], truth) < 0.08
    (folder / "view7.tif").unlink()
    with pytest.raises(InputError, match=r"missing after .*view6"):
        read_scan(folder, arc_deg=360, bin_mm=2, **source)


def test_images_are_refused_by_name(tmp_path):
    dataset = ct_slice(phantoms.body(1)[0], (0, 0, 0), "1.2")
    dataset.save_as(tmp_path / "image.dcm", enforce_file_format=True)
    with pytest.raises(InputError, match="sparsect simulate"):
        read_scan(tmp_path / "image.dcm")


def test_measured_scans(real_data):
    assert read_scan(real_data / "measured/tooth.h5").geometry.centre_bin == pytest.approx(296, abs=0.7)
    image = reconstruct(read_scan(real_data / "measured/quail.npz"), "fbp").values
    assert np.median(image[image > 0.015]) == pytest.approx(0.03, abs=0.004)
