import shutil
import subprocess
from dataclasses import replace

import nibabel
import numpy as np
import phantoms
import pydicom
import pytest
from dicom_files import BIRTH, NAME, write_series
from scipy.spatial.transform import Rotation

import sparsect
from sparsect import InputError, Placement, Volume, read_volume, write_volume
from sparsect.stack import LazyStack

HU = phantoms.body(4)


def random_volume(seed, tilt=0.0):
    random = np.random.default_rng(seed)
    axes, slices = Rotation.random(random_state=seed).as_matrix(), random.integers(1, 6)
    centres = random.uniform(-300, 300, 3) + np.arange(slices)[:, None] * 2.5 * (np.cross(*axes[:2]) + tilt * axes[1])
    values = random.uniform(-1100, 3000, (slices, *random.integers(3, 30, 2))).astype(np.float32)
    return Volume(values, tuple(random.uniform(0.3, 2, 2)), Placement(centres, axes[:2], 2.5), description="test")


@pytest.mark.parametrize("name", ["out.nii", "out.nii.gz", "series"])
@pytest.mark.parametrize("seed", range(8))
def test_round_trip(tmp_path, name, seed):
    volume = random_volume(seed, tilt=0.3 * (seed % 2))
    write_volume(tmp_path / name, volume)
    again = read_volume(tmp_path / name)
    assert again.hu == pytest.approx(volume.hu, abs=0.5 * (name == "series"))
    assert again.spacing_mm == pytest.approx(volume.spacing_mm)
    assert again.placement.centres_mm == pytest.approx(volume.placement.centres_mm, abs=1e-3)
    assert again.placement.orientation == pytest.approx(volume.placement.orientation, abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_itk_sees_one_image_in_both_formats(tmp_path, seed):
    itk = pytest.importorskip("SimpleITK")
    volume = random_volume(seed, tilt=0.3 * (seed % 2))
    write_volume(tmp_path / "series", volume), write_volume(tmp_path / "out.nii", volume)
    dicom = itk.ReadImage(itk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "series")))
    nifti = itk.ReadImage(tmp_path / "out.nii")
    assert itk.GetArrayFromImage(dicom) == pytest.approx(itk.GetArrayFromImage(nifti), abs=0.5)
    for corner in (0, 0, 0), tuple(side - 1 for side in nifti.GetSize()):
        assert dicom.TransformIndexToPhysicalPoint(corner) == pytest.approx(
            nifti.TransformIndexToPhysicalPoint(corner), abs=1e-3
        )


def test_metal_is_not_wrapped(tmp_path):
    write_volume(tmp_path / "series", phantoms.volume(HU * 90))
    assert read_volume(tmp_path / "series").hu == pytest.approx(HU * 90, abs=1.5)


def test_uneven_slices_keep_their_places_or_are_refused(tmp_path, cli):
    write_series(tmp_path / "source", HU, heights=[0, 2, 4, 11])
    cli("simulate", tmp_path / "source", tmp_path / "scan.npz")
    cli("reconstruct", tmp_path / "scan.npz", tmp_path / "series", "--method", "fbp")
    assert read_volume(tmp_path / "series").placement.centres_mm[:, 2].tolist() == [0, 2, 4, 11]
    with pytest.raises(SystemExit, match="unevenly spaced"):
        cli("reconstruct", tmp_path / "scan.npz", tmp_path / "out.nii", "--method", "fbp")


@pytest.fixture
def derived(tmp_path, cli):
    source = write_series(tmp_path / "source", HU)[0]
    printed = cli("simulate", source.parent, tmp_path / "scan.npz")
    printed += cli("reconstruct", tmp_path / "scan.npz", tmp_path / "plain", "--method", "fbp")
    printed += cli(
        "reconstruct", tmp_path / "scan.npz", tmp_path / "named", "--method", "fbp", "--patient-from", source.parent
    )
    return source, *(min((tmp_path / name).iterdir()) for name in ("plain", "named")), printed


def test_series_joins_the_study_and_gets_a_name_only_on_request(tmp_path, derived):
    source, plain, named = map(pydicom.dcmread, derived[:3])
    for name in "PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "ImagePositionPatient":
        assert plain[name].value == named[name].value == source[name].value
    assert len({dataset.SeriesInstanceUID for dataset in (source, plain, named)}) == 3
    assert plain.ImageType[:2] == ["DERIVED", "SECONDARY"] and "fbp, simulated" in plain.SeriesDescription
    assert (plain.PatientName, plain.PatientBirthDate, named.PatientName, named.PatientBirthDate) == (
        "",
        "",
        NAME,
        BIRTH,
    )
    shared = derived[3] + str(dict(np.load(tmp_path / "scan.npz")))
    assert "ller" not in shared and BIRTH not in shared


