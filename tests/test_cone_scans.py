"""Cone-beam scans in files: version 2 scan files, TIFF folders, and the options that describe them."""

import tracemalloc
import zipfile
from dataclasses import replace

import nibabel
import numpy as np
import phantoms
import pytest
import tifffile
from phantoms import relative_error

import sparsect
from sparsect import ConeBeam, InputError, Scan, read_scan
from sparsect.stack import LazyStack
from sparsect_bundles import prepare, reconstruct

DISTANCES = {"source_origin_mm": 150, "source_detector_mm": 300}
CIRCLE = ConeBeam(angles_deg=np.arange(40) * 9, bins=40, bin_mm=4, detector_rows=40, row_mm=4, **DISTANCES)
HELIX = replace(
    CIRCLE, angles_deg=np.arange(240) * 9, source_z_mm=np.linspace(-48, 48, 240), detector_rows=8, centre_row=None
)
ROD = [(1.0, (0.5, 0.2, 0.0), (0.3, 0.2, 1e4))]
PLATE = [(1.0, (0.0, 0.0, 0.0), (2.0, 0.2, 1e4))]
AIR = [(0.0, (0, 0, 0), (1, 1, 1))]


def views_of(geometry, ellipsoids=phantoms.ELLIPSOIDS):
    return 0.02 * phantoms.cone_views(geometry, ellipsoids, fine=1).numpy()


VIEWS, HELIX_VIEWS = views_of(CIRCLE), views_of(HELIX)
ON_A_HELIX = {"sinogram": HELIX_VIEWS, "angles_deg": HELIX.angles_deg, "source_z_mm": HELIX.source_z_mm, "slices": 40}


def saved(tmp_path, save=np.savez, **changes):
    keys = {"sinogram": VIEWS, "angles_deg": CIRCLE.angles_deg, "bin_mm": 4, "row_mm": 4, **DISTANCES} | changes
    save(tmp_path / "scan.npz", **{name: value for name, value in keys.items() if value is not ...})
    return tmp_path / "scan.npz"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("sinogram", [HELIX_VIEWS.astype(">f8"), np.asfortranarray(HELIX_VIEWS)])
def test_any_rows_and_views_are_read_in_any_order(tmp_path, save, sinogram):
    scan = read_scan(saved(tmp_path, save, **ON_A_HELIX | {"sinogram": sinogram}))
    assert scan.geometry == HELIX and scan.shape == (40, 40, 40) and len(scan.placement.centres_mm) == 40
    for rows, views in (slice(5, 8), slice(100, 130)), (slice(None), np.array([7, 3, 200])), (slice(-2), slice(None)):
        part = scan.read(rows, views)
        assert part.dtype == np.float32 and np.array_equal(part, HELIX_VIEWS[rows][:, views])
    assert np.array_equal(scan.samples, HELIX_VIEWS[[2, 4, 6]])


def test_some_views_are_read_without_holding_the_others(monkeypatch):
    monkeypatch.setattr("sparsect.stack.SLAB_VALUES", 1)
    scan = Scan(LazyStack(VIEWS.shape, lambda start, stop: VIEWS[start:stop].copy()), CIRCLE)
    tracemalloc.start()
    part, peak = scan.read(slice(None), slice(3, 5)), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(part, VIEWS[:, 3:5]) and peak < VIEWS.nbytes / 4


@pytest.mark.parametrize("geometry", [replace(CIRCLE, centre_row=17.2, slices=9, slice_mm=3, detector="arc"), HELIX])
def test_round_trip(tmp_path, geometry):
    sparsect.write_scan(tmp_path / "scan.npz", scan := Scan(views_of(geometry), geometry, mu_water=0.02))
    again = read_scan(tmp_path / "scan.npz")
    assert again.geometry == geometry and np.array_equal(again.sinogram, scan.sinogram)
    assert np.array_equal(again.placement.centres_mm, scan.placement.centres_mm)
    assert np.load(tmp_path / "scan.npz")["format_version"] == 2


def test_a_2d_scan_is_still_version_1(tmp_path):
    sparsect.write_scan(tmp_path / "scan.npz", Scan(VIEWS[20], CIRCLE.fan))
    with np.load(tmp_path / "scan.npz") as file:
        assert file["format_version"] == 1 and not {"row_mm", "centre_row", "source_z_mm", "slices"} & set(file)


