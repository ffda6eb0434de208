import json
import os
import shutil
import subprocess
import sys

import monai.bundle
import numpy as np
import phantoms
import pytest
import torch
from bundle_runs import run, train
from dicom_files import BIRTH, write_series
from mlflow import MlflowClient

import sparsect
from sparsect import InputError
from sparsect.files.checkpoint import read_checkpoint
from sparsect_bundles import StageTrainer, reconstruct
from sparsect_bundles.methods import ALL_BUNDLES, BUNDLES, packaged_bundle

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


@pytest.mark.parametrize("bundle", BUNDLES)
def test_train_evaluate_infer(tmp_path, monkeypatch, dataset, bundle):
    monkeypatch.chdir(tmp_path)
    train(bundle, dataset, "run")
    client = MlflowClient(f"sqlite:///{tmp_path}/run/mlruns.db")
    (record,) = client.search_runs([client.get_experiment_by_name(bundle).experiment_id])
    assert record.info.status == "FINISHED" and record.data.params["train.dataloader.workers"].isdigit()
    assert record.data.params["train.trainer.max_epochs"] == "1"
    assert {"val_psnr", "val_ssim", "val_rmse", "val_vif"} < record.data.metrics.keys()
    assert any("_loss_" in name for name in record.data.metrics)
    assert {item.path for item in client.list_artifacts(record.info.run_id)} == {
        "model.pt",
        "pictures",
        "settings.json",
    }
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true" and str(dataset) not in str(record.data.params)
    assert not any(BIRTH.encode() in path.read_bytes() for path in (tmp_path / "run").rglob("*.*"))
    assert json.loads((tmp_path / "run/split.json").read_text())["test"][0]["path"] == "test/case3"
    with pytest.raises(InputError, match="earlier run"):
        train(bundle, dataset, "run")

    protocol = "lowdose240" if bundle == "ddoct" else "sparse45"
    run(bundle, "evaluation", "train", "evaluate", dataset_dir=dataset, output_dir="run", val_protocols=[protocol])
    assert len(json.loads((tmp_path / "run/metrics.json").read_text())["slices"]) == 6

    scan = sparsect.simulate(phantoms.volume(phantoms.body(3)), protocol)
    sparsect.write_scan("scans/one.npz", scan)
    run(bundle, "inference", "inference", dataset_dir="scans", output_dir="run")
    assert np.array_equal(
        sparsect.read_volume(f"run/one_{bundle}.nii.gz").hu, reconstruct(scan, weights="run/model.pt").hu
    )


def test_lsaae_stages_run_alone(tmp_path, dataset):
    train("lsaae", dataset, tmp_path / "one", stages="sinogram")
    train("lsaae", dataset, tmp_path / "two", stages="image", weights=tmp_path / "one/last.pt")
    first, second = (read_checkpoint(tmp_path / name / "last.pt").weights for name in ("one", "two"))
    assert {name.split(".")[0] for name in first if not torch.equal(first[name], second[name])} == {"image_stage"}
    assert first["sinogram_stage.body.tail.2.weight"].any()


@pytest.mark.slow
@pytest.mark.parametrize(("bundle", "killed_at"), [("lsaae", 3), ("lsaae", 8), ("cascade", 4), ("cascade", 6)])
def test_a_resumed_run_is_exact(tmp_path, monkeypatch, dataset, bundle, killed_at):
    train(bundle, dataset, tmp_path / "whole", epochs=2, workers=2 * (bundle == "cascade"))
    step, calls = StageTrainer._iteration, []

    def mortal(*arguments):
        calls.append(None)
        if len(calls) == killed_at:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(StageTrainer, "_iteration", mortal)
    with pytest.raises(KeyboardInterrupt):
        train(bundle, dataset, tmp_path / "cut", epochs=2)
    train(bundle, dataset, tmp_path / "cut", epochs=2, resume=True)
    whole, cut = (read_checkpoint(tmp_path / name / "last.pt").weights for name in ("whole", "cut"))
    torch.testing.assert_close(cut, whole, rtol=0, atol=0)


