import csv
import io
import json
from dataclasses import replace

import jpeg_ls
import numpy as np
import phantoms
import pytest
from dicom_files import write_series
from pydicom.data import get_testdata_file

import sparsect
from sparsect_bundles.report.packing import pack
from sparsect_bundles.report.patients import patient_numbers
from sparsect_bundles.report.ranking import Scored, Standings
from sparsect_bundles.report.summary import ranking_table, summaries, verdict
from sparsect_bundles.report.tables import as_csv, as_latex


def standings(**psnrs):
    """A slice per patient."""
    rows = enumerate(zip(*psnrs.values(), strict=True))
    return Standings([Scored(n, {name: {"psnr": [x]} for name, x in zip(psnrs, row, strict=True)}) for n, row in rows])


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        # Gaps of 1, 2 and 3 have the interval 2 ± 4.303 / √3.
        ({"a": [30, 30, 30], "b": [31, 32, 33]}, ["b leads", "2.00 dB better", "-0.48 to +4.48", "may be chance"]),
        ({"a": [20, 20, 20], "b": [30, 30, 30], "c": [34, 35, 36]}, ["c is best", "15.00 dB better than a", "clear"]),
        ({"a": [31], "b": [30]}, ["a leads", "One patient gives no interval"]),
        ({"a": [30, 31], "b": [30, 31]}, ["a and b are level"]),
        ({"a": [np.nan, 40], "b": [30, 31]}, ["b has a mean PSNR of 30.50 dB", "a has no score"]),
        ({"a": [30, 31]}, ["nothing is ranked"]),
    ],
)
def test_the_verdict_claims_no_more_than_the_scores_show(scores, words):
    (summary,) = summaries(standings(**scores))
    assert all(word in f"{summary.claim} {summary.evidence}" for word in words)


def test_a_patient_counts_once_and_lower_errors_win():
    errors = [(1, 9, 5), (1, 9, 3), (2, 9, 8)]
    cases = [Scored(n, {"a": {"unseen_error": [a]}, "b": {"unseen_error": [b]}}) for n, a, b in errors]
    assert Standings(cases).differences()[0] | {"low": 0, "high": 0} == {
        "method": "b", "baseline": "a", "metric": "unseen_error", "patients": 2, "mean": -3, "low": 0, "high": 0,
    }  # fmt: skip
    assert verdict(Standings(cases), "unseen_error")[0].startswith("b leads")


def test_labels_stay_text_in_a_papers_table():
    table = ranking_table(standings(**{"=a": [30], r"[1]\input{x}_50%&": [29]}), "psnr")
    assert r"{[}1{]}\textbackslash{}input\{x\}\_50\%\& & 29.00 & $-$1.00 \\" in as_latex(table)
    assert list(csv.reader(io.StringIO(as_csv(table))))[1] == ["'=a", "30.00", ""]


@pytest.mark.parametrize(
    ("ids", "studies", "expected"),
    [
        (["P7", "P8", "P7"], "111", [1, 2, 1]),
        (["ANON0042"] * 2, "11", [1, 1]),
        (["12345"] * 2, "12", [1, 2]),
        (["Anonymous", "Anonymous", "", "", "0000", "0000"], "112233", [1, 2, 3, 4, 5, 6]),
    ],
)
def test_inputs_are_one_patient_only_if_that_is_known(ids, studies, expected):
    scan = sparsect.simulate(phantoms.volume(phantoms.body(1, 16)))
    pairs = zip(ids, studies, strict=True)
    assert patient_numbers([replace(scan, study={"PatientID": a, "StudyInstanceUID": b}) for a, b in pairs]) == expected


def test_patients_can_be_joined_without_being_named(tmp_path, cli):
    for number in range(3):
        write_series(tmp_path / str(number), phantoms.body(1, 24, number), PatientID="anon")
    command = "compare", *(tmp_path / name for name in "0120"), "--output", tmp_path, "--method=fbp", "--overwrite"
    for options, expected in ([], [1, 2, 3, 1]), ([f"--patient=Doe {name}" for name in "abba"], [1, 2, 2, 1]):
        assert ("--patient can join" in cli(*command, *options)) == (not options)
        text = (tmp_path / "metrics.json").read_text()
        assert [case["patient"] for case in json.loads(text)["cases"]] == expected
    assert "Doe " not in text + (tmp_path / "report.html").read_text("utf-8")


def test_pictures_fill_the_budget_and_the_worst_slices_come_first(tmp_path, cli):
    inputs, random = [], np.random.default_rng(0)
    for number in range(4):
        hu = phantoms.body(8, 40, number) + random.integers(0, 200, (8, 40, 40)).astype(np.float32)
        offsets = np.where(np.arange(8) == number, 50 + number, 10).astype(np.float32)[:, None, None]
        for name, values in ("in", hu), ("other", hu + offsets):
            sparsect.write_volume(tmp_path / f"{name}{number}.nii", phantoms.volume(values))
        inputs += [tmp_path / f"in{number}.nii", f"--result=other={tmp_path / f'other{number}.nii'}"]

    def report(max_mb):
        cli("compare", *inputs, "--output", tmp_path, "--method=fbp", "--overwrite", "--max-mb", max_mb)
        cases = json.loads((tmp_path / "metrics.json").read_text())["cases"]
        return (tmp_path / "report.html").stat().st_size / 1e6, [case["pictured_slices"] for case in cases]

    least, pictured = report(0)
    assert 3 in pictured[3] and sum(map(len, pictured)) <= 2
    size, pictured = report(budget := least + 0.07)
    assert budget - 0.01 < size <= budget and all(n in slices and len(slices) < 8 for n, slices in enumerate(pictured))
    assert report("inf")[1] == [list(range(8))] * 4


def test_a_real_slice_is_packed_about_as_tightly_as_by_jpeg_ls():
    hu = sparsect.read_volume(str(get_testdata_file("J2K_pixelrep_mismatch.dcm", download=False))).hu[0]
    as_text = 5 / 4
    assert len(pack(hu, 1)) < 1.1 * as_text * len(jpeg_ls.encode_array((hu - hu.min()).astype(np.uint16)))


def test_what_was_found_in_a_scan_is_shown_as_text(tmp_path, cli, monkeypatch):
    scan = replace(sparsect.simulate(phantoms.volume(phantoms.body(1, 24))), notes=("<3 rings> were removed.",))
    sparsect.write_scan(tmp_path / "scan.npz", scan)
    monkeypatch.setattr(sparsect, "read_scan", lambda path: scan)
    cli("compare", tmp_path / "scan.npz", "--output", tmp_path, "--method=fbp")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<li>&lt;3 rings&gt; were removed." in page and "No method can be ranked on case 1" in page
