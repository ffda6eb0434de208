"""The edits that a MONAI user makes to a bundle, as docs/experiments.md shows them."""

import json
import re
from pathlib import Path

import monai.bundle
import numpy as np
import phantoms
import pytest
import torch
from bundle_runs import run, train
from mlflow import MlflowClient
from monai.networks.nets import UNet

import sparsect
from ddoct_bundle import DDoCT
from sparsect import InputError
from sparsect.files.checkpoint import read_checkpoint, write_checkpoint
from sparsect_bundles import StageTrainer, load_method, reconstruct
from sparsect_bundles.methods import BUNDLES, packaged_bundle

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")

MANUAL = (Path(__file__).parents[1] / "docs/experiments.md").read_text()
SHOWN = {name: json.loads(code) for name, code in re.findall(r"`(\w+)\.json`:\n\n```json\n(.*?)```", MANUAL, re.DOTALL)}
SMALL = {"_target_": "UNet", "spatial_dims": 2, "channels": [4, 8], "strides": [2]}
# An LS-AAE that trains in no time.
LIGHT = {
    "network_def#sinogram_network": SMALL | {"in_channels": 1, "out_channels": 1},
    "network_def#image_network": SMALL | {"in_channels": 5, "out_channels": 1},
    "adversarial_weight": 0,
    "stages": ["image"],
}


@pytest.fixture
def overlay(tmp_path):
    def write(*parts):
        path = tmp_path / f"overlay{len(list(tmp_path.glob('overlay*')))}.json"
        path.write_text(json.dumps({key: value for part in parts for key, value in part.items()}))
        return path

    return write


@pytest.fixture
def trained(tmp_path, dataset, tracking, overlay, monkeypatch):
    """Train with these edits. It returns each step's trainer, batch, learning rate and output."""
    steps, step = [], StageTrainer._iteration

    def watched(trainer, engine, batch):
        rate = trainer.optimizer.param_groups[0]["lr"]
        steps.append({"trainer": trainer, "batch": batch, "rate": rate, "output": step(trainer, engine, batch)})
        return steps[-1]["output"]

    def go(*edits, bundle="lsaae", folder="run", **options):
        steps.clear()
        train(bundle, dataset, tmp_path / folder, overlay(*edits), **tracking, **options)
        return list(steps)

    monkeypatch.setattr(StageTrainer, "_iteration", watched)
    return go


@pytest.fixture
def inferred(tmp_path, overlay):
    def go(scan, *edits, bundle="lsaae", **options):
        folder = tmp_path / f"images{len(list(tmp_path.glob('images*')))}"
        sparsect.write_scan(folder / "scan.npz", scan)
        run(bundle, "inference", "inference", overlay(*edits), dataset_dir=folder, output_dir=folder, **options)
        return sparsect.read_volume(folder / f"scan_{bundle}.nii.gz").hu

    return go


def scan_of(protocol="sparse45"):
    return sparsect.simulate(phantoms.volume(phantoms.body(2)), protocol)


def test_a_stock_loss_is_the_one_that_trains(trained):
    # An untrained stage passes its middle slice on.
    first, _ = trained(SHOWN["loss"], {"stages": ["image"]}, steps_per_epoch=2)
    error = first["batch"]["input"][:, 2:3] - first["batch"]["target"]
    assert first["output"] == [{"loss": pytest.approx(error.abs().mean().item(), rel=1e-4)}]
    assert first["trainer"].discriminator is None


@pytest.mark.parametrize("bundle", ["lsaae", "ddoct"])
def test_a_structural_loss_serves_both_papers(trained, bundle):
    edits = LIGHT if bundle == "lsaae" else {"stages": ["joint"], "joint_batch_size": 2}
    options = {"train#loss": {"_target_": "SSIMLoss", "spatial_dims": 2}}
    last = trained(edits, bundle=bundle, **options, **({"perceptual_source": "unused"} if bundle == "ddoct" else {}))[
        -1
    ]
    assert list(last["output"][0]) == ["loss"] and 1e-3 < last["output"]["loss"] < 1
    assert all(weight.grad is not None for weight in last["trainer"].network.parameters())


