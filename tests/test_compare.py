import csv
import json
import os
import shutil
import subprocess

import numpy as np
import phantoms
import pytest
import torch
from dicom_files import write_series
from scipy import ndimage, stats

import sparsect
from sparsect.quality.metrics import score
from sparsect.simulation import benchmark_circle

HOSTILE = "=1+1<img src=x onerror=document.title='ran'>"


@pytest.fixture
def report(tmp_path, cli):
    folders, results = [tmp_path / name for name in (HOSTILE, "Müller_Zoë", "third")], []
    for number, folder in enumerate(folders):
        hu = phantoms.body(3, seed=number)
        write_series(folder, hu, PatientID=f"P{number}")
        sparsect.write_volume(tmp_path / f"{number}.nii", phantoms.volume(hu + 30))
        results += ["--result", f"</script>other={tmp_path / f'{number}.nii'}"]
    cli("compare", *folders, "--output", tmp_path / "report", "--method", "fbp", *results)
    return tmp_path / "report"


def test_scores_and_paired_intervals(report):
    content = json.loads((report / "metrics.json").read_text())
    ours, other = ([row["psnr"] for row in content["summary"][first::2]] for first in (0, 1))
    assert other == pytest.approx([40] * 3) and content["summary"][0]["seconds_per_slice"] > 0
    difference = next(row for row in content["differences"] if row["metric"] == "psnr")
    assert (difference["low"], difference["high"]) == pytest.approx(stats.ttest_rel(other, ours).confidence_interval())


def test_names_stay_text_and_patients_stay_out(report):
    with (report / "metrics.csv").open(encoding="utf-8") as file:
        assert [row["case"] for row in csv.DictReader(file)][::2] == [f"'{HOSTILE}", "case 2", "third"]
    page = (report / "report.html").read_text("utf-8")
    assert (
        "<img" not in page
        and page.count("</script>") == 1
        and "http" not in page.replace("base64", "").split("<script>")[0]
    )
    assert not any("ller_Zo" in path.read_text("utf-8") for path in report.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_page_draws_in_a_browser(report, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update"
    flags += " --disable-sync --virtual-time-budget=8000 --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (report / "report.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert page.count("<canvas") == 5 and "<title>sparsect comparison" in page


def test_a_measured_scan_is_scored_on_its_unused_views(tmp_path, cli):
    sparsect.write_scan(tmp_path / "scan.npz", sparsect.simulate(phantoms.volume(phantoms.body(1))))
    cli("compare", tmp_path / "scan.npz", "--output", tmp_path, "--views", 12, "--method", "fbp", "--method", "tv")
    fbp, tv = json.loads((tmp_path / "metrics.json").read_text())["summary"]
    assert 0 < tv["unseen_error"] < fbp["unseen_error"] / 2 and "psnr" not in tv
    with pytest.raises(SystemExit, match="already exists"):
        cli("compare", tmp_path / "scan.npz", "--output", tmp_path)


def test_vif_agrees_with_a_second_library():
    full_ref = pytest.importorskip("sewar.full_ref")
    truth = phantoms.body(1, 96)[0] + ndimage.gaussian_filter(
        np.random.default_rng(0).normal(0, 200, (96, 96)), 1
    ).astype("f4")
    image = ndimage.gaussian_filter(truth, 1)
    grey = [(hu.clip(-1000, 2000) + 1000) / 3000 * 255 * benchmark_circle(hu.shape).numpy() for hu in (truth, image)]
    ours = score(torch.tensor(image[None]), torch.tensor(truth[None]))["vif"].item()
    assert ours == pytest.approx(full_ref.vifp(*grey), abs=2e-3)
