import shutil
from dataclasses import replace
from functools import partial

import nibabel
import numpy as np
import pytest
from ct_pd_files import BODY, LYING, MARKERS, WATER, Scanner, gaussian, line_integrals, put, write_scan
from dicom_files import ct_slice
from numpy.lib.stride_tricks import sliding_window_view

from sparsect import ConeBeam, InputError, fbp, read_scan, read_volume
from sparsect.files.raw.ct_pd import is_ct_pd, open_ct_pd
from sparsect.files.scan_file import GEOMETRY_KEYS

# About a clinical scanner's shifts, in proportion to these larger elements.
FFSZ = ((0.003, 0, 0), (0.003, -2.4, 20))
FFSXY = ((0.007, 0, 0), (-0.007, 0, 0))
FFSXYZ = ((0.007, 0, 0), (-0.007, 0, 0), (0.007, -2.4, 20), (-0.007, -2.4, 20))
SHORT = Scanner(per_turn=32, views=48)


def geometry_of(recording):
    rows, _, bins = recording.stack.shape
    given = {key: value for key, value in recording.settings.items() if key in (*GEOMETRY_KEYS, "slice_mm")}
    return ConeBeam(detector_rows=rows, bins=bins, **given)


def stated_rays(recording):
    """Sources and (rows, views, bins) elements in the patient's axes, by the manual's conventions."""
    geometry, settings = geometry_of(recording), recording.settings
    angles, fan = np.deg2rad(geometry.angles_deg)[:, None], geometry.rays()[0]
    x, y = geometry.source_origin_mm * np.sin(angles), -geometry.source_origin_mm * np.cos(angles)
    z, reach = geometry.source_heights_mm[:, None], geometry.detector_distance_mm(fan)
    heights = (np.arange(geometry.detector_rows)[:, None, None] - geometry.centre_row) * geometry.row_mm
    ends = x + reach * np.sin(fan - angles), y + reach * np.cos(fan - angles), z + heights
    along, down = settings["orientation"]
    axes, middle = np.array([along, -down, np.cross(along, down)]), settings["slice_centres_mm"].mean(0)
    return [np.stack(np.broadcast_arrays(*points), -1) @ axes + middle for points in ((x, y, z), ends)]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def ray_errors(recording, project=line_integrals):
    """Against exact line integrals, away from the ends of the scan and of the detector."""
    return (recording.stack[:] - project(*stated_rays(recording)))[1:-1, 4:-4, 2:-2]


def ray_error(recording, project=line_integrals):
    return rms(ray_errors(recording, project))


def check_patient(values, places):
    """`values` are in units of water, at `places` in the patient's axes."""
    plain = np.linalg.norm(places / BODY[1], axis=-1) < 0.85
    for centre, axes, share in MARKERS:
        distance = np.linalg.norm((places - centre) / axes, axis=-1)
        added = (values - 1)[distance < 1.5]
        assert added @ places[distance < 1.5] / added.sum() == pytest.approx(centre, abs=0.6)
        assert values[distance < 0.5].mean() == pytest.approx(1 + share, abs=0.04)
        plain &= distance > 1.5
    assert values[plain].mean() == pytest.approx(1, abs=0.003)


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    return write_scan(tmp_path_factory.mktemp("short"), SHORT)


@pytest.fixture
def copied(short, tmp_path):
    return [tmp_path / shutil.copy(path, tmp_path) for path in short]


@pytest.mark.parametrize(
    "scanner",
    [
        Scanner(shifts=FFSXYZ, per_turn=128, views=330, turning=1),
        Scanner(shape="FLAT", position="HFDR", shifts=FFSXY, feed=-20),
        Scanner(feed=0, views=96, rows=32, centre=(33.625, 16.5), position="FFP"),
    ],
    ids=["four spots", "flat", "axial"],
)
def test_the_patient_comes_out_right_in_value_place_and_handedness(scanner, tmp_path):
    write_scan(tmp_path, scanner)
    recording = open_ct_pd(tmp_path)
    geometry, (along, down) = geometry_of(recording), recording.settings["orientation"]
    steps = (np.arange(geometry.image_size) - (geometry.image_size - 1) / 2)[:, None] * geometry.pixel_mm
    places = recording.settings["slice_centres_mm"][:, None, None] + (steps * down)[:, None] + steps * along
    check_patient(np.asarray(fbp(recording.stack[:], geometry)) / recording.settings["mu_water"], places)