def test_thicker_slices_span_the_same_place(tmp_path):
    sparsect.write_scan(tmp_path / "scan.npz", scan := Scan(VIEWS, CIRCLE))
    thick = read_scan(tmp_path / "scan.npz", slice_mm=4)
    assert thick.shape == (20, 40, 40)
    assert thick.placement.centres_mm == pytest.approx(scan.placement.centres_mm.reshape(20, 2, 3).mean(1))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sinogram": VIEWS[4:].swapaxes(0, 1)}, r"swapped.*\(detector rows, 40, bins\)"),
        ({"sinogram": VIEWS.swapaxes(0, 1)}, r"swapped.*not \(views, detector rows, bins\)"),
        ({"sinogram": VIEWS.swapaxes(1, 2)}, r"swapped.*not \(detector rows, bins, views\)"),
        ({"sinogram": views_of(CIRCLE, ROD).T}, "swapped.*axis lies across"),
        ({"sinogram": 1e4 * np.exp(-VIEWS)}, "raw counts"),
        (ON_A_HELIX | {"sinogram": np.exp(-HELIX_VIEWS)}, "transmission"),
        ({"sinogram": VIEWS * 1000, "mu_water": 0.02}, "another unit"),
        (ON_A_HELIX | {"sinogram": np.where(np.arange(240)[:, None] == 238, np.nan, HELIX_VIEWS)}, "NaN"),
        ({"angles_deg": np.deg2rad(CIRCLE.angles_deg)}, "radians"),
        (ON_A_HELIX | {"angles_deg": np.deg2rad(HELIX.angles_deg)}, "radians"),
        (ON_A_HELIX | {"source_z_mm": HELIX.source_z_mm * 3}, "leaves gaps"),
        ({"source_z_mm": np.arange(7)}, "each of the 40 views"),
        ({"source_origin_mm": ...}, "also needs source_origin_mm"),
        ({"row_mm": ..., "centre_row": 3}, "also needs row_mm"),
        ({"row_mm": ..., "rows_mm": 4}, "nearest is 'row_mm'"),
        ({"slice_centres_mm": np.zeros((39, 3))}, "40 slices but 39"),
    ],
)
def test_mistakes_are_named(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(saved(tmp_path, **changes)).sinogram


@pytest.mark.parametrize("ellipsoids", [phantoms.ELLIPSOIDS, phantoms.CYLINDER, ROD, PLATE, AIR])
@pytest.mark.parametrize(
    "geometry",
    [
        CIRCLE,
        replace(CIRCLE, centre_bin=6, centre_row=3),
        replace(CIRCLE, source_origin_mm=60, source_detector_mm=120),
        replace(CIRCLE, angles_deg=np.arange(40) * 5),
        replace(HELIX, angles_deg=HELIX.angles_deg % 360).take(np.random.default_rng(0).permutation(240)),
    ],
)
def test_sound_scans_raise_no_alarm(tmp_path, geometry, ellipsoids):
    sinogram = sparsect.add_poisson_noise(views_of(geometry, ellipsoids), 1e4)
    sparsect.write_scan(tmp_path / "scan.npz", Scan(sinogram, geometry, mu_water=0.02))
    assert np.array_equal(read_scan(tmp_path / "scan.npz").sinogram, sinogram)


def header_only(tmp_path, shape):
    """A bare sinogram whose values take no room on disk."""
    with (tmp_path / "views.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f2", "fortran_order": False, "shape": shape})
        file.truncate(file.tell() + 2 * int(np.prod(shape)))
    return tmp_path / "views.npy"


def test_size_limits(tmp_path):
    options = {"arc_deg": 360, "bin_mm": 0.05, "row_mm": 0.05, **DISTANCES}
    scan = read_scan(header_only(tmp_path, (2048, 3600, 2048)), **options)
    assert scan.shape == (2048, 2048, 2048) and scan.read(slice(2047, None), slice(5)).shape == (1, 5, 2048)
    assert read_scan(header_only(tmp_path, (4, 50_000, 16)), **options).geometry.views == 50_000
    for shape in (20_000, 4, 4), (2, 300_000, 4):
        with pytest.raises(InputError, match="the limit is 16384 detector rows"):
            read_scan(header_only(tmp_path, shape), **options)


def test_a_compressed_file_is_unpacked_once(tmp_path, monkeypatch):
    scan, reads = read_scan(saved(tmp_path, np.savez_compressed)), []
    monkeypatch.setattr(zipfile.ZipExtFile, "read", lambda *arguments: reads.append(arguments))
    assert np.array_equal(scan.read(slice(30, 40))[::-1], [scan.stack[row : row + 1][0] for row in range(39, 29, -1)])
    assert not reads


@pytest.mark.parametrize("wrapped", [False, True])
def test_fewer_views_of_a_helix_are_a_helix(wrapped):
    geometry = replace(HELIX, angles_deg=HELIX.angles_deg % 360) if wrapped else HELIX
    scan = Scan(HELIX_VIEWS, geometry)
    half = scan.with_views(120)
    assert half.geometry == geometry.take(slice(None, None, 2)) and half.shape == scan.shape
    assert np.array_equal(half.read(slice(2, 4), slice(10, 20)), HELIX_VIEWS[2:4, 20:40:2])
    with pytest.raises(InputError, match="too few for a helix"):
        scan.with_views(1)