def test_a_stock_loss_cannot_train_the_cascades_error_estimate(trained):
    with pytest.raises(InputError, match="L1Loss compares one output"):
        trained(SHOWN["loss"], bundle="cascade")


def test_a_stock_network_is_trained_validated_saved_and_opened(tmp_path, dataset, trained, inferred, overlay, tracking):
    shipped = packaged_bundle("lsaae") / "models/model.pt"
    steps = trained(SHOWN["network"], {"stages": ["image"], "adversarial_weight": 0}, weights=shipped)
    (unet,) = (layer for layer in steps[0]["trainer"].network.modules() if isinstance(layer, UNet))
    assert all(weight.grad.any() for weight in unet.parameters() if weight.ndim > 1)

    path, saved = tmp_path / "run/model.pt", read_checkpoint(tmp_path / "run/last.pt")
    assert all(torch.equal(saved.weights[f"image_stage.body.network.{k}"], v) for k, v in unet.state_dict().items())
    assert torch.equal(
        *(each.weights["sinogram_stage.body.tail.2.weight"].float() for each in (saved, read_checkpoint(shipped)))
    )
    assert b"UNet" not in path.read_bytes() and b"monai" not in path.read_bytes()
    with pytest.raises(InputError, match="give the overlay"):
        load_method(weights=path)

    edit = overlay(SHOWN["network"])
    scoring = {"part": "val", "val_slices": 1, "val_protocols": ["sparse45"], "weights": tmp_path / "run/last.pt"}
    run(
        "lsaae",
        "evaluation",
        "train",
        edit,
        "evaluate",
        dataset_dir=dataset,
        output_dir=tmp_path,
        **scoring,
        **tracking,
    )
    assert json.loads((tmp_path / "metrics.json").read_text())["metrics"]["psnr"] == pytest.approx(
        saved.training["best"]
    )
    network = load_method(weights=path, overlay=edit)
    image = inferred(scan_of(), SHOWN["network"], weights=path)
    assert np.array_equal(image, reconstruct(scan_of(), network).hu)
    assert not np.allclose(image, inferred(scan_of(), weights=shipped, **{"network_def#image_network": "none"}), atol=1)


def test_ddoct_takes_stock_networks(tmp_path, trained):
    edits = {
        "network_def#sinogram_network": SMALL | {"in_channels": 3, "out_channels": 3},
        "network_def#image_network": SMALL | {"in_channels": 1, "out_channels": 1},
    }
    network = trained(edits, bundle="ddoct")[-1]["trainer"].network
    assert all(".body.network.model." in name for name in read_checkpoint(tmp_path / "run/model.pt").weights)
    assert all(weight.grad.any() for weight in network.parameters() if weight.ndim > 1)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"train#trainer#network": LIGHT["network_def#image_network"]}, "neither validated nor saved"),
        ({"network_def": LIGHT["network_def#image_network"]}, "must be a sparsect.Network"),
        ({"network_def#image_network": LIGHT["network_def#sinogram_network"]}, "from 5 channels to 1"),
        ({"train#optimizer#params": "$@network.sinogram_stage.parameters()"}, "holds no weight"),
        ({"train#lr_scheduler#optimizer": "@pretrain#optimizer"}, "another optimizer"),
        ({"train#handlers": []}, "lack the LastSaver"),
        ({"train#optimizr": {}}, "nearest is 'optimizer'"),
        ({"validate#handler": []}, "nearest is 'handlers'"),
        ({"train#preprocessing#transforms#1#size": [64]}, "RandPosed 'size'; the nearest is 'sizes'"),
        ({"train#examples#transforms#2#int": "pred"}, "nearest is 'into'"),
        ({"+train#handlers": [{"_target_": "StatsHandler", "tag": "a"}]}, "nearest is 'tag_name'"),
        ({"train#loss": {"_target_": "torch.nn.L1Loss", "_disable_": True}}, "nearest is '_disabled_'"),
        ({"train#loss": {"_target_": "torch.nn.L1Los"}}, "Cannot locate .*L1Los"),
        ({"train#loss": {"_target_": "SSIMLoss"}}, "SSIMLoss.*spatial_dims"),
        ({"train#optimizer#lr": "@rate"}, "@rate.* not defined"),
        ({"+train#preprocessing#transforms": [{"_target_": "Flipd", "keys": "imag"}]}, "Flipd.*imag"),
        ({"protocols": [{"views": 64, "step": 2}]}, "'step'"),
        ({"protocols": [{"views": 64, "step_deg": 3, "source_ratio": 2}]}, "full turn"),
    ],
)
def test_an_edit_that_cannot_work_is_one_line(trained, edit, cause):
    with pytest.raises(InputError, match=cause) as fault:
        trained(LIGHT, edit)
    assert "\n" not in str(fault.value)


