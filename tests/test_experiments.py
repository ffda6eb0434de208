import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from bundle_runs import PER_BUNDLE, TINY, run, train
from mlflow import MlflowClient
from monai.bundle import ConfigParser

from sparsect.files.checkpoint import read_checkpoint
from sparsect_bundles import StageTrainer, load_method
from sparsect_bundles.methods import BUNDLES, packaged_bundle

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


def names(module):
    return {type(layer).__name__ for layer in module.modules()}


def terms(trainer):
    return trainer.state.output[0].keys() - {"loss"}


def weights(trainer):
    return {name: weight for name, weight in trainer.loss_function.weights.items() if weight}


# What must hold of the network that an overlay's checkpoint rebuilds, and of the trainer that ran last.
CLAIMS = {
    "lsaae/ablations/single_block": lambda net, _: (
        "TwoStep" not in names(net) and net.image_stage.body.stem[0].slice_stride == 2
    ),
    "lsaae/ablations/stem_2d": lambda net, _: (
        "SliceConv" not in names(net) and net.image_stage.first.body.stem[0].in_channels == 3
    ),
    **{
        f"lsaae/ablations/interval_{t}": lambda net, _, t=t: (
            net.windows(range(20, 21), 99)[0][:2] == [20 - 2 * t, 20 - t]
        )
        for t in range(2, 6)
    },
    "lsaae/ablations/sinogram_only": lambda net, last: net.image_stage is None and "adversarial" in terms(last),
    "lsaae/ablations/image_only": lambda net, _: net.sinogram_stage is None and "TwoStep" in names(net),
    "lsaae/ablations/sinogram_only_unet": lambda net, _: (
        9e6 < sum(p.numel() for p in net.sinogram_stage.parameters()) < 11e6
    ),
    "lsaae/ablations/sinogram_only_no_discriminator": lambda net, last: (
        net.image_stage is None and terms(last) == {"mse", "tv"}
    ),
    "lsaae/ablations/no_discriminator": lambda net, last: "TwoStep" in names(net) and terms(last) == {"mse", "tv"},
    "lsaae/ablations/paper_adversarial_weight": lambda net, last: (
        "TwoStep" in names(net) and last.loss_function.adversarial_weight == 1e-3
    ),
    "lsaae/ablations/sinogram_only_paper_loss": lambda net, last: (
        net.image_stage is None and last.loss_function.adversarial_weight == 1e-3 and not last.loss_function.ramp
    ),
    "lsaae/ablations/sinogram_only_plain_mse": lambda net, last: (
        net.image_stage is None and terms(last) == {"mse", "tv"} and not last.loss_function.ramp
    ),
    "lsaae/ablations/unet_baseline": lambda net, _: (
        net.sinogram_stage is None and "BasicUNet" in names(net) and not net.context
    ),
    "ddoct/ablations/a1_sinogram_network_only": lambda net, _: "WhfDn" not in names(net) and "EFDB" in names(net),
    "ddoct/ablations/a2_image_network_only": lambda net, _: "WhfDn" in names(net) and "EFDB" not in names(net),
    "ddoct/ablations/a3_no_projection_or_bicubic_loss": lambda _, last: (
        terms(last) == {"sinogram", "image", "perceptual"}
    ),
    "ddoct/ablations/a4_heavier_l2": lambda _, last: weights(last)["image"] == weights(last)["sinogram"] == 10,
    "ddoct/ablations/a5_no_perceptual_loss": lambda _, last: (
        terms(last) == {"sinogram", "image", "projection", "bicubic"}
    ),
    "cascade/ablations/no_correction": lambda net, _: net.correction_steps == 0,
    "cascade/ablations/unweighted_correction": lambda net, _: net.weight_power == 0 < net.correction_steps,
    "cascade/ablations/no_neighbours": lambda net, _: net.context == 0,
    **{
        f"{bundle}/protocols/{name}": lambda _, last, views=views: all(
            last.data_loader.dataset[n]["geometry"].views == views for n in range(4)
        )
        for name, views in {"sparse45": 45, "sparse23": 23, "sparse12": 12, "noisy45": 45, "lowdose240": 240}.items()
        for bundle in ["cascade", "lsaae"][: 1 + (views < 240)]
    },
}


def test_every_overlay_has_a_claim():
    found = {
        f"{b}/{path.parent.name}/{path.stem}" for b in BUNDLES for path in packaged_bundle(b).glob("configs/*/*.json")
    }
    assert found == CLAIMS.keys()


@pytest.fixture
def trainers(monkeypatch):
    """The trainers that ran, in order."""
    ran, original = [], StageTrainer.run
    monkeypatch.setattr(StageTrainer, "run", lambda self: (ran.append(self), original(self)))
    return ran


