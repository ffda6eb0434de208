import logging
import os
import sys
from pathlib import Path

import phantoms
import pytest
import torch
from dicom_files import write_series

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SPARSECT_DATA"):
        pytest.skip("SPARSECT_DATA does not name a folder of real CT (see docs/architecture.md)")
    return Path(os.environ["SPARSECT_DATA"])


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("dataset")
    for number, part in enumerate(["train", "train", "val", "test"]):
        write_series(root / part / f"case{number}", phantoms.body(seed=number), PatientID=f"P{number}")
    return root


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command in this process. It returns what was printed, or raises SystemExit with the error."""
    from sparsect_bundles.cli import main

    monkeypatch.setattr(logging.getLogger("sparsect"), "handlers", [])

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sparsect", *map(str, arguments)])
        try:
            main()
        except SystemExit as ending:
            if ending.code:
                raise
        return capsys.readouterr().out

    return run


@pytest.fixture(scope="session")
def resnet_folder(tmp_path_factory):
    """A ResNet-18 with random weights, so that no test needs a download."""
    from monai.networks.nets import resnet18
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("resnet")
    shape = {
        "spatial_dims": 2,
        "n_input_channels": 3,
        "conv1_t_stride": 2,
        "bias_downsample": False,
        "num_classes": 1000,
    }
    save_file(resnet18(shortcut_type="B", **shape).state_dict(), folder / "model.safetensors")
    return folder


@pytest.fixture(scope="session")
def tracking(tmp_path_factory):
    """One MLflow database for many runs, since making one takes seconds."""
    return {"session#tracking_dir": tmp_path_factory.mktemp("tracking")}