def test_another_methods_run_is_not_resumed(tmp_path, dataset):
    shutil.copy(packaged_bundle("ddoct") / "models/model.pt", tmp_path / "last.pt")
    with pytest.raises(InputError, match="other network settings"):
        train("cascade", dataset, tmp_path, resume=True)


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path, dataset):
    with pytest.raises(InputError, match="not finite"):
        train("cascade", dataset, tmp_path, **{"train#loss#spread_weight": "$float('nan')"})
    assert not list(tmp_path.glob("*.pt"))


def test_the_shipped_cascade_can_be_fine_tuned(tmp_path, dataset):
    shipped = packaged_bundle("cascade") / "models/model.pt"
    settings = {"epochs": 1, "steps_per_epoch": 2, "image_sizes": [64], "val_slices": 1, "val_protocols": ["sparse12"]}
    run("cascade", "training", "train", "finetune", dataset_dir=dataset, output_dir=tmp_path, **settings)
    before, after = (read_checkpoint(path).weights["unet.head.weight"] for path in (shipped, tmp_path / "model.pt"))
    assert 0 < phantoms.relative_error(after, before) < 0.02


def test_ddoct_trains_on_pairs_without_added_noise(tmp_path, monkeypatch):
    for case in "L067", "L096", "L506":
        for dose, offset in ("full", 0), ("quarter", 9):
            write_series(tmp_path / "data" / case / f"{dose}_1mm", phantoms.body(2) + offset, PatientID=case)
    for module in "sparsect.simulation.protocols", "sparsect_transforms.scans":
        monkeypatch.setattr(f"{module}.add_poisson_noise", None)
    train("ddoct", tmp_path / "data", tmp_path / "run", paired=True)
    assert json.loads((tmp_path / "run/split.json").read_text())["test"][0]["path"] == "L506/full_1mm"


@pytest.mark.parametrize(
    ("override", "nearest"),
    [("epoch", "epochs"), ("network_def#intervall", "interval"), ("train#los", "loss"), ("train#loss#tv", "tv_weight")],
)
def test_a_misspelt_key_names_the_nearest(tmp_path, dataset, override, nearest):
    with pytest.raises(InputError, match=f"nearest is '{nearest}'"):
        train("lsaae", dataset, tmp_path, **{override: 2})


@pytest.mark.parametrize("bundle", ALL_BUNDLES)
def test_bundles_meet_monais_rules(tmp_path, dataset, bundle):
    root = shutil.copytree(
        packaged_bundle(bundle), tmp_path / "copy", ignore=shutil.ignore_patterns("*.py", "__pycache__")
    )
    configs = {name: str(root / f"configs/{name}.json") for name in ("train", "inference", "metadata")}
    for name, kind in ("train", "train"), ("inference", "infer"):
        workflow = monai.bundle.create_workflow(config_file=configs[name], workflow_type=kind, dataset_dir=str(dataset))
        assert workflow.check_properties() == [] and workflow.bundle_root == str(root)
    monai.bundle.verify_net_in_out("network_def", configs["metadata"], configs["inference"], "cpu", n=3)
    loaded = monai.bundle.load("copy", bundle_dir=tmp_path, workflow_type="inference")
    torch.testing.assert_close(loaded.state_dict(), type(loaded).load(root / "models/model.pt").state_dict())


@pytest.mark.slow
def test_a_bundle_command_ends_with_a_one_line_error(tmp_path):
    config = packaged_bundle("lsaae") / "configs/train.json"
    command = [
        sys.executable,
        "-m",
        "monai.bundle",
        "run",
        "training",
        "--config_file",
        config,
        "--dataset_dir",
        "none",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and done.stderr.endswith("none does not exist.\n") and "Traceback" not in done.stderr
