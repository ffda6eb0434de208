"""Folders of pictures, as people keep them."""

import subprocess
import sys

import numpy as np
import phantoms
import pytest
import tifffile
from dicom_files import write_series
from raw_files import AIR, DARKS, FLATS, VIEWS, as_frames, counts, holds, line_integrals, save

from sparsect.errors import InputError
from sparsect.files.raw import is_scan, open_recording, row_cache
from sparsect.files.raw.frames import Frames

SLICES = (1000 * (np.hypot(*np.mgrid[-24:24, -24:24] + 0.5) < np.linspace(8, 20, 40)[:, None, None])).astype(np.uint16)


@pytest.mark.parametrize(
    "names",
    [
        ("view{}.tif", "flat{}.tif", "Dark{}.TIFF"),
        ("open_cell_foam_{:04}.tif", "flat_{}.tif", "dark_{}.tif"),
        ("white_oak_{:04}.tif", "white_oak_white_{}.tif", "white_oak_dark_{}.tif"),
        ("dark_chocolate_{}.tif", "dark_chocolate_flat_{}.tif", "dark_{}.tif"),
        ("apple_slice_{}.png", "OpenBeam{}.png", "DarkField{}.png"),
        ("scan_{:06}.tif", "io{:06}.tif", "di{:06}.tif"),
        ("tomo/img_{}.tif", "flats/img_{}.tif", "darks/img_{}.tif"),
        ("run7_80kV_{}_v2.tif", "flats_and_darks/flat{}.tif", "flats_and_darks/dark{}.tif"),
        ("scan2.{:04}.tif", "I0_{}.tif", "offset{}.tif"),
        ("projections.tif", "flats.tif", "darks.tif"),
        ("p{}.tif", "hell{}.tif", "dunkel{}.tif"),
    ],
)
def test_projections_flats_and_darks_are_told_apart(tmp_path, names):
    for name, frames in zip(names, (VIEWS, FLATS, DARKS), strict=True):
        save(tmp_path, name, frames, photometric="minisblack")
    recording = open_recording(tmp_path)
    assert is_scan(tmp_path) and holds(recording, VIEWS, FLATS, DARKS)
    assert recording.values == "counts" and not recording.settings
    assert set(recording.files) == {file for file in tmp_path.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "name",
    [
        lambda n: f"p_{n * 7.5 - 90:.1f}deg.tif",
        lambda n: f"p_{n * 0.25:g}.tif",
        lambda n: f"p_{n * 7.5:06.2f}".replace(".", "p") + ".tif",
        lambda n: f"p_{(n * 137.5) % 360:.1f}_{n:04}.tif",
        lambda n: f"2024-05-01_12-{n * 7 // 60:02}-{n * 7 % 60:02}.tif",
        lambda n: f"img-{n}.{'tif' if n % 2 else 'TIFF'}",
        lambda n: f"p{int(n * 1.5)}.tif",
    ],
)
def test_names_with_angles_or_times_keep_their_order(tmp_path, name):
    for number, view in enumerate(VIEWS):
        save(tmp_path, name(number), view)
    assert holds(open_recording(tmp_path), VIEWS)


@pytest.mark.parametrize(
    "saving",
    [
        {"compression": "lzw", "predictor": True},
        {"compression": "packbits"},
        {"byteorder": ">"},
        {"tile": (16, 16)},
        {"rowsperstrip": 5, "bigtiff": True},
        {"imagej": True},
        {"ome": True},
    ],
)
@pytest.mark.parametrize("name", ["p{}.tif", "all.tif"])
def test_every_kind_of_tiff(tmp_path, name, saving):
    save(tmp_path, name, VIEWS, **saving)
    save(tmp_path, "flat.tif", FLATS.astype(np.float32), photometric="minisblack")
    assert holds(open_recording(tmp_path), VIEWS, FLATS)


