"""A reconstruction's warnings reach the user. Those of the two apps are in test_serving.py."""

import csv
import json

import phantoms
import pytest
from doubtful import WARNING, warning_iteration

import sparsect
from sparsect_bundles import reconstruct
from sparsect_bundles.console import printable


@pytest.fixture(autouse=True)
def doubtful_scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sparsect.Reconstruction, "__iter__", warning_iteration)
    sparsect.write_scan("scan.npz", sparsect.simulate(phantoms.volume(phantoms.body(2, 32))))


@pytest.mark.parametrize("fall_back", [True, False])
def test_the_command_warns_once_and_python_returns_it(cli, fall_back):
    printed = cli("reconstruct", "scan.npz", "out.nii", "--method", "fbp", *["--no-fall-back"] * (not fall_back))
    assert printed.count("<Noise>") == 1 and f"Warning: {printable(WARNING.format(fall_back))}\n" in printed
    assert reconstruct("scan.npz", "fbp", fall_back=fall_back).warnings[-1] == WARNING.format(fall_back)


def test_compare_scores_a_methods_own_image_and_warns_by_case(tmp_path, cli):
    printed, warning = cli("compare", "scan.npz", "scan.npz", "--output", ".", "--method", "fbp"), WARNING.format(False)
    assert all(printed.count(f"Warning: case {number}, fbp: {printable(warning)}") == 1 for number in (1, 2))
    assert [row["warnings"][-1] for row in json.loads((tmp_path / "metrics.json").read_text())["summary"]] == [
        warning
    ] * 2
    with (tmp_path / "metrics.csv").open(encoding="utf-8", newline="") as file:
        assert [warning in row["warnings"] for row in csv.DictReader(file)] == [True, True]
    assert "case 2, fbp:</b> &lt;Noise&gt; of ±3%" in (tmp_path / "report.html").read_text("utf-8")
