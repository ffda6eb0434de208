import gzip
import json
import shutil
import sys
from pathlib import Path

import nibabel
import numpy as np
import phantoms
import pydicom
import pytest
from dicom_files import ct_slice, write_series
from pydicom import Dataset, uid
from pydicom.data import get_testdata_file

from sparsect import InputError, read_volume

HU = phantoms.body(4)[:, :48]


def edit(paths, change):
    for path in paths:
        dataset = pydicom.dcmread(path)
        change(dataset)
        dataset.save_as(path)


@pytest.mark.parametrize("name", ["{}.dcm", "IM{}", "scan é {}.IMA"])
def test_slices_are_ordered_by_position_among_other_files(tmp_path, name):
    paths = write_series(tmp_path / "Étude 1" / "a", HU, name=name)
    shutil.copy(paths[1], tmp_path / "a copy.dcm")
    shutil.copy(get_testdata_file("DICOMDIR", download=False), tmp_path / "DICOMDIR")
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "._1.dcm").write_bytes(b"\0\5\x16\7")
    write_series(tmp_path / "scout", HU[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    volume = read_volume(tmp_path)
    assert np.array_equal(volume.hu, HU)
    assert volume.placement.centres_mm[1].tolist() == [-100 + 31.5 * 4, -120 + 23.5 * 4, 2]


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_compressed_syntaxes(tmp_path, syntax):
    edit(write_series(tmp_path, HU), lambda dataset: dataset.compress(syntax))
    assert np.array_equal(read_volume(tmp_path).hu, HU)


def test_lossless_jpeg(tmp_path):
    import gdcm

    for path in write_series(tmp_path, HU):
        reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(str(path)), reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
        change.SetInput(reader.GetImage()), change.Change()
        (
            writer.SetFileName(str(path)),
            writer.SetFile(reader.GetFile()),
            writer.SetImage(change.GetOutput()),
            writer.Write(),
        )
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
    assert np.array_equal(read_volume(tmp_path).hu, HU)


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian, None]
)
def test_native_syntaxes_and_a_missing_preamble(tmp_path, syntax):
    large = np.kron(HU[0], np.ones((3, 3)))
    dataset = ct_slice(large, (0, 0, 0), uid.generate_uid())
    if syntax == uid.ExplicitVRBigEndian:
        dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = syntax
    if not syntax:
        del dataset.file_meta
    pydicom.dcmwrite(
        tmp_path / "slice", dataset, enforce_file_format=bool(syntax), implicit_vr=None if syntax else True
    )
    assert np.array_equal(read_volume(tmp_path / "slice").hu[0], large)


def test_twelve_bit_jpeg_names_its_extra(tmp_path):
    if "pylibjpeg" in pydicom.pixels.get_decoder(uid.JPEGExtended12Bit).available_plugins:
        pytest.skip("the decoder is installed")
    dataset = pydicom.dcmread(get_testdata_file("JPGExtended.dcm", download=False))
    template = ct_slice(HU[0], (0, 0, 0), "1.2")
    for name in "Modality", "ImagePositionPatient", "ImageOrientationPatient", "RescaleIntercept":
        dataset[name] = template[name]
    dataset.save_as(tmp_path / "lossy.dcm")
    with pytest.raises(InputError, match="jpeg12"):
        read_volume(tmp_path).hu


def test_rescale_per_slice_and_unsigned_padding(tmp_path):
    padded = np.where(HU == -1000, -3024, HU)
    ct_slice(HU[0], (0, 0, 0), "1.2", slope=0.5, intercept=-20).save_as(tmp_path / "a", enforce_file_format=True)
    second = ct_slice(padded[1], (0, 0, 2), "1.2")
    second.add_new("PixelPaddingValue", "US", 63536)
    second.save_as(tmp_path / "b", enforce_file_format=True)
    assert np.array_equal(read_volume(tmp_path).hu, HU[:2])


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return [dataset]