def test_options_make_a_bare_array_a_cone_beam(tmp_path, cli):
    geometry = replace(CIRCLE, row_mm=3, centre_row=22, slice_mm=None, centre_bin=20.4)
    np.save(tmp_path / "views.npy", views := views_of(geometry))
    options = "--arc 360 --bin-mm 4 --row-mm 3 --centre-row 22 --source-origin-mm 150 --source-detector-mm 300"
    options += " --centre-bin auto --slices 12:-20 --method fbp"
    cli("reconstruct", tmp_path / "views.npy", tmp_path / "out.nii", *options.split())
    image = nibabel.load(tmp_path / "out.nii")
    assert relative_error(image.get_fdata().T, reconstruct(Scan(views, geometry), "fbp").values[12:20]) < 0.03
    assert image.header.get_zooms() == (2, 2, 1.5) and image.affine[2, 3] == 18


@pytest.mark.parametrize("geometry", [CIRCLE, CIRCLE.fan])
def test_slices_follow_pythons_rules(geometry):
    scan = Scan(VIEWS, geometry)
    whole = reconstruct(scan, "fbp")
    for given, chosen in ("-3:", slice(37, 40)), (":2", slice(0, 2)), (slice(38, 99), slice(38, 40)):
        part = reconstruct(scan, "fbp", slices=given)
        assert part.values == pytest.approx(whole.values[chosen], abs=1e-5)
        assert np.array_equal(part.placement.centres_mm, whole.placement.centres_mm[chosen])
    for given in "40:50", "9:3", "5", "1:9:2", slice(1, 9, 2), 5:
        with pytest.raises(InputError, match="FIRST:END"):
            prepare(scan, "fbp", slices=given)


def write_folder(folder, views, **saving):
    """As a scanner saves it: counts, with the top of the object in each picture's first row."""
    folder.mkdir()
    beam = np.broadcast_to(np.linspace(2e4, 3e4, len(views))[:, None], views[:, 0].shape).copy()
    beam[:2], beam[11, 5] = 0, 0  # a collimator and a dead pixel
    counts = {f"view{n}": beam * np.exp(-picture[::-1]) for n, picture in enumerate(views.swapaxes(0, 1))}
    for name, picture in (counts | {"flat": np.stack([beam, beam]), "dark": 0 * beam}).items():
        tifffile.imwrite(folder / f"{name}.tif", np.rint(picture + 100).astype(np.uint16), **saving)
    return folder


@pytest.mark.parametrize(
    ("direction", "saving"), [(1, {}), (-1, {"byteorder": ">"}), (1, {"compression": "zlib"}), (-1, {"tile": (16, 16)})]
)
def test_a_tiff_folder_gives_the_whole_volume_upright(tmp_path, direction, saving):
    geometry = replace(CIRCLE, angles_deg=direction * np.arange(60) * 6, centre_bin=20.3)
    folder = write_folder(tmp_path / "scan", views_of(geometry), **saving)
    result = reconstruct(folder, "fbp", arc=360, bin_mm=4, slab_size=16, **DISTANCES)
    assert relative_error(result.values, reconstruct(Scan(views_of(geometry), geometry), "fbp").values) < 0.03
    assert (np.diff(result.placement.centres_mm[:, 2]) == 2).all()


def test_a_folders_rows_count_from_the_top_and_its_pictures_are_decoded_once(tmp_path, monkeypatch):
    geometry = replace(CIRCLE, centre_row=15, row_mm=5, slice_mm=None)
    folder = write_folder(tmp_path / "scan", views_of(geometry), compression="zlib")
    scan = read_scan(folder, arc_deg=360, bin_mm=4, row_mm=5, centre_row=24, centre_bin=19.5, **DISTANCES)
    monkeypatch.delattr(tifffile, "TiffFile")
    assert scan.geometry == geometry and relative_error(scan.read(slice(5, 9)), views_of(geometry)[5:9]) < 0.01


def test_a_cut_picture_is_named(tmp_path):
    picture = write_folder(tmp_path / "scan", VIEWS) / "view7.tif"
    picture.write_bytes(picture.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"view7\.tif is truncated"):
        read_scan(picture.parent, arc_deg=360, bin_mm=4, **DISTANCES)


def test_the_walnut(real_data):
    scan = read_scan(real_data / "measured/walnut.npz", centre_bin="auto")
    assert scan.shape == (256, 256, 256) and scan.geometry.centre_bin == pytest.approx(127.5, abs=1)