def test_a_misspelt_part_of_any_stage_is_refused(trained):
    with pytest.raises(InputError, match="nearest is 'optimizer'"):
        trained({"unrolled#optimizr": {}}, bundle="cascade")


def test_the_default_schedule_warms_up_and_falls_to_zero(trained):
    rates = [step["rate"] for step in trained(LIGHT, {"train#lr_scheduler#warm_up": 0.5}, epochs=2)]
    assert rates == pytest.approx(0.007 * np.array([0.25, 0.75, 0.75, 0.25]))
    assert [step["rate"] for step in trained(LIGHT, {"train#lr_scheduler": None}, folder="constant")] == [0.007] * 2


def test_a_stock_optimizer_and_scheduler_set_the_steps(trained):
    steps = trained(LIGHT, SHOWN["optimizer"], {"train#lr_scheduler#step_size": 1}, epochs=2)
    assert isinstance(steps[0]["trainer"].optimizer, torch.optim.AdamW)
    assert [step["rate"] for step in steps] == pytest.approx([1e-3, 5e-4, 2.5e-4, 1.25e-4])


def test_a_plateau_schedule_follows_validation(trained):
    still = {"train#lr_scheduler#patience": 0, "train#lr_scheduler#threshold": 1}
    rates = [step["rate"] for step in trained(LIGHT, SHOWN["plateau"], still, epochs=3, steps_per_epoch=1)]
    assert rates == pytest.approx([0.007, 0.007, 0.0007])


def test_muon_resumes_exactly_under_a_stock_scheduler(tmp_path, trained):
    cycle = {"_target_": "torch.optim.lr_scheduler.OneCycleLR", "optimizer": "@train#optimizer", "max_lr": 0.01}
    flips = [{"_target_": "RandFlipd", "keys": ["input", "target", "focus"], "prob": 0.5, "spatial_axis": 0}]
    edits = LIGHT, {"train#lr_scheduler": cycle | {"total_steps": 8}, "+train#examples#transforms": flips}
    whole = trained(*edits, folder="whole", epochs=2)
    cut = trained(*edits, folder="cut") + trained(*edits, folder="cut", epochs=2, resume=True)
    assert [step["rate"] for step in cut] == [step["rate"] for step in whole] and len({s["rate"] for s in cut}) == 4
    one, other = (read_checkpoint(tmp_path / name / "last.pt").weights for name in ("whole", "cut"))
    torch.testing.assert_close(one, other, rtol=0, atol=0)
    with pytest.raises(InputError, match="another optimizer"):
        trained(LIGHT, SHOWN["optimizer"], folder="cut", epochs=3, resume=True)