def test_grey_pictures_saved_as_rgb(tmp_path):
    grey = (VIEWS // 100).astype(np.uint8)
    assert holds(open_recording(save(tmp_path, "p{}.png", np.stack([grey] * 3, -1))), grey)


def test_what_is_no_projection_is_left_out(tmp_path):
    save(tmp_path, "p_{}.tif", VIEWS), save(tmp_path, "flat_{}.tif", FLATS)
    save(tmp_path, "gain_map.tif", np.ones(VIEWS.shape[1:], np.float32))
    save(tmp_path, "gain.tif", np.full(VIEWS.shape[1:], 2**14, np.uint16))
    save(tmp_path, "p_{}.png", (VIEWS // 100).astype(np.uint8))
    save(tmp_path, "p_rec{}.tif", SLICES), save(tmp_path, "out/{}.tif", SLICES)
    save(tmp_path, "photo.png", np.random.default_rng(0).integers(255, size=(20, 30, 3), dtype=np.uint8))
    save(tmp_path, "p_3 - Copy.tif", VIEWS[3]), save(tmp_path, "flat_preview.png", FLATS[0, ::2, ::2])
    (
        save(tmp_path, "bad_pixels.tif", 0 * DARKS[0]),
        save(tmp_path, "dark.tif", DARKS),
        save(tmp_path, "ref.tif", VIEWS[0]),
    )
    (tmp_path / "._p_1.tif").write_bytes(b"resource fork"), (tmp_path / "run.log").write_text("exposure=3")
    recording = open_recording(tmp_path)
    assert holds(recording, VIEWS, FLATS, DARKS) and "Left out gain_map.tif, whose values" in " ".join(recording.notes)


def test_flats_may_outnumber_the_views_of_a_sample_named_like_them(tmp_path):
    save(tmp_path, "white_oak_{}.tif", VIEWS[::2]), save(tmp_path, "flat_{}.tif", flats := np.tile(FLATS, (10, 1, 1)))
    assert holds(open_recording(tmp_path), VIEWS[::2], flats)


def test_unnamed_fields_at_the_ends_of_the_series(tmp_path):
    recording = open_recording(save(tmp_path, "im{}.tif", np.concatenate([DARKS, FLATS[:2], VIEWS, FLATS[2:]])))
    assert holds(recording, VIEWS, FLATS, DARKS) and "3 flats and 2 darks" in recording.notes[0]


@pytest.mark.parametrize("gain", [0, 1.03, 1.2])
@pytest.mark.parametrize("balls", [[(0, 0, 0, 13, 0.02)], [(5, 0, 0, 9, 0.02)]])
def test_a_first_view_that_is_blank_or_brighter_stays_a_view(tmp_path, gain, balls):
    views = counts(line_integrals(np.arange(24) * 15, balls=balls))
    views[0] = views[0] * gain
    assert holds(open_recording(save(tmp_path, "im{}.tif", views)), views)


def test_fields_may_share_the_count_of_the_projections(tmp_path):
    (
        save(tmp_path, "p{}.tif", VIEWS[:12]),
        save(tmp_path, "ref{}.tif", FLATS, 12),
        save(tmp_path, "p{}.tif", VIEWS[12:], 15),
    )
    assert holds(open_recording(tmp_path), VIEWS, FLATS)


@pytest.mark.parametrize(
    "names",
    [
        ("scan1_{:04}", "scan2_{:04}"),
        ("a/p{}", "b/p{}"),
        ("pine_{}", "white_oak_{}"),
        ("{}_40kV", "{}_80kV"),
        ("s1.{:04}", "s2.{:04}"),
        ("s1_{0}_{0}deg", "s2_{0}_{0}deg"),
        ("p{:03}", "p{:04}"),
    ],
)
def test_two_scans_are_listed(tmp_path, names):
    save(tmp_path, names[0] + ".tif", VIEWS), save(tmp_path, "flat.tif", FLATS[0])
    save(tmp_path, names[1] + ".tif", counts(line_integrals(np.arange(24) * 15) / 2))
    with pytest.raises(InputError, match="more than one series") as refusal:
        open_recording(tmp_path)
    assert all(name.format(0) in str(refusal.value) for name in names)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "p7.tif").unlink(), r"missing after .*p6\.tif"),
        (
            lambda folder: (folder / "p9.tif").write_bytes((folder / "p9.tif").read_bytes()[:-9]),
            r"p9\.tif is truncated",
        ),
        (lambda folder: save(folder, "p9.tif", VIEWS[9, 1:]), r"p9\.tif has shape \(35, 48\)"),
        (lambda folder: save(folder, "flat.tif", FLATS[0, ::2]), r"flat\.tif has shape \(18, 48\)"),
        (lambda folder: (save(folder, "flat.tif", DARKS[0]), save(folder, "dark.tif", FLATS[0])), "swapped"),
    ],
)
def test_faults_are_named(tmp_path, spoil, message):
    spoil(save(tmp_path, "p{}.tif", VIEWS))
    with pytest.raises(InputError, match=message):
        open_recording(tmp_path)


@pytest.mark.parametrize(
    ("name", "frames", "message"),
    [("bone_rec{}.tif", SLICES, "reconstructed slices"), ("flat{}.tif", FLATS, "only flats")],
)
def test_a_folder_without_projections_is_refused(tmp_path, name, frames, message):
    with pytest.raises(InputError, match=message):
        open_recording(save(tmp_path, name, frames))


@pytest.mark.parametrize("arc", [180, 360])
@pytest.mark.parametrize("with_flats", [False, True])
def test_a_horizontal_axis_is_turned_upright(tmp_path, arc, with_flats):
    views, flats = counts(line_integrals(np.arange(24) * arc / 24)), FLATS if with_flats else FLATS[:0]
    save(tmp_path, "p{}.png", np.rot90(views, -1, (1, 2))), save(tmp_path, "flat{}.png", np.rot90(flats, -1, (1, 2)))
    recording = open_recording(tmp_path)
    assert holds(recording, views, flats if with_flats else None) and "horizontally" in recording.notes[0]
    assert open_recording(tmp_path, axis="vertical").stack.shape == (48, 24, 36)