def test_enhanced_multi_frame(tmp_path):
    dataset = ct_slice(HU[::-1] - 10 * np.arange(4)[:, None, None], (0, 0, 0), "1.2", intercept=0)
    for name in "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "RescaleSlope", "RescaleIntercept":
        del dataset[name]
    dataset.SOPClassUID = uid.EnhancedCTImageStorage
    dataset.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        PixelMeasuresSequence=item(PixelSpacing=[2, 3]),
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, -number]),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=10 * number, RescaleType="HU"),
        )[0]
        for number in range(4)
    ]
    dataset.save_as(tmp_path / "volume.dcm", enforce_file_format=True)
    volume = read_volume(tmp_path / "volume.dcm")
    assert np.array_equal(volume.hu, HU) and volume.spacing_mm == (2, 3)


def test_several_series_are_listed_and_can_be_picked(tmp_path):
    write_series(tmp_path / "a", HU, SeriesNumber=3)
    write_series(tmp_path / "b", HU[:2] + 5, SeriesNumber=7)
    with pytest.raises(InputError, match=r"--series: 3 \(4 slices.*7 \(2 slices"):
        read_volume(tmp_path)
    assert np.array_equal(read_volume(tmp_path, series=7).hu, HU[:2] + 5)


def test_two_passes_in_one_series_are_kept_apart(tmp_path):
    paths = write_series(tmp_path, HU, heights=[0, 2, 0, 2])
    with pytest.raises(InputError, match="different images at the same position"):
        read_volume(tmp_path)
    for number, part in enumerate([paths[:2], paths[2:]], 1):
        edit(part, lambda dataset, number=number: dataset.update({"AcquisitionNumber": number}))
    assert np.array_equal(read_volume(tmp_path, "2.2").hu, HU[2:])


@pytest.mark.parametrize(
    ("heights", "runs"),
    [
        ([0, 2, 4, 8, 10, 12], [3, 3]),
        ([0, 2, 4, 6, 8, 40], [5, 1]),
        ([0, 2, 4, 6, 8, 13, 18, 23, 28], [9]),
        ([0, 50], [1, 1]),
    ],
)
def test_gaps_part_a_volume_and_uneven_spacing_does_not(tmp_path, heights, runs):
    write_series(tmp_path, phantoms.body(len(heights), 16), heights)
    assert [len(run) for run in read_volume(tmp_path).placement.runs()] == runs


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"Modality": "MR"}, "MR"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer"),
        ({"ImageType": ["DERIVED", "PRIMARY", "PERFUSION"], "RescaleType": "US"}, "perfusion"),
        ({"RescaleType": "MGML"}, "not HU"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_SPECIFIC"]}, "map of material"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "EFF_ATOMIC_NUM"], "RescaleType": "US"}, "atomic number"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "ELECTRON_DENSITY"], "RescaleType": "HU"}, "electron density"),
        ({"PixelSpacing": None}, "PixelSpacing"),
        ({"PixelSpacing": [0, 0]}, "impossible"),
    ],
)
def test_what_is_not_ct_is_refused(tmp_path, attributes, cause):
    write_series(tmp_path, HU, **attributes)
    with pytest.raises(InputError, match=cause):
        read_volume(tmp_path)


@pytest.mark.parametrize("kind", ["VMI", "MAT_REMOVED"])
def test_spectral_images_in_hu_are_read_from_among_their_maps(tmp_path, kind):
    write_series(tmp_path / "image", HU, ImageType=["DERIVED", "PRIMARY", "AXIAL", kind])
    write_series(tmp_path / "iodine", HU / 9, ImageType=["DERIVED", "PRIMARY", "AXIAL", "MAT_SPECIFIC"])
    assert np.array_equal(read_volume(tmp_path).hu, HU)


def test_a_windowed_series_is_refused(tmp_path):
    write_series(tmp_path, (HU + 1000) / 8, intercept=0)
    with pytest.raises(InputError, match="not in HU"):
        read_volume(tmp_path)


@pytest.mark.parametrize("kept", [0, 100, 140, 200, 500, 900, -1000])
def test_a_truncated_slice_is_named(tmp_path, kept):
    path = write_series(tmp_path, HU)[0]
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=path.name):
        read_volume(tmp_path).hu


def test_size_is_refused_from_the_header(tmp_path):
    edit(write_series(tmp_path, HU), lambda dataset: dataset.update({"Rows": 60000}))
    with pytest.raises(InputError, match="the limit is"):
        read_volume(tmp_path)