def test_stock_handlers_print_and_save(tmp_path, monkeypatch, trained, inferred):
    lines = []
    monkeypatch.setattr("logging.Logger.info", lambda _, line, *rest: lines.append(line))
    steps = trained(LIGHT, SHOWN["handlers"], epochs=2)
    assert f"Epoch: 2/2, Iter: 2/2 -- train_loss: {steps[-1]['output']['loss']:.4f} " in lines
    saved, last = tmp_path / "run/epochs/model_epoch=2.pt", tmp_path / "run/last.pt"
    torch.testing.assert_close(torch.load(saved), read_checkpoint(last).weights)
    networks = {key: value for key, value in LIGHT.items() if key.startswith("network_def")}
    assert np.array_equal(*(inferred(scan_of(), networks, weights=path) for path in (saved, last)))


def test_early_stopping_ends_each_stage_for_good(tmp_path, trained, tracking):
    never_better = {"validate#handlers#2#patience": 1, "validate#handlers#2#min_delta": 100}
    edits = LIGHT, {"stages": ["sinogram", "image"]}, SHOWN["early_stop"], never_better
    assert len(trained(*edits, epochs=5, steps_per_epoch=1)) == 4
    progress = read_checkpoint(tmp_path / "run/last.pt").training
    assert progress["epochs"] == {"sinogram": 2, "image": 2}
    assert not trained(*edits, epochs=5, steps_per_epoch=1, resume=True)
    client = MlflowClient(f"sqlite:///{tracking['session#tracking_dir']}/mlruns.db")
    assert [point.step for point in client.get_metric_history(progress["run_id"], "image_loss")] == [3, 4]


def test_transforms_run_before_and_after_inference(tmp_path, inferred):
    scan, plain = scan_of({"views": 90, "step_deg": 2}), reconstruct(scan_of(), "lsaae").hu
    image = inferred(scan, SHOWN["around"], save_fbp=True)
    assert plain.max() > 300 and image == pytest.approx(plain.clip(max=300), abs=0.5)
    assert sparsect.read_volume(tmp_path / "images0/scan_fbp.nii.gz").hu.shape == image.shape
    assert inferred(scan, views=45, save_fbp=True) == pytest.approx(plain, abs=0.5)
    fbp = sparsect.read_volume(tmp_path / "images1/scan_fbp.nii.gz").hu
    assert fbp == pytest.approx(reconstruct(scan_of(), "fbp").hu, abs=0.5)
    resized = {"+postprocessing#transforms": [{"_target_": "Resized", "keys": "pred", "spatial_size": [8, 8]}]}
    with pytest.raises(InputError, match="keep the image's grid"):
        inferred(scan_of(), resized)


def test_settings_at_inference_overrule_the_checkpoints(inferred):
    scan, network = scan_of(), load_method("lsaae")
    first = network.first_images(torch.tensor(scan.sinogram), scan.geometry, scan.mu_water).detach().clamp(min=0)
    image = inferred(scan, **{"network_def#image_network": "none"})
    assert image == pytest.approx(first.numpy() * 4096 - 1000, abs=1.5)
    assert not np.allclose(image, inferred(scan), atol=5)
    with pytest.raises(InputError, match="do not match"):
        inferred(scan, **{"network_def#stem": "2d"})

    shorter = load_method("cascade")
    shorter.stages = 1
    assert np.array_equal(inferred(scan, bundle="cascade", **{"network_def#stages": 1}), reconstruct(scan, shorter).hu)


def export(kind, bundle, path, weights=None, **options):
    root = packaged_bundle(bundle)
    files = {"meta_file": root / "configs/metadata.json", "config_file": root / "configs/inference.json"}
    files |= {"filepath": path, "ckpt_file": weights or root / "models/model.pt"}
    kind("network_def", use_trace=True, **{key: str(file) for key, file in files.items()}, **options)


def eager(bundle, batch, *sides):
    network = type(load_method(bundle)).load(packaged_bundle(bundle) / "models/model.pt").eval()
    images = torch.rand(batch, {"lsaae": 5, "ddoct": 1, "cascade": 8}[bundle], *sides)
    return images, network(images).detach()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("bundle", BUNDLES)
