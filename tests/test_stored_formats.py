"""Files from each released format version. Add to `stored/`, and never rewrite what is there."""

from pathlib import Path

import numpy as np

import sparsect
from sparsect_bundles import load_method

STORED = Path(__file__).parent / "stored"


def test_scan_file_version_1():
    scan = sparsect.read_scan(STORED / "scan-v1.npz")
    assert np.array_equal(scan.sinogram, np.load(STORED / "scan-v1.npz")["sinogram"])
    assert (scan.geometry.views, scan.geometry.source_origin_mm, scan.geometry.shape) == (12, 102.4, (16, 16))
    assert (scan.photons, scan.mu_water, scan.simulated, scan.study) == (1e5, 0.0192, True, {"PatientID": "P1"})
    assert scan.placement.centres_mm.tolist() == [[0, 0, 0], [0, 0, 2]]


def test_checkpoint_version_1():
    network = load_method(weights=STORED / "checkpoint-v1.pt")
    assert (network.name, network.stages) == ("cascade", 1)
    assert all((weight == 0.25).all() for weight in network.parameters())