@pytest.mark.slow
@pytest.mark.parametrize("overlay", CLAIMS)
def test_an_overlay_trains_and_does_what_it_says(tmp_path, dataset, trainers, resnet_folder, tracking, overlay):
    bundle, name = overlay.split("/", 1)
    extra = {"perceptual_source": resnet_folder} if bundle == "ddoct" else {}
    extra |= {"val_protocols": [Path(name).name]} if "protocols" in name else {}
    train(bundle, dataset, tmp_path, name, steps_per_epoch=1, **extra, **tracking)
    assert CLAIMS[overlay](load_method(weights=tmp_path / "model.pt"), trainers[-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bundle", "cases"),
    [("lsaae", ["LIDC-IDRI-0001", "LIDC-IDRI-0101", "LIDC-IDRI-0201"]), ("ddoct", ["L506", "L067", "L096"])],
)
def test_paper_settings_train_on_the_papers_split_alone(
    tmp_path, dataset, trainers, resnet_folder, tracking, bundle, cases
):
    from dicom_files import write_series
    from phantoms import body

    for case in cases:
        for dose in "full", "quarter":
            write_series(tmp_path / "data" / case / f"{dose}_1mm", body(2), PatientID=case)
    extra = {"perceptual_source": resnet_folder} if bundle == "ddoct" else {"patch": 0}
    train(bundle, tmp_path / "data", tmp_path / "run", "paper", **extra, **tracking)
    assert isinstance(trainers[-1].optimizer, torch.optim.Adam) and trainers[-1].optimizer.defaults["lr"] == 1e-4
    assert json.loads((tmp_path / "run/split.json").read_text())["test"][0]["path"].startswith(cases[0])
    with pytest.raises(ValueError, match=r"cannot be split|no paired"):
        train(bundle, dataset, tmp_path / "other", "paper", **extra)


@pytest.mark.slow
def test_own_network_trains_ablates_and_is_compared(tmp_path, monkeypatch, dataset, cli, trainers):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "docs/own_network", tmp_path / "mine"))
    budget = "--epochs 1 --steps-per-epoch 2 --set image_sizes=[64] --set val_slices=1 --test-slices 2"
    command = ["ablate", "cascade", "--dataset-dir", dataset, "--output", "study", *budget.split()]
    command += ["--overlay", "mine.json", "--variant", "narrow.json"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        step = StageTrainer._iteration
        patch.setattr(StageTrainer, "_iteration", lambda *args: sys.exit(1) if len(trainers) == 2 else step(*args))
        cli(*command)
    table = cli(*command)
    assert len(trainers) == 4 and "| narrow |" in table and "(n = 2)" in Path("study/table.md").read_text()
    full, narrow = (json.loads(Path(f"study/{name}-seed0/metrics.json").read_text()) for name in ("full", "narrow"))
    page = Path("study/report.html").read_text("utf-8")
    assert f">{narrow['metrics']['psnr'] - full['metrics']['psnr']:+z.2f}<" in page and page.count("<svg") == 2
    assert read_checkpoint("study/narrow-seed0/model.pt").settings == {"width": 4}
    client = MlflowClient(f"sqlite:///{Path.cwd()}/study/mlruns.db")
    runs = client.search_runs([client.get_experiment_by_name("cascade").experiment_id], "status = 'FINISHED'")
    (parent,) = (record.info.run_id for record in runs if "mlflow.parentRunId" not in record.data.tags)
    assert (
        sum(
            record.data.tags.get("mlflow.parentRunId") == parent and "test_psnr" in record.data.metrics
            for record in runs
        )
        == 3
    )
    with pytest.raises(SystemExit, match="other settings"):
        cli(*command, "--epochs", 2)

    options = "--method", "fbp", "--weights", "mine=study/full-seed0/model.pt", "--output", "report"
    assert "case 1: mine" in cli("compare", dataset / "test/case3", *options, "--overlay", "mine.json")
    with pytest.raises(SystemExit, match="give the overlay"):
        cli("compare", dataset / "test/case3", *options, "--overwrite")


def torchrun(*arguments, cwd):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = "-m torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --local_addr 127.0.0.1"
    launch += f" --master_port {port}"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, *launch.split(), *map(str, arguments)],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.slow
def test_two_processes(tmp_path, dataset):
    configs = packaged_bundle("lsaae") / "configs"
    settings = TINY | PER_BUNDLE["lsaae"] | {"dataset_dir": str(dataset), "output_dir": "run"}
    settings["val_protocols"] = ["sparse45", "sparse23", "sparse12"]
    settings["finalize"] = ["$torch.save(@network.state_dict(), f'rank{torch.distributed.get_rank()}.pt')"]
    ConfigParser.export_config_file(settings, tmp_path / "tiny.json")
    files = [str(configs / "train.json"), str(configs / "multi_gpu.json"), "tiny.json"]
    torchrun("-m", "monai.bundle", "run", "training", "--config_file", files, cwd=tmp_path)
    torch.testing.assert_close(*(torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1)), rtol=0, atol=0)
    client = MlflowClient(f"sqlite:///{tmp_path}/run/mlruns.db")
    assert len(client.search_runs([client.get_experiment_by_name("lsaae").experiment_id])) == 1

    torchrun(
        "-m",
        "monai.bundle",
        "run",
        "evaluation",
        "--config_file",
        [*files, str(configs / "evaluate.json")],
        cwd=tmp_path,
    )
    run("lsaae", "evaluation", "train", "evaluate", dataset_dir=dataset, output_dir=tmp_path / "run")
    two, one = (
        json.loads((tmp_path / "run" / name).read_text())["metrics"] for name in ("metrics.json", "metrics-2.json")
    )
    assert two == pytest.approx(one, abs=0.01)


@pytest.mark.slow
def test_shared_batch_norm_equals_one_large_batch(tmp_path):
    torchrun(Path(__file__).parent / "two_rank_batch_norm.py", cwd=tmp_path)
    assert len(list(tmp_path.glob("agreed*"))) == 2