def test_the_command_needs_only_the_folder(tmp_path, cli):
    write_scan(folder := tmp_path / "projections", Scanner(shifts=FFSZ, position="FFS"))
    assert "2 focal spots" in cli("reconstruct", folder, tmp_path / "volume.nii", "--method", "fbp")
    image = nibabel.load(tmp_path / "volume.nii")
    places = nibabel.affines.apply_affine(image.affine, np.moveaxis(np.indices(image.shape), 0, -1)) * (-1, -1, 1)
    check_patient(image.get_fdata() / 1000 + 1, places)
    scan = read_scan(folder)
    assert scan.exposure[:][6, 0] * scan.photons == pytest.approx(Scanner().photons(0), rel=0.1)


@pytest.mark.parametrize(("number", "position"), list(enumerate(LYING)))
def test_every_ray_runs_through_the_patient_as_stated(number, position, tmp_path):
    scanner = replace(SHORT, position=position, turning=(-1) ** number, feed=20 * (-1) ** (number // 2), middle_z=7)
    write_scan(tmp_path, replace(scanner, centre=(33.625, 5.25)), explicit=number % 3 == 0, transposed=number % 4 > 0)
    recording = open_ct_pd(tmp_path)
    assert ray_error(recording) < 2e-4  # the rounding to 16 bits
    assert not recording.notes


@pytest.mark.parametrize(
    ("shifts", "changes"),
    [(FFSZ, {}), (FFSXY, {"position": "FFS"}), (FFSXYZ, {"shape": "FLAT", "turning": 1})],
    ids=["z", "xy", "xyz"],
)
def test_ignoring_the_flying_focal_spot_would_be_far_worse(shifts, changes, tmp_path):
    scanner = Scanner(shifts=shifts, views=80, **changes)
    write_scan(tmp_path, scanner, gaussian)
    recording = open_ct_pd(tmp_path)
    flying, still = (
        np.array([gaussian(*each.rays(view)) for view in range(80)])
        for each in (scanner, replace(scanner, shifts=((0, 0, 0),)))
    )
    errors = ray_errors(recording, gaussian)
    assert rms(errors) < rms(flying - still) / 6
    # What is left is the slant of rays from another height, which cancels among the spots.
    assert rms(sliding_window_view(errors, len(shifts), 1).mean(-1)) < rms(flying - still) / 40
    views = np.array([70, 3, 4, 41])
    for stack in recording.stack, recording.exposure:
        np.testing.assert_allclose(stack.read_views(5, 7, views), stack[:][5:7, views], atol=1e-6)


@pytest.mark.parametrize(("position", "shifts"), [("HFS", ((0, 0, 0),)), ("FFS", FFSZ)])
def test_exposure_follows_the_photon_counts_and_leaves_out_starved_rays(position, shifts, tmp_path):
    scanner, metal = replace(SHORT, position=position, shifts=shifts), ((40, 30, 0), (12, 12, 6), 1e4)
    write_scan(tmp_path, scanner, partial(line_integrals, ellipsoids=(BODY, metal)))
    recording = open_ct_pd(tmp_path)
    photons = recording.exposure[:] * recording.settings["photons"]
    counted = np.array([scanner.photons(view) for view in range(scanner.views)])[:, :: -1 if position == "HFS" else 1]
    np.testing.assert_allclose(photons, np.where(photons > 0, counted, 0), rtol=0.1 if len(shifts) > 1 else 1e-5)
    through_metal = line_integrals(*stated_rays(recording), [metal]) > 15
    assert (photons[through_metal] == 0).mean() > 0.8
    assert (photons == 0).sum() == pytest.approx(through_metal.sum(), rel=0.15)
    assert np.median(recording.stack[:][photons == 0]) < 8


@pytest.mark.parametrize(("position", "true"), [("HFS", 32.25), ("FFS", 32.25), ("FFS", 31.25), ("HFS", 31.25)])
def test_a_centre_stated_from_the_far_end_is_found_from_opposite_rays(position, true, tmp_path):
    scanner = Scanner(per_turn=64, views=70, position=position, centre=(true, 6.5))
    write_scan(tmp_path, scanner, edit=lambda dataset: put(dataset, 0x70311033, "FL", (32.75, 6.5)))
    recording = open_ct_pd(tmp_path)
    assert ray_error(recording) < 2e-4
    assert f"at {true}, not at the stated 32.75" in recording.notes[0]


@pytest.mark.parametrize("true", [32.75, 32.25])
def test_noise_neither_moves_the_centre_nor_hides_it(true, tmp_path):
    random, photons = np.random.default_rng(0), 2000

    def noisy(*ray):
        return -np.log(random.poisson(photons * np.exp(-line_integrals(*ray))).clip(0.5) / photons)

    scanner = Scanner(per_turn=64, views=70, centre=(true, 6.5))
    write_scan(tmp_path, scanner, noisy, edit=lambda dataset: put(dataset, 0x70311033, "FL", (32.75, 6.5)))
    assert open_ct_pd(tmp_path).settings["centre_bin"] == 64 - true


def test_missing_views_are_left_out_unless_they_leave_a_gap(tmp_path):
    paths = write_scan(tmp_path, Scanner(shifts=FFSZ, views=80), gaussian)
    whole = ray_error(open_ct_pd(tmp_path), gaussian)
    paths[30].unlink()
    recording = open_ct_pd(tmp_path)
    assert "1 of 80 views" in recording.notes[0]
    assert ray_error(recording, gaussian) < 1.1 * whole
    for path in paths[31:36]:
        path.unlink()
    with pytest.raises(InputError, match="InstanceNumber 31 to 36"):
        open_ct_pd(tmp_path)


def test_copies_and_other_files_change_nothing_and_no_name_or_date_is_kept(short, tmp_path):
    folder = shutil.copytree(short[0].parent, tmp_path / "patient" / "projections")
    shutil.copy(short[5], folder / "copy of a view")
    (folder / "LICENSE").write_text("CC BY 4.0")
    (folder / "._1-0.dcm").write_bytes(b"\0\5\x16\7")
    (images := tmp_path / "patient" / "images").mkdir()
    ct_slice(np.zeros((8, 8)), (0, 0, 0), "1.2").save_as(images / "1.dcm", enforce_file_format=True)
    assert is_ct_pd(tmp_path) and is_ct_pd(short[3])
    assert not any(map(is_ct_pd, (images, images / "1.dcm", folder / "LICENSE", tmp_path / "absent")))
    recording = open_ct_pd(tmp_path)
    np.testing.assert_array_equal(recording.stack[:], open_ct_pd(short[0].parent).stack[:])
    assert recording.settings["study"] == {"PatientID": "L001", "PatientPosition": "HFS"}
    assert recording.settings["mu_water"] == WATER


def test_two_scans_in_a_folder_are_listed_and_a_file_picks_one(copied, tmp_path):
    others = write_scan(tmp_path, replace(SHORT, views=40), series=2)
    with pytest.raises(InputError, match=r"2 scans: Projections 1, 48 views.*Projections 2, 40 views"):
        open_ct_pd(tmp_path)
    assert set(open_ct_pd(others[7]).files) == set(others)


def test_optional_tags_may_be_absent(tmp_path):
    def strip(dataset):
        for tag in "PatientPosition", 0x7033100B, 0x7033100C, 0x7033100D, 0x70331061, 0x70331065, 0x70411001:
            dataset.pop(tag, None)

    write_scan(tmp_path, SHORT, edit=strip)
    recording = open_ct_pd(tmp_path)
    assert ray_error(recording) < 2e-4
    assert not {"photons", "mu_water"} & recording.settings.keys()
    assert (recording.exposure[:] == 1).all()
    assert "head first and supine is assumed" in recording.notes[0]


@pytest.mark.parametrize(
    ("tag", "kind", "value", "message"),
    [
        (0x7029100B, "CS", "SPHERICAL", "spherical detector"),
        (0x70331061, "US", 2, "2 spectra"),
        (0x00280008, "IS", "2", "multi-frame"),
        (0x70291010, "US", 16, "64 × 12 pixels, but a detector of 64 × 16"),
        (0x70311031, "FL", [], r"lacks the detector distance \(7031,1031\)"),
        (0x70311002, "FL", np.nan, "NaN"),
        (0x70311001, "FL", 1.0, "do not turn one way"),
        (0x00200013, "IS", "1", "same InstanceNumber"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(tag, kind, value, message, tmp_path):
    write_scan(tmp_path, replace(SHORT, views=3), edit=lambda dataset: put(dataset, tag, kind, value))
    with pytest.raises(InputError, match=message):
        open_ct_pd(tmp_path)


@pytest.mark.parametrize("kept", [0, 300, -100])
def test_a_truncated_file_is_named_or_counted_as_missing(kept, copied, tmp_path):
    copied[9].write_bytes(copied[9].read_bytes()[:kept])
    if kept < 0:
        with pytest.raises(InputError, match=f"{copied[9].name} is truncated"):
            open_ct_pd(tmp_path)
    else:
        assert "1 of 48 views" in open_ct_pd(tmp_path).notes[0]


def test_scans_that_make_no_volume_are_refused(tmp_path):
    def step(dataset):
        put(dataset, 0x70311002, "FL", 20.0 * (dataset.InstanceNumber > 32))

    for name, views, edit, message in (
        ("one", 1, None, "single"),
        ("few", 8, None, "span only 79°"),
        ("steps", 64, step, "several table positions.*InstanceNumber 32"),
    ):
        write_scan(tmp_path / name, replace(SHORT, views=views), edit=edit)
        with pytest.raises(InputError, match=message):
            open_ct_pd(tmp_path / name)


def test_the_image_reader_says_that_these_are_projections(short):
    with pytest.raises(InputError, match="projections for `sparsect reconstruct`"):
        read_volume(short[0].parent)


def test_pytomography_finds_the_same_rays(tmp_path):
    reader = pytest.importorskip("pytomography.io.CT.dicom_ct_pd")
    # It takes every patient to lie feet first and supine, and the middle of the scan for z = 0.
    scanner = Scanner(shifts=FFSXYZ, position="FFS", views=80, centre=(33.625, 5.25))
    values, meta = reader.get_projections_and_metadata_gen3(write_scan(tmp_path / "written", scanner, gaussian))
    sources, elements = meta.source_focal_spots.numpy(), meta.get_detector_coordinates(np.arange(80)).numpy()
    np.testing.assert_allclose(sources, [scanner.rays(view)[0] for view in range(80)], atol=0.001)
    # It takes the column pitch for a sine and not for an arc, which moves the outer elements by 0.01 mm.
    np.testing.assert_allclose(elements, [scanner.rays(view)[1] for view in range(80)], atol=0.02)
    np.testing.assert_allclose(values, gaussian(sources[:, None, None], elements), atol=1e-3)
    assert ray_error(open_ct_pd(tmp_path / "written"), gaussian) < 0.007

    paths = write_scan(tmp_path / "still", replace(scanner, shifts=((0, 0, 0),)))
    values, meta = reader.get_projections_and_metadata_gen3(paths)
    sources, elements = stated_rays(recording := open_ct_pd(tmp_path / "still"))
    np.testing.assert_allclose(sources[:, 0], meta.source_focal_spots, atol=0.001)
    np.testing.assert_allclose(elements.transpose(1, 2, 0, 3), meta.get_detector_coordinates(np.arange(80)), atol=0.02)
    np.testing.assert_allclose(recording.stack[:].transpose(1, 2, 0), values, atol=1e-5)
