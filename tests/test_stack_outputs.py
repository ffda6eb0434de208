"""TIFF stacks and OME-Zarr, against readers that did not write them."""

import json
from dataclasses import replace

import numcodecs
import numpy as np
import phantoms
import pytest
import raw_files
import SimpleITK
import tifffile
import zarr
from skimage.measure import block_reduce

import sparsect
from sparsect import InputError, Placement, Volume
from sparsect.files import ome_zarr, tiff_stack
from sparsect.files.raw import is_scan, open_recording
from sparsect.stack import LazyStack
from sparsect_bundles import InferenceEvaluator, ScanInferer, find_inputs, load_method, reconstruct
from sparsect_bundles.training.index import index_folder
from sparsect_transforms import LoadCT

both = pytest.mark.parametrize("name", ["out.tif", "out.zarr"])
TURNED = np.array([[0.6, 0.8, 0], [-0.8, 0.6, 0]])


def volume(shape=(5, 21, 34), **changes):
    values = np.random.default_rng(0).normal(0, 500, shape).astype(np.float32)
    placement = Placement([3.0, -7, 11] + np.arange(shape[0])[:, None] * [0, 0, 2.5], TURNED, 2.5)
    facts = {"description": "sparsect fbp", "study": {"PatientID": "SECRET"}, "notes": ("Tilted by 2°.", "a = b\nc")}
    return Volume(values, (0.7, 0.4), placement, **facts | changes)


def stored_bytes(path):
    return b"".join(file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file())


@pytest.mark.parametrize("name", ["out.tif", "OUT.TIFF", "out.ome.zarr"])
@pytest.mark.parametrize("shape", [(5, 21, 34), (1, 8, 8), (3, 4, 3), (4, 1, 1)])
def test_a_volume_comes_back_exactly(tmp_path, name, shape):
    given = volume(shape, unit="attenuation per mm")
    sparsect.write_volume(tmp_path / name, given)
    back = sparsect.read_volume(tmp_path / name)
    assert np.array_equal(back.values, given.values) and np.array_equal(back.stack[2:4], given.values[2:4])
    for fact in "spacing_mm", "unit", "description", "notes":
        assert getattr(back, fact) == getattr(given, fact)
    for fact in "centres_mm", "orientation", "slice_mm":
        assert np.array_equal(getattr(back.placement, fact), getattr(given.placement, fact))
    assert not is_scan(tmp_path / name) and [path.name for path in tmp_path.iterdir()] == [name]


@both
def test_no_patient_or_path_is_recorded(tmp_path, name):
    given = volume()
    sparsect.write_volume(
        tmp_path / name, replace(given, placement=replace(given.placement, sources=(tmp_path / "SECRET",)))
    )
    assert b"SECRET" not in stored_bytes(tmp_path / name).replace(b"\0", b"")
    with pytest.raises(InputError, match="no place for a patient"):
        sparsect.write_volume(tmp_path / f"other-{name}", given, patient_from=tmp_path)


@both
def test_uneven_slices_keep_their_places_with_a_warning(tmp_path, name, caplog):
    given = volume()
    given.placement.centres_mm[-1, 2] += 20
    sparsect.write_volume(tmp_path / name, given)
    assert np.array_equal(sparsect.read_volume(tmp_path / name).placement.centres_mm, given.placement.centres_mm)
    assert "unevenly spaced" in caplog.text


def test_itk_reads_the_tiff_and_imagej_finds_its_voxel_size(tmp_path):
    sparsect.write_volume(path := tmp_path / "out.tif", given := volume())
    assert np.array_equal(SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path)), given.values)
    with tifffile.TiffFile(path) as tiff:
        metadata = tiff.imagej_metadata
        assert (metadata["slices"], metadata["spacing"], metadata["unit"]) == (5, 2.5, "mm")
        assert tiff.pages.first.resolution == pytest.approx((1 / 0.4, 1 / 0.7)) and 'unit = "HU"' in metadata["Info"]