@pytest.mark.parametrize("named", [False, True])
def test_image_and_uncertainty_of_a_scan_with_no_study_overlay(tmp_path, cli, named):
    write_series(tmp_path / "source", HU[:1, ::2, ::2])
    cli("simulate", tmp_path / "source", tmp_path / "scan.npz", "--anonymous")
    options = "--uncertainty", tmp_path / "error", *("--patient-from", tmp_path / "source") * named
    cli("reconstruct", tmp_path / "scan.npz", tmp_path / "image", *options)
    cli("reconstruct", tmp_path / "scan.npz", tmp_path / "unrelated", "--method", "fbp")
    image, error, other = (
        pydicom.dcmread(min((tmp_path / name).iterdir())) for name in ("image", "error", "unrelated")
    )
    for name in "StudyInstanceUID", "FrameOfReferenceUID":
        assert image[name].value == error[name].value != other[name].value and image[name].value.is_valid
    assert image.SeriesNumber != error.SeriesNumber and image.SeriesInstanceUID != error.SeriesInstanceUID


@pytest.mark.parametrize(
    ("heights", "stated", "thickness", "spacing"),
    [
        ([0, 2, 4, 6], 5, 5, 2),
        ([0, 3, 6, 9], 0.625, 0.625, 3),
        ([0, 2, 4, 11], 2, 2, None),
        ([0, 2, 4, 6], None, None, 2),
    ],
)
def test_thickness_and_spacing_are_kept_apart(tmp_path, cli, heights, stated, thickness, spacing):
    write_series(tmp_path / "source", HU, heights, SliceThickness=stated)
    cli("simulate", tmp_path / "source", tmp_path / "scan.npz")
    cli("reconstruct", tmp_path / "scan.npz", tmp_path / "series", "--method", "fbp")
    header = pydicom.dcmread(min((tmp_path / "series").iterdir()))
    assert (header.SliceThickness, header.get("SpacingBetweenSlices")) == (thickness, spacing)


def test_another_patient_is_not_copied(tmp_path, cli, derived):
    write_series(tmp_path / "other", HU, StudyInstanceUID="1.2.3")
    with pytest.raises(SystemExit, match="another study"):
        cli(
            "reconstruct",
            tmp_path / "scan.npz",
            tmp_path / "out",
            "--method",
            "fbp",
            "--patient-from",
            tmp_path / "other",
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
def test_series_is_valid_dicom(tmp_path, derived):
    write_volume(tmp_path / "bare", replace(random_volume(1), unit="attenuation per mm"))
    for path in *derived[1:3], min((tmp_path / "bare").iterdir()):
        report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
        assert "CTImage" in report and "Error" not in report, report


@pytest.mark.parametrize("name", ["out.nii.gz", "series"])
@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError])
def test_an_interrupted_write_leaves_things_as_they_were(tmp_path, monkeypatch, name, fault):
    def read(start, stop):
        if start > 1:
            raise fault
        return HU[start:stop] + 1

    monkeypatch.setattr("sparsect.stack.SLAB_VALUES", 1)
    write_volume(tmp_path / name, phantoms.volume(HU))
    for target in name, f"new-{name}":
        with pytest.raises(fault):
            write_volume(tmp_path / target, phantoms.volume(LazyStack(HU.shape, read)), overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert np.array_equal(read_volume(tmp_path / name).hu, HU)


def test_nothing_is_overwritten_unasked_and_never_a_foreign_folder(tmp_path):
    for name in "out.nii", "series":
        write_volume(tmp_path / name, phantoms.volume(HU))
        with pytest.raises(InputError, match="already exists"):
            write_volume(tmp_path / name, phantoms.volume(HU))
        write_volume(tmp_path / name, phantoms.volume(HU[:2]), overwrite=True)
        assert read_volume(tmp_path / name).shape[0] == 2
    write_series(tmp_path / "source", HU)
    with pytest.raises(InputError, match="other files"):
        write_volume(tmp_path / "source", phantoms.volume(HU), overwrite=True)


def test_nifti_keeps_its_grid_through_a_scan(tmp_path, cli):
    affine = np.array([[-4.0, 0, 0, 10], [0, 4, 0, 20], [0, 0, 5, 30], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(HU[:, 4:-4].T, affine), tmp_path / "in.nii")
    cli("simulate", tmp_path / "in.nii", tmp_path / "scan.npz", "--views", 180)
    cli("reconstruct", tmp_path / "scan.npz", tmp_path / "out.nii", "--method", "fbp")
    result = nibabel.load(tmp_path / "out.nii")
    assert result.affine == pytest.approx(affine)
    assert np.abs(result.get_fdata() - HU[:, 4:-4].T).mean() < 25
    assert sparsect.read_scan(tmp_path / "scan.npz").geometry.views == 180