def test_a_plate_wider_than_the_detector_is_no_horizontal_motion(tmp_path):
    views = counts(line_integrals(np.arange(24) * 7.5, balls=[(x, 0, 8, 4, 0.1) for x in range(-40, 41, 3)]))
    assert holds(open_recording(save(tmp_path, "p{}.tif", views)), views)


def test_drifting_stripes_are_no_horizontal_motion(tmp_path):
    rod = np.tile(line_integrals(np.zeros(24), balls=[(0, 0, 0, 13, 0.02)])[:, 18:19], (1, 36, 1))
    stripes = 0.05 * np.sin(np.arange(36)[:, None] / 3 + np.linspace(0, 3, 24)[:, None, None])
    assert holds(open_recording(save(tmp_path, "p{}.tif", views := counts(rod + stripes))), views)
    assert open_recording(tmp_path, axis="horizontal").stack.shape == (48, 24, 36)


@pytest.mark.parametrize("saving", [{}, {"compression": "lzw"}, {"imagej": True, "truncate": True}])
def test_a_tiff_holds_sinograms_unless_flats_lie_beside_it(tmp_path, saving):
    path = save(tmp_path, "scan.tif", VIEWS, **saving) / "scan.tif"
    recording = open_recording(path)
    assert recording.values == "unknown" and np.array_equal(recording.stack[3:9], VIEWS[3:9])
    assert holds(open_recording(path, axis="vertical"), VIEWS)
    save(tmp_path, "flats/{}.tif", FLATS), save(tmp_path, "white_oak.tif", VIEWS)
    assert holds(open_recording(path), VIEWS, FLATS)


def test_three_sinograms_that_tifffile_took_for_colour_planes(tmp_path):
    save(tmp_path, "scan.tif", VIEWS[:3], photometric="rgb", planarconfig="separate", compression="zlib")
    assert np.array_equal(open_recording(tmp_path / "scan.tif").stack[:], VIEWS[:3])


def test_a_folder_of_sinograms(tmp_path):
    assert np.array_equal(
        open_recording(save(tmp_path, "sino_{}.tif", VIEWS.swapaxes(0, 1))).stack[:], VIEWS.swapaxes(0, 1)
    )


def test_compressed_pictures_are_decoded_once(tmp_path, monkeypatch):
    stack = open_recording(save(tmp_path, "p{}.tif", VIEWS, compression="lzw")).stack
    stack[0:1]
    monkeypatch.delattr(tifffile, "TiffFile")
    assert np.array_equal(as_frames(stack), VIEWS[:, ::-1])


def test_rows_in_order_visit_the_frames_once_a_band(monkeypatch):
    asked = []

    def read(numbers, low, high):
        asked.append((len(numbers), high - low))
        return VIEWS[numbers, low:high]

    monkeypatch.setattr(row_cache, "BAND_BYTES", VIEWS[:, :10].nbytes)
    stack, truth = row_cache.row_stack(Frames(VIEWS.shape, VIEWS.dtype, read)), VIEWS.swapaxes(0, 1)
    assert all(np.array_equal(stack[row : row + 1], truth[row : row + 1]) for row in range(36))
    assert [rows for _, rows in asked] == [1, 4, 10, 10, 10, 1]
    asked.clear()
    assert np.array_equal(stack[7:8], truth[7:8]) and np.array_equal(
        stack.read_views(20, 30, [5, 2]), truth[20:30, [5, 2]]
    )
    assert asked == [(24, 1), (2, 10)] and np.array_equal(stack.read_views(3, 33, slice(1, None)), truth[3:33, 1:])


def test_images_with_previews_are_no_scan(tmp_path):
    write_series(tmp_path, phantoms.body())
    save(tmp_path, "preview.png", VIEWS[0]), save(tmp_path, "key{}.tif", VIEWS[:2])
    assert not is_scan(tmp_path) and not is_scan(tmp_path / "preview.png") and not is_scan(tmp_path / "absent.nii")


@pytest.mark.parametrize("name", ["p{}.tif", "all.tif"])
def test_a_scan_stays_one_with_its_result_inside(tmp_path, name):
    write_series(save(tmp_path, name, VIEWS[:10]) / "result", phantoms.body(12))
    assert is_scan(tmp_path) and holds(open_recording(tmp_path), VIEWS[:10])


@pytest.mark.slow
def test_an_array_needs_no_other_formats_library(tmp_path):
    np.save(tmp_path / "a.npy", VIEWS)
    code = (
        "import sys, pathlib; from sparsect.files.raw import open_recording; open_recording(pathlib.Path('a.npy')); "
        "print(sys.modules.keys() & {'h5py', 'tifffile', 'imagecodecs', 'scipy.io'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "set()"


def test_measured_folders(real_data):
    cylinder, pin = (open_recording(real_data / "measured" / name) for name in ("cylinder", "pin"))
    assert cylinder.stack.shape == (175, 180, 175) and "horizontally" in cylinder.notes[0]
    assert pin.stack.shape == (135, 91, 160) and not pin.notes and pin.flats[:].mean() > AIR > pin.darks[:].mean()
