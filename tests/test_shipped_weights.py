"""Each shipped model's PSNR on a real head slice that none was trained on. A loss of half a decibel fails."""

import pytest
import torch
from pydicom.data import get_testdata_file

import sparsect
from sparsect.quality.metrics import psnr
from sparsect.simulation import benchmark_truth
from sparsect_bundles import reconstruct

SLACK_DB = 0.25  # for CPUs that round differently, or have no bfloat16


@pytest.mark.parametrize(
    ("name", "protocol", "expected_db"),
    [
        ("cascade", "sparse45", 45.15),
        ("cascade", "sparse12", 28.64),
        ("cascade", {"views": 400, "step_deg": 0.45, "photons": 1e5}, 48.32),
        ("lsaae", "sparse45", 36.07),
        ("lsaae", "sparse12", 25.96),
        ("ddoct", "lowdose240", 47.51),
    ],
)
def test_quality(name, protocol, expected_db):
    volume = sparsect.read_volume(get_testdata_file("J2K_pixelrep_mismatch.dcm", download=False))
    image = reconstruct(sparsect.simulate(volume, protocol, benchmark=True), name, fall_back=False).hu
    score = psnr(torch.tensor(image), benchmark_truth(torch.tensor(volume.hu))).item()
    assert score == pytest.approx(expected_db, abs=SLACK_DB)
