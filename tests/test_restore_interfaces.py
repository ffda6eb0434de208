"""Restoring images from the command line, the bundle's configs and Deploy's plan."""

import json
from dataclasses import replace

import numpy as np
import phantoms
import pydicom
import pytest
import torch
from bundle_runs import run, train
from dicom_files import BIRTH, NAME, write_series

import sparsect
from restore_bundle import Restorer, with_cascade_body
from sparsect import InputError
from sparsect.files.checkpoint import Checkpoint, write_checkpoint
from sparsect_bundles import restore
from sparsect_bundles.methods import packaged_bundle
from sparsect_bundles.serving.deploy_plan import Plan

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
HU = np.rint(phantoms.body(3) + np.random.default_rng(0).normal(0, 40, (3, 64, 64))).astype(np.float32)
WEIGHTS = packaged_bundle("restore") / "models/model.pt"


@pytest.mark.parametrize("name", ["image.nii.gz", "image.tif", "image.zarr"])
def test_the_command_gives_the_python_calls_voxels_in_the_same_place(tmp_path, cli, name):
    given = replace(phantoms.volume(HU), spacing_mm=(0.5, 0.75))
    sparsect.write_volume(tmp_path / name, given)
    said = cli("restore", tmp_path / name, tmp_path / f"new-{name}", "--uncertainty", tmp_path / "error.tif")
    result, expected = sparsect.read_volume(tmp_path / f"new-{name}"), restore(given, uncertainty=True)
    assert np.array_equal(result.hu, expected.hu) and "Noise in soft tissue" in said
    assert result.spacing_mm == given.spacing_mm
    assert np.allclose(result.placement.centres_mm, given.placement.centres_mm)
    error = sparsect.read_volume(tmp_path / "error.tif")
    assert error.unit == "error in HU" and np.array_equal(error.values, expected.uncertainty.values)


def test_dicom_keeps_uneven_positions_and_gets_a_name_only_on_request(tmp_path, cli):
    write_series(source := tmp_path / "ct", HU, heights=[0, 2, 40])
    cli("restore", source, tmp_path / "plain", "--strength", 0)
    cli("restore", source, tmp_path / "named", "--patient-from", source)
    given, plain = sparsect.read_volume(source), sparsect.read_volume(tmp_path / "plain")
    assert np.array_equal(plain.hu, HU) and np.allclose(plain.placement.centres_mm, given.placement.centres_mm)
    assert not any(BIRTH.encode() in path.read_bytes() for path in (tmp_path / "plain").iterdir())
    header = pydicom.dcmread(min((tmp_path / "named").iterdir()))
    assert header.PatientName == NAME and header.SeriesDescription == "sparsect restore, strength 1"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("restore ct.nii out.nii --strength -1", "strength must be"),
        ("restore ct.nii out.nii --strength nan", "strength must be"),
        ("restore ct.nii out.nii --device tpu", "Unknown device"),
        ("restore ct.nii ct.nii --overwrite", "is an input"),
        ("restore ct.nii mu.nii", "--overwrite"),
        ("restore ct.nii out.nii --uncertainty out.nii", "a path of their own"),
        ("restore mu.nii out.nii", "not CT in HU: it holds attenuation"),
        ("restore scan.npz out.nii", "sparsect reconstruct"),
        ("restore absent out.nii", "does not exist"),
        (f"restore ct.nii out.nii --weights {packaged_bundle('ddoct')}/models/model.pt", "not for restore"),
        (f"reconstruct scan.npz out.nii --weights {WEIGHTS}", "use `sparsect restore`"),
    ],
)
def test_the_command_names_a_fault_and_writes_nothing(tmp_path, monkeypatch, cli, arguments, cause):
    monkeypatch.chdir(tmp_path)
    sparsect.write_volume("ct.nii", given := phantoms.volume(HU))
    sparsect.write_volume("mu.nii", replace(given, unit="attenuation per mm"))
    sparsect.write_scan("scan.npz", sparsect.simulate(given))
    with pytest.raises(SystemExit, match=cause):
        cli(*arguments.split())
    assert len(list(tmp_path.iterdir())) == 3


def test_the_bundle_trains_evaluates_and_restores(tmp_path, monkeypatch, dataset, tracking):
    monkeypatch.chdir(tmp_path)
    train("restore", dataset, "run", **tracking)
    run("restore", "evaluation", "train", "evaluate", dataset_dir=dataset, output_dir="run", **tracking)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["metrics"]["custom90_psnr"] > 20
    write_series(tmp_path / "images/one", HU)
    run("restore", "inference", "inference", dataset_dir="images", output_dir="run", strength=2, uncertainty=True)
    expected = restore("images/one", 2, "run/model.pt").hu
    assert np.array_equal(sparsect.read_volume("run/one_restore.nii.gz").hu, expected)
    assert not np.array_equal(expected, HU) and (tmp_path / "run/one_restore_uncertainty.nii.gz").exists()


def test_training_can_start_from_a_cascade_with_more_inputs(tmp_path):
    weights = Restorer([8, 8], []).state_dict() | {"unet.head.weight": torch.randn(8, 9, 4, 4)}
    write_checkpoint(tmp_path / "cascade.pt", Checkpoint("cascade", {}, weights))
    started = with_cascade_body(Restorer([8, 8], []), tmp_path / "cascade.pt").state_dict()
    torch.testing.assert_close(started, weights | {"unet.head.weight": weights["unet.head.weight"][:, :5]})
    with pytest.raises(InputError, match="no cascade with the restorer's widths"):
        with_cascade_body(Restorer([8, 16], []), tmp_path / "cascade.pt")


@pytest.mark.parametrize(
    ("options", "folder"),
    [
        ({}, "sparsect-restore"),
        ({"weights": WEIGHTS, "strength": 0.5}, "sparsect-restore"),
        ({"method": "fbp"}, "sparsect-fbp"),
        ({"protocol": "sparse12"}, "sparsect-cascade"),
    ],
)
def test_deploy_restores_a_series_unless_it_is_told_to_simulate(tmp_path, options, folder):
    write_series(tmp_path / "study", HU[:1])
    (job,) = Plan.of(**options).jobs(tmp_path / "study")
    job(tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == [folder]
    assert not Plan.of().jobs(tmp_path / "out")


def test_deploy_refuses_settings_that_contradict_or_are_no_numbers(monkeypatch):
    for options in {"method": "restore", "protocol": "sparse45"}, {"method": "fbp", "strength": 1}:
        with pytest.raises(InputError, match="either restored"):
            Plan.of(**options)
    monkeypatch.setenv("SPARSECT_STRENGTH", "1.5")
    assert Plan.from_environment().strength == 1.5
    monkeypatch.setenv("SPARSECT_STRENGTH", "much")
    with pytest.raises(InputError, match="SPARSECT_STRENGTH must be a number"):
        Plan.from_environment()