def test_a_tiff_past_the_limit_has_imagejs_layout(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_stack, "MOST_PAGED_BYTES", 1000)
    sparsect.write_volume(path := tmp_path / "out.tif", given := volume())
    with tifffile.TiffFile(path) as tiff:
        assert len(tiff.pages) == 1 and not tiff.is_bigtiff and np.array_equal(tiff.asarray(), given.values)
    assert np.array_equal(sparsect.read_volume(path).values, given.values)


def test_the_pyramid_holds_means_at_the_places_that_it_states(tmp_path, monkeypatch):
    monkeypatch.setattr(ome_zarr, "COARSEST_SIDE", 10)
    monkeypatch.setattr(ome_zarr, "CHUNK_SIDE", 16)
    sparsect.write_volume(path := tmp_path / "out.zarr", given := volume())
    (image,) = json.loads((path / ".zattrs").read_text())["multiscales"]
    assert image["axes"] == [{"name": name, "type": "space", "unit": "millimeter"} for name in "zyx"]
    assert image["version"] == "0.4" and len(image["datasets"]) == 3
    origin = np.array(image["datasets"][0]["coordinateTransformations"][1]["translation"])
    middle = origin + (np.array(given.shape) - 1) / 2 * [2.5, 0.7, 0.4]
    assert middle == pytest.approx([16, *TURNED[::-1] @ [3, -7, 0]])
    for level, dataset in enumerate(image["datasets"]):
        scale, shift = dataset["coordinateTransformations"]
        assert scale["scale"] == pytest.approx([2.5, 0.7 * 2**level, 0.4 * 2**level])
        assert shift["translation"] == pytest.approx(origin + (2**level - 1) / 2 * np.array([0, 0.7, 0.4]))
        means = block_reduce(given.values, (1, 2**level, 2**level), np.mean)[:, : 21 >> level, : 34 >> level]
        assert np.allclose(zarr.open_array(path / dataset["path"])[:], means, atol=1e-3)
    # Version 0.4 wants chunks in nested folders.
    chunk = np.frombuffer(numcodecs.Blosc().decode((path / "0/4/0/1").read_bytes()), "<f4")
    assert np.array_equal(chunk.reshape(11, 12), given.values[4, :11, 12:24])


def test_lengths_in_bins_claim_no_millimetres(tmp_path):
    for name in "out.tif", "out.zarr":
        sparsect.write_volume(tmp_path / name, volume(unit="attenuation per bin"))
        with pytest.raises(InputError, match="not CT in HU"):
            LoadCT()(tmp_path / name)
    assert b"unit=pixel" in stored_bytes(tmp_path / "out.tif")
    assert b"millimeter" not in stored_bytes(tmp_path / "out.zarr")


