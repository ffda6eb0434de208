"""No output replaces an input, whatever the two are called."""

import os
import shutil
from pathlib import Path

import numpy as np
import phantoms
import pytest
import tifffile

import sparsect
from sparsect import InputError
from sparsect_bundles import load_method, prepare, reconstruct, reconstruct_to

VOLUME = phantoms.volume(phantoms.body(2, 16))
FAN = "--arc 360 --bin-mm 1 --source-origin-mm 200 --source-detector-mm 300 --centre-bin 7.5"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scan = sparsect.simulate(VOLUME)
    for name in "image.nii.gz", "other.nii", "series":
        sparsect.write_volume(name, VOLUME)
    sparsect.write_scan("scan.npz", scan)
    np.savetxt("angles.txt", scan.geometry.angles_deg)
    shutil.copy(Path(__file__).parent / "stored/checkpoint-v1.pt", "model.pt")
    Path("tiffs").mkdir()
    for name in "flat", "view0", "view1", "view2":
        tifffile.imwrite(f"tiffs/{name}.tif", np.full((2, 16), 1000 if name == "flat" else 900, np.uint16))


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("source", "alias", "arguments"),
    [
        ("image.nii.gz", "out.nii.gz", "reconstruct image.nii.gz out.nii.gz --method ddoct"),
        ("image.nii.gz", "in.nii.gz", "reconstruct in.nii.gz image.nii.gz --method ddoct"),
        ("scan.npz", "out.nii", "reconstruct scan.npz out.nii --method fbp --views 12"),
        ("scan.npz", "error.nii", "reconstruct scan.npz out.nii --weights model.pt --uncertainty error.nii"),
        ("model.pt", "out.nii", "reconstruct scan.npz out.nii --weights model.pt"),
        ("angles.txt", "out.nii", "reconstruct scan.npz out.nii --method fbp --angles angles.txt"),
        ("tiffs/flat.tif", "out.nii", f"reconstruct tiffs out.nii --method fbp {FAN}"),
        ("series/sparsect-00002.dcm", "one.dcm", "reconstruct one.dcm series --method ddoct"),
        ("series/sparsect-00002.dcm", "one.dcm", "reconstruct scan.npz series --method fbp --patient-from one.dcm"),
        ("image.nii.gz", "out.npz", "simulate image.nii.gz out.npz"),
        ("image.nii.gz", "report.html", "compare image.nii.gz --output . --method fbp"),
        ("other.nii", "metrics.csv", "compare image.nii.gz --output . --method fbp --result other=other.nii"),
        ("model.pt", "metrics.json", "compare image.nii.gz --output . --method fbp --weights mine=model.pt"),
    ],
)
def test_commands_see_through_links(cli, link, source, alias, arguments):
    link(source, alias)
    before = contents()
    with pytest.raises(SystemExit, match="an input, which no output may replace"):
        cli(*arguments.split(), "--overwrite")
    assert contents() == before


@pytest.mark.parametrize(
    "call",
    [
        lambda: reconstruct_to("image.nii.gz", prepare("image.nii.gz", "ddoct"), overwrite=True),
        lambda: reconstruct_to("series", prepare("./series/", "ddoct"), overwrite=True),
        lambda: reconstruct_to("series", prepare("scan.npz", "fbp"), patient_from="series", overwrite=True),
        lambda: reconstruct_to("other.nii", prepare("scan.npz", "fbp"), inputs=["other.nii"], overwrite=True),
        lambda: sparsect.write_scan("scan.npz", sparsect.read_scan("scan.npz").with_views(12), overwrite=True),
        lambda: sparsect.write_volume("series", sparsect.read_volume("series").part(0, 1), overwrite=True),
        lambda: sparsect.write_volume(
            "other.nii", reconstruct(sparsect.simulate(sparsect.read_volume("other.nii")), "fbp"), overwrite=True
        ),
    ],
)
def test_python_calls_know_where_their_data_came_from(call):
    before = contents()
    with pytest.raises(InputError, match="an input, which no output may replace"):
        call()
    assert contents() == before


def test_inputs_are_known_after_a_change_of_folder(tmp_path, monkeypatch):
    Path("model.pt").rename("model.nii")
    job = prepare(sparsect.simulate(VOLUME), load_method(weights="model.nii"))
    monkeypatch.chdir("tiffs")
    with pytest.raises(InputError, match="is an input"):
        reconstruct_to(tmp_path / "model.nii", job, overwrite=True)


@pytest.mark.parametrize(("output", "error"), [("a.nii", "./a.nii"), ("a", "a/error.nii"), ("a/image.nii", "a")])
def test_image_and_uncertainty_do_not_replace_each_other(output, error):
    with pytest.raises(InputError, match="a path of their own"):
        reconstruct_to(output, prepare("scan.npz", weights="model.pt"), error, overwrite=True)


def test_an_earlier_result_beside_the_input_can_be_replaced(cli):
    for views in 45, 12:
        cli("reconstruct", "scan.npz", "series", "--method", "fbp", "--views", views, "--overwrite")
    assert b"12-view" in Path("series/sparsect-00001.dcm").read_bytes()
