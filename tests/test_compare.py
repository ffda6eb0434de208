import csv
import json
import shutil
from pathlib import Path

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
    folders, results = [tmp_path / name for name in ("first", "second", "third")], []
    for number, (folder, label) in enumerate(zip(folders, (HOSTILE, "Zoë's phantom", "3"), strict=True)):
        hu = phantoms.body(3, seed=number)
        write_series(folder, hu, PatientID=f"P{number}")
        sparsect.write_volume(tmp_path / f"{number}.nii", phantoms.volume(hu + 30))
        results += ["--label", label, "--result", f"</script>other={tmp_path / f'{number}.nii'}"]
    cli("compare", *folders, "--output", tmp_path / "report", "--method", "fbp", *results)
    return tmp_path / "report"


def test_scores_and_paired_intervals(report):
    content = json.loads((report / "metrics.json").read_text())
    ours, other = ([row["psnr"] for row in content["summary"][first::2]] for first in (0, 1))
    assert other == pytest.approx([40] * 3) and content["summary"][0]["seconds_per_slice"] > 0
    difference = next(row for row in content["differences"] if row["metric"] == "psnr")
    assert (difference["low"], difference["high"]) == pytest.approx(stats.ttest_rel(other, ours).confidence_interval())


def test_labels_stay_text(report):
    with (report / "metrics.csv").open(encoding="utf-8") as file:
        assert [row["case"] for row in csv.DictReader(file)][::2] == [f"'{HOSTILE}", "Zoë's phantom", "3"]
    page = (report / "report.html").read_text("utf-8")
    assert "<img" not in page and page.count("</script>") == 1 and "://" not in page.split("<script>")[0]


def test_the_report_is_the_same_whoever_the_patients_are_and_wherever_their_files_lie(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("sparsect_bundles.report.comparison.time.perf_counter", lambda: 0)
    hu, reports = phantoms.body(1, 48), []
    for name, born in ("Doe_Jane", "19610203"), ("Ng_Öz", "19991231"):
        root, identity = tmp_path / name, {"PatientName": name, "PatientBirthDate": born, "PatientID": f"ID{born}"}
        inputs = [root / born, root / f"{name}_{born}.nii.gz", root / f"{name}.npz"]
        write_series(inputs[0], hu, SeriesDescription=name, StudyDate=born, **identity)
        sparsect.write_volume(inputs[1], phantoms.volume(hu))
        sparsect.write_scan(inputs[2], sparsect.simulate(sparsect.read_volume(inputs[0])))
        weights = shutil.copy(Path(__file__).parent / "stored/checkpoint-v1.pt", root / f"{name}.pt")
        options = [f"--result=other={inputs[1]}"] * 3 + [f"--weights=mine={weights}", "--method=fbp", "--views=12"]
        printed = cli("compare", *inputs, "--output", root / "report", *options)
        assert all(f"case {number} is {path}\n" in printed for number, path in enumerate(inputs, 1))
        reports.append({path.name: path.read_bytes() for path in (root / "report").iterdir()})
    assert len(reports[0]) == 3 and reports[0] == reports[1]


@pytest.mark.parametrize(("labels", "cause"), [(["a"], "--label 2 time"), (["a", "a"], "label of its own")])
def test_each_case_needs_one_label(tmp_path, cli, labels, cause):
    with pytest.raises(SystemExit, match=cause):
        cli("compare", "one", "two", "--output", tmp_path, *(f"--label={label}" for label in labels))


def test_a_series_is_picked_from_a_study(tmp_path, cli):
    for number in 1, 2:
        write_series(tmp_path / f"study/{number}", phantoms.body(number, 48), SeriesNumber=number)
    cli("compare", tmp_path / "study", "--output", tmp_path, "--method", "fbp", "--series", 2)
    assert json.loads((tmp_path / "metrics.json").read_text())["summary"][0]["slices"] == 2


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