AFFINE = np.array([[-2.0, 0, 0, 10], [0, -3, 0, 20], [0, 0, 5, 30], [0, 0, 0, 1]])


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (0, 2, 1)])
def test_nifti_axes_scaling_and_a_trailing_axis(tmp_path, name, order):
    image = nibabel.Nifti1Image(
        ((HU.T + 1000) * 2).astype(np.int16).transpose(order)[..., None], AFFINE[:, [*order, 3]]
    )
    image.header.set_slope_inter(0.5, -1000)
    nibabel.save(image, tmp_path / name)
    volume = read_volume(tmp_path / name)
    assert np.array_equal(volume.hu, HU) and volume.spacing_mm == (3, 2)
    assert volume.placement.centres_mm[1].tolist() == [-10 + 31.5 * 2, -20 + 23.5 * 3, 35]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ((HU + 1000) / 1800, "not CT in HU"),
        ((HU + 1000) / 8, "not CT in HU"),
        (np.stack([HU, HU]), "shape"),
        (HU * np.nan, "NaN"),
    ],
)
def test_nifti_that_is_not_ct(tmp_path, values, cause):
    nibabel.save(nibabel.Nifti1Image(values.T, AFFINE), tmp_path / "image.nii.gz")
    with pytest.raises(InputError, match=cause):
        read_volume(tmp_path / "image.nii.gz").hu


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz"])
def test_truncated_nifti_is_named(tmp_path, name):
    nibabel.save(nibabel.Nifti1Image(HU.T, AFFINE), path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        read_volume(path).hu


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("spoiled", [-8, -4, -3000])
def test_a_wrong_gzip_checksum_is_refused_before_any_slice_is_used(tmp_path, order, spoiled):
    image = nibabel.Nifti1Image(np.tile(HU, (30, 1, 1)).T.transpose(order), AFFINE[:, [*order, 3]])
    packed = bytearray(gzip.compress(image.to_bytes(), 0))
    packed[spoiled] ^= 1  # in the checksum, the length or a voxel
    (tmp_path / "ct.nii.gz").write_bytes(packed)
    with pytest.raises(InputError, match=r"ct\.nii\.gz is truncated, damaged"):
        read_volume(tmp_path / "ct.nii.gz").part(0, 1).hu


def test_gzip_in_several_members_with_padding(tmp_path):
    plain = nibabel.Nifti1Image(HU.T, AFFINE).to_bytes()
    (tmp_path / "ct.nii.gz").write_bytes(gzip.compress(plain[:20000]) + gzip.compress(plain[20000:]) + bytes(512))
    assert np.array_equal(read_volume(tmp_path / "ct.nii.gz").hu, HU)


@pytest.mark.skipif(sys.platform != "linux", reason="counts the bytes read in /proc")
@pytest.mark.parametrize("direction", [1, -1])
def test_reading_gzip_by_slabs_takes_linear_work(tmp_path, monkeypatch, direction):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    monkeypatch.setattr("sparsect.files.nifti.SEEK_POINT_BYTES", 2**16)
    monkeypatch.setattr("sparsect.files.nifti.READ_BUFFER_BYTES", 2**16)
    work = []
    for slices in 16, 48:
        hu = np.random.default_rng(0).integers(-1000, 1000, (slices, 256, 256), np.int16)
        nibabel.save(nibabel.Nifti1Image(hu.T, AFFINE), path := tmp_path / f"{slices}.nii.gz")
        stack, before = read_volume(path).stack, bytes_read()
        assert all(np.array_equal(stack[at : at + 1], hu[at : at + 1]) for at in range(slices)[::direction])
        work.append(bytes_read() - before)
    assert work[1] < 5 * work[0]  # starting anew for each slab would make it 9


def test_real_files(real_data):
    for name, facts in json.loads((real_data / "formats/expected.json").read_text()).items():
        if name in ("localizer.dcm", "enhanced_multiframe.dcm"):
            with pytest.raises(InputError, match=r"localizer|perfusion"):
                read_volume(real_data / "formats" / name)
            continue
        hu, expected = read_volume(real_data / "formats" / name).hu, facts["rescaled_values"]
        assert hu.size == np.prod(expected["shape"]) and hu.max() == pytest.approx(expected["max"], abs=0.01)
        if "Padding" in facts["note"]:
            assert hu.min() >= -1024
        else:
            assert hu.mean(dtype=np.float64) == pytest.approx(expected["mean"], abs=0.01)
