"""Cone beams through the transforms, `compare` and the bundles' workflows."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import phantoms
import pytest
import torch
from bundle_runs import run, train
from dicom_files import write_series
from monai.transforms import Compose
from phantoms import relative_error

import sparsect
import sparsect_transforms as st
from sparsect import PROTOCOLS, InputError
from sparsect.quality.metrics import psnr
from sparsect.simulation import benchmark_truth
from sparsect_bundles import reconstruct

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")

HU = phantoms.body(8, 24)
VOLUME = phantoms.volume(HU)
TINY_CASCADE = Path(__file__).parent / "stored/checkpoint-v1.pt"
CIRCLE = {"views": 20, "step_deg": 18, "source_ratio": 3, "cone": True}
HELIX = CIRCLE | {"detector_rows": 4, "pitch": 1}


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.mark.parametrize("protocol", [CIRCLE, HELIX])
def test_transforms_give_what_simulate_and_reconstruct_do(tmp_path, protocol):
    write_series(tmp_path / "in", HU)
    scan = sparsect.simulate(sparsect.read_volume(tmp_path / "in"), protocol)
    half = scan.with_views(scan.geometry.views // 2)
    steps = st.LoadCTd(), st.Projectd(protocol=protocol), st.SparseSampled(views=half.geometry.views), st.FBPd()
    sample = Compose([*steps, st.SaveCTd("pred", output_dir=tmp_path)])({"image": tmp_path / "in", "name": "case"})
    saved = sparsect.read_volume(tmp_path / "case_pred.nii.gz")
    assert sample["geometry"] == half.geometry and saved.hu == pytest.approx(reconstruct(half, "fbp").hu, abs=0.1)
    assert saved.placement.centres_mm == pytest.approx(scan.placement.centres_mm)


def test_project_takes_one_volume_with_its_slice_spacing():
    sinogram, geometry = st.Project(HELIX)(torch.tensor(HU[None]), (2, 4, 4))
    assert np.array_equal(sinogram[0], sparsect.simulate(VOLUME, HELIX).sinogram) and geometry.slice_mm == 2
    with pytest.raises(InputError, match="one volume"):
        st.Project(HELIX)(torch.zeros(2, 4, 8, 8))
    with pytest.raises(InputError, match="differ in height"):
        st.InterpolateViews()(sinogram, geometry)


@pytest.mark.parametrize(
    ("protocol", "dense"), [(CIRCLE, {"dense": True}), (HELIX, {"protocol": HELIX | {"views": 40, "step_deg": 9}})]
)
def test_a_samples_protocol_picks_its_views(protocol, dense):
    sample = {"image": torch.tensor(HU), "spacing_mm": (4, 4), "protocol": protocol}
    sparse = Compose([st.Projectd(**dense), st.SparseSampled()])(sample)
    assert np.diff(sparse["geometry"].angles_deg) == pytest.approx(18)
    assert (
        relative_error(
            sparse["sinogram"], sparsect.project(sparsect.to_attenuation(sample["image"]), sparse["geometry"])
        )
        < 0.1
    )


@pytest.mark.parametrize(("protocol", "benchmark"), [("cone60", True), ("helix120", False)])
def test_compare_scores_a_simulated_cone(tmp_path, cli, protocol, benchmark):
    sparsect.write_volume(tmp_path / "in.nii", VOLUME)
    sparsect.write_volume(tmp_path / "other.nii", phantoms.volume(HU + 30 * np.arange(1, 9)[:, None, None]))
    options = f"--protocol={protocol}", "--views=12", "--method=fbp", f"--weights=mine={TINY_CASCADE}"
    options += (f"--result=other={tmp_path / 'other.nii'}", *["--benchmark"] * benchmark)
    cli("compare", tmp_path / "in.nii", "--output", tmp_path, *options)
    scores = metrics(tmp_path)["slices"]["case 1"]
    assert scores["other"]["rmse"] == pytest.approx(30 * (np.arange(2, 8) if benchmark else np.arange(1, 9)))
    assert len(scores["fbp"]["psnr"]) == len(scores["mine"]["psnr"]) == metrics(tmp_path)["summary"][0]["slices"]


@pytest.mark.parametrize("helix", [False, True])
def test_compare_scores_a_long_object_on_its_unused_views(tmp_path, cli, helix):
    geometry = PROTOCOLS["cone60"].changed(views=120).geometry((8, 24, 24), (4, 4, 4), benchmark=True)
    if helix:
        path = {"angles_deg": np.arange(480) * 3 % 360, "source_z_mm": np.linspace(-64, 64, 480)}
        geometry = replace(geometry, detector_rows=8, centre_row=None, **path)
    sinogram = 0.02 * phantoms.cone_views(geometry, phantoms.CYLINDER, fine=1).numpy()
    sparsect.write_scan(tmp_path / "scan.npz", sparsect.Scan(sinogram, geometry))
    errors = []
    for share in 2, 12:
        options = "--views", geometry.views // share, "--method", "fbp", "--overwrite"
        cli("compare", tmp_path / "scan.npz", "--output", tmp_path, *options)
        errors.append(metrics(tmp_path)["summary"][0]["unseen_error"])
    assert 0 < errors[0] < 6 and errors[0] < errors[1]


@pytest.mark.parametrize("method", ["lsaae", "ddoct"])
def test_2d_networks_refuse_a_cone_and_name_a_method_that_fits(tmp_path, cli, method):
    sparsect.write_scan(scan := tmp_path / "scan.npz", sparsect.simulate(VOLUME, CIRCLE))
    for command in ("reconstruct", scan, tmp_path / "out.nii"), ("compare", scan, "--output", tmp_path):
        with pytest.raises(SystemExit, match=f"{method} is for 2D scans.*cascade"):
            cli(*command, "--method", method)
    with pytest.raises(InputError, match=f"{method} is for 2D scans.*cascade"):
        run(method, "inference", "inference", dataset_dir=scan, output_dir=tmp_path)
    assert list(tmp_path.iterdir()) == [scan]


@pytest.mark.parametrize("base", [sparsect.Method, sparsect.Network])
def test_a_method_of_ones_own_is_2d_unless_it_says_otherwise(base):
    with pytest.raises(InputError, match="mine is for 2D scans"):
        reconstruct(sparsect.simulate(VOLUME, CIRCLE), type("Mine", (base,), {"name": "mine"})())


def test_bundle_inference(tmp_path):
    sparsect.write_scan(tmp_path / "scans/one.npz", scan := sparsect.simulate(VOLUME, HELIX))
    sparsect.write_volume(tmp_path / "images/two.nii", VOLUME)
    shared, views = {"output_dir": tmp_path, "weights": TINY_CASCADE}, scan.geometry.views // 2
    run("cascade", "inference", "inference", dataset_dir=tmp_path / "scans", views=views, save_fbp=True, **shared)
    run("cascade", "inference", "inference", dataset_dir=tmp_path / "images", protocol="cone60", **shared)
    expected = {
        "one_fbp": reconstruct(scan, "fbp", views=views),
        "one_cascade": reconstruct(scan, weights=TINY_CASCADE, views=views),
        "two_cascade": reconstruct(sparsect.simulate(VOLUME, "cone60"), weights=TINY_CASCADE),
    }
    for name, volume in expected.items():
        assert sparsect.read_volume(tmp_path / f"{name}.nii.gz").hu == pytest.approx(volume.hu, abs=0.1)


def test_bundle_evaluation_scores_the_middle_slices(tmp_path, tracking):
    for number, part in enumerate(("train", "val", "test")):
        write_series(tmp_path / "data" / part / "case", HU + number, PatientID=part)
    settings = {"dataset_dir": tmp_path / "data", "output_dir": tmp_path, "weights": TINY_CASCADE, **tracking}
    run("cascade", "evaluation", "train", "evaluate", val_protocols=["cone60"], **settings)
    assert [row["slice"] for row in metrics(tmp_path)["slices"]] == [1, 2, 3, 4, 5, 6]
    volume = sparsect.read_volume(tmp_path / "data/test")
    scan, truth = sparsect.simulate(volume, "cone60", benchmark=True), benchmark_truth(torch.tensor(volume.hu))
    image = torch.tensor(reconstruct(scan, weights=TINY_CASCADE, slices="1:7", fall_back=False).hu)
    assert metrics(tmp_path)["metrics"]["cone60_psnr"] == pytest.approx(psnr(image, truth[1:7]).mean().item())


@pytest.mark.parametrize(
    ("bundle", "setting"),
    [
        ("cascade", {"protocols": ["sparse45", "helix120"]}),
        ("lsaae", {"protocols": ["cone60"]}),
        ("ddoct", {"protocol": "cone60"}),
        ("cascade", {"train#preprocessing#transforms#3#protocol": "cone60"}),
    ],
)
def test_training_refuses_a_cone(tmp_path, dataset, tracking, bundle, setting):
    with pytest.raises(InputError, match="Training takes 2D protocols"):
        train(bundle, dataset, tmp_path, **setting, **tracking)