@both
def test_an_output_is_whole_or_absent_and_spares_its_input(tmp_path, name):
    def fail(start, stop):
        raise KeyboardInterrupt

    given, path = volume(), tmp_path / name
    sparsect.write_volume(path, given)
    with pytest.raises(InputError, match="already exists"):
        sparsect.write_volume(path, given)
    with pytest.raises(KeyboardInterrupt):
        sparsect.write_volume(path, replace(given, stack=LazyStack(given.shape, fail)), overwrite=True)
    with pytest.raises(InputError, match="an input"):
        sparsect.write_volume(path, sparsect.read_volume(path), overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and np.array_equal(sparsect.read_volume(path).values, given.values)
    sparsect.write_volume(path, given.part(0, 2), overwrite=True)
    assert sparsect.read_volume(path).shape[0] == 2


@pytest.mark.parametrize("added", ["labels/.zgroup", "0/1/notes.txt"])
def test_only_our_own_untouched_store_is_replaced(tmp_path, added):
    sparsect.write_volume(ours := tmp_path / "ours.zarr", volume())
    (ours / added).parent.mkdir(exist_ok=True)
    (ours / added).write_text("{}")
    zarr.create_group(theirs := tmp_path / "theirs.zarr", zarr_format=2, attributes={"multiscales": []})
    for path in ours, theirs:
        with pytest.raises(InputError, match="other files"):
            sparsect.write_volume(path, volume(), overwrite=True)
    with pytest.raises(InputError, match="did not write"):
        sparsect.read_volume(theirs)


def test_damage_is_named(tmp_path):
    sparsect.write_volume(store := tmp_path / "out.zarr", volume())
    (store / "0/3/0/0").unlink()
    with pytest.raises(InputError, match="lacks values"):
        sparsect.read_volume(store).values
    sparsect.write_volume(tiff := tmp_path / "out.tif", volume())
    tiff.write_bytes(tiff.read_bytes()[:-5000])
    with pytest.raises(InputError, match="truncated"):
        sparsect.read_volume(tiff)


def test_other_tiffs_are_scans_and_ours_is_no_projection(tmp_path):
    raw_files.save(tmp_path, "view_{:03}.tif", raw_files.VIEWS)
    sparsect.write_volume(tmp_path / "view_024.tif", volume((30, *raw_files.VIEWS.shape[1:])))
    assert raw_files.holds(open_recording(tmp_path), raw_files.VIEWS)
    tifffile.imwrite(theirs := tmp_path / "sparsect.tif", volume().values, imagej=True)
    assert is_scan(theirs)
    with pytest.raises(InputError, match="did not write"):
        sparsect.read_volume(theirs)


@both
def test_commands_and_training_take_them_as_images(tmp_path, cli, name):
    truth, image = phantoms.volume(phantoms.body(3, 32)), tmp_path / "data" / name
    sparsect.write_volume(image, truth)
    cli("simulate", image, tmp_path / "scan.npz")
    assert np.array_equal(sparsect.read_scan(tmp_path / "scan.npz").sinogram, sparsect.simulate(truth).sinogram)
    cli("reconstruct", tmp_path / "scan.npz", tmp_path / name, "--method", "fbp")
    expected = sparsect.Reconstruction(sparsect.simulate(truth), sparsect.Fbp()).collect().values
    assert np.array_equal(sparsect.read_volume(tmp_path / name).hu, expected)
    (entry,), skipped = index_folder(image.parent)
    assert not skipped and np.array_equal(entry.open().hu, truth.hu)
    assert [found.name for found in (*find_inputs(image.parent), *find_inputs(image))] == ["out", "out"]


@pytest.mark.parametrize("ending", ["tif", "zarr"])
def test_inference_takes_raw_projections_to_either_format(tmp_path, ending):
    folder, network = raw_files.save(tmp_path / "raw/ball", "view_{:03}.tif", raw_files.VIEWS[:, 16:19]), load_method()
    network.stages = 1
    settings = {"output_dir": str(tmp_path / "out"), "output_format": ending, "scan_options": {"arc_deg": 360}}
    InferenceEvaluator("cpu", find_inputs(folder.parent), network, ScanInferer("cpu"), "sparse45", **settings).run()
    written = sparsect.read_volume(tmp_path / f"out/ball_cascade.{ending}")
    assert np.array_equal(written.values, reconstruct(folder, network, arc=360).values)


def test_inference_finds_each_raw_scan_once(tmp_path):
    raw_files.save(tmp_path / "lab/one", "view_{:03}.tif", raw_files.VIEWS)
    raw_files.save(tmp_path / "lab/two.v2", "projections/{:03}.tif", raw_files.VIEWS)
    raw_files.save(tmp_path / "lab/two.v2", "flats/{:03}.tif", raw_files.FLATS)
    for name in "lab/one/angles.npy", "beamline.nxs", "lab/scan.npz", "lab/run.log", ".hidden/scan.npz":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("unread")
    sparsect.write_volume(tmp_path / "lab/result.zarr", volume())
    assert [found.name for found in find_inputs(tmp_path)] == ["beamline", "lab/scan", "lab/one", "lab/two.v2"]
    assert [found.name for found in find_inputs(tmp_path / "lab/two.v2")] == ["two.v2"]