def test_torchscript_gives_the_eager_numbers_at_any_size(tmp_path, bundle):
    export(monai.bundle.ckpt_export, bundle, tmp_path / "model.ts")
    for shape in (1, 64, 64), (2, 37, 50):
        images, expected = eager(bundle, *shape)
        torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("bundle", BUNDLES)
def test_onnx_gives_the_eager_numbers(tmp_path, bundle):
    from onnxruntime import InferenceSession

    images, expected = eager(bundle, 1, 48, 48)
    export(monai.bundle.onnx_export, bundle, tmp_path / "model.onnx", input_shape=images.shape)
    session = InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    (result,) = session.run(None, {session.get_inputs()[0].name: images.numpy()})
    torch.testing.assert_close(torch.from_numpy(result), expected, atol=1e-4, rtol=1e-4)


def test_an_export_with_another_wavelet_is_refused(tmp_path):
    write_checkpoint(tmp_path / "model.pt", DDoCT(wavelet="db2").checkpoint())
    with pytest.raises(InputError, match="wavelet to be db2"):
        export(monai.bundle.ckpt_export, "ddoct", tmp_path / "model.ts", tmp_path / "model.pt")


@pytest.mark.parametrize("bundle", ["lsaae", "ddoct"])
def test_both_papers_train_for_a_fan_beam(tmp_path, trained, inferred, bundle):
    edit = SHOWN[f"fan_{bundle}"]
    protocol = edit["protocol"] if bundle == "ddoct" else edit["protocols"][0]
    options = {"val_protocols": "@protocols", "patch": 0, "adversarial_weight": 0} if bundle == "lsaae" else {}
    steps = trained(edit, bundle=bundle, **options, batch_size=1, **{"pretrain#dataloader#batch_size": 1})
    # Inputs and targets agree: an untrained network is already close.
    assert all(step["output"]["loss"] < 0.01 for step in steps)

    scan, weights = scan_of(protocol), tmp_path / "run/model.pt"
    inside = phantoms.body(2) > -500
    ours, fbp = (
        np.std((image - phantoms.body(2))[inside]) + abs(np.mean((image - phantoms.body(2))[inside]))
        for image in (inferred(scan, bundle=bundle, weights=weights), reconstruct(scan, "fbp").hu)
    )
    assert ours < 1.2 * fbp
    for other in {"source_ratio": None}, {"source_ratio": 4}, {"detector": "flat"}:
        with pytest.raises(InputError, match="a fan beam with its source"):
            reconstruct(scan_of(protocol | other), weights=weights)
    with pytest.raises(InputError, match="a parallel beam"):
        reconstruct(scan, bundle)


@pytest.mark.parametrize("bundle", ["lsaae", "ddoct"])
def test_the_listed_transforms_are_the_methods_own_steps(bundle):
    config = monai.bundle.ConfigParser()
    config.read_config(packaged_bundle(bundle) / "configs/train.json")
    config["weights"] = str(packaged_bundle(bundle) / "models/model.pt")
    network, protocol = config.get_parsed_content("network").eval(), "sparse45" if bundle == "lsaae" else "lowdose240"
    network.reduced_precision, scan = False, scan_of(protocol)
    sample = {"image": torch.tensor(phantoms.body(2)), "sinogram": torch.tensor(scan.sinogram)}
    sample |= {"geometry": scan.geometry, "protocol": sparsect.PROTOCOLS[protocol]}
    with torch.no_grad():
        examples = config.get_parsed_content("train#examples" if bundle == "lsaae" else "pretrain_image#examples")(
            sample
        )
        images = network(torch.stack([example["input"] for example in examples]))[:, 0].clamp(min=0)
    hu = images * (4096 if bundle == "lsaae" else 1000) - 1000
    assert hu.numpy() == pytest.approx(reconstruct(scan, network).hu, abs=0.5)
