"""Files from each released format version. Add to `stored/`, and never rewrite what is there."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from bundle_runs import train

import sparsect
from sparsect.files.checkpoint import read_checkpoint
from sparsect_bundles import load_method

STORED = Path(__file__).parent / "stored"


def test_scan_file_version_1():
    scan = sparsect.read_scan(STORED / "scan-v1.npz")
    assert np.array_equal(scan.sinogram, np.load(STORED / "scan-v1.npz")["sinogram"])
    assert (scan.geometry.views, scan.geometry.source_origin_mm, scan.geometry.shape) == (12, 102.4, (16, 16))
    assert (scan.photons, scan.mu_water, scan.simulated, scan.study) == (1e5, 0.0192, True, {"PatientID": "P1"})
    assert scan.placement.centres_mm.tolist() == [[0, 0, 0], [0, 0, 2]]


def test_scan_file_version_2():
    scan = sparsect.read_scan(STORED / "scan-v2.npz")
    assert np.array_equal(scan.sinogram, np.load(STORED / "scan-v2.npz")["sinogram"])
    cone = scan.geometry
    assert (cone.data_shape, cone.shape, cone.spacing_mm) == ((6, 30, 12), (5, 10, 10), (3, 2, 2))
    assert (cone.row_mm, cone.centre_row, cone.detector, cone.helix.pitch) == (4, 2.25, "arc", pytest.approx(1))
    assert (scan.photons, scan.mu_water, scan.simulated, scan.study) == (1e5, 0.0192, True, {"PatientID": "P1"})
    assert scan.placement.centres_mm[[0, -1]].tolist() == [[10, -20, 30], [10, -20, 42]]


@pytest.mark.filterwarnings("ignore:parsing config_file")
def test_a_run_from_release_0_2_goes_on(tmp_path, dataset, tracking):
    """It stopped after two of its first stage's four steps."""
    saved = read_checkpoint(shutil.copy(STORED / "last-v1.pt", tmp_path / "last.pt"))
    settings = {f"network_def#{name}": value for name, value in saved.settings.items()}
    train("cascade", dataset, tmp_path, epochs=2, stages="cascade", resume=True, **settings, **tracking)
    progress = read_checkpoint(tmp_path / "last.pt").training
    adam = progress["states"]["optimizer"]["parts"][1]
    assert progress["steps"] == adam["state"][0]["step"] == 4
    assert adam["param_groups"][0]["lr"] == pytest.approx(0.0006 * (1 - 3.5 / 4) / 0.98)


def test_checkpoint_version_1():
    network = load_method(weights=STORED / "checkpoint-v1.pt")
    assert (network.name, network.stages) == ("cascade", 1)
    # Inputs and outputs that the network has gained since are there too, and are zero.
    stored, own = read_checkpoint(STORED / "checkpoint-v1.pt").weights, network.state_dict()
    assert all((own[name][tuple(map(slice, weight.shape))] == 0.25).all() for name, weight in stored.items())
    assert sum(weight.count_nonzero() for weight in own.values()) == sum(weight.numel() for weight in stored.values())
