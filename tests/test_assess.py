"""`sparsect assess` as a user runs it."""

import json
import re
from contextlib import nullcontext

import numpy as np
import pytest
from dicom_files import write_series

import sparsect
from sparsect import InputError
from sparsect.quality.regions import distance_mm
from sparsect_bundles import assess, load_method, write_assessment
from sparsect_bundles.assessment.scanner import Scanner, Section
from sparsect_bundles.assessment.tasks import ANATOMY_LESION, anatomy_task
from sparsect_bundles.assessment.wording import saving

QUICK = ["--method", "fbp", "--views", 12, "--repeats", 2]
DISTANCE = distance_mm((64, 64), 2)


def anatomy():
    """Soft tissue around a bone, with a dark spot like the lesion at x = 31, y = 1 mm."""
    hu = np.select([DISTANCE < 12, DISTANCE < 60], [800.0, 50.0], -1000.0)
    return (hu - 30 * (distance_mm(hu.shape, 2, (31, 1)) <= 3))[None].astype(np.float32)


def volume(hu):
    return sparsect.Volume(hu, (2, 2), sparsect.Placement.regular(len(hu), 2))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Painter(sparsect.Fbp):
    """Gives water whatever was scanned, with a dark spot of 6 mm at each of `places`."""

    def __init__(self, places):
        super().__init__()
        self.places = places

    def reconstruct(self, slab):
        image, grid = super().reconstruct(slab).attenuation, (slab.geometry.shape, slab.geometry.spacing_mm)
        spots = np.any([distance_mm(*grid, place) <= 3 for place in self.places], 0)
        return sparsect.Images(0 * image + image.new_tensor(sparsect.to_attenuation(-30.0 * spots)))


def test_the_command_writes_both_files_without_the_patients_details(cli, tmp_path):
    details = {"PatientName": "Doe^Jane", "PatientID": "MRN-4711", "PixelSpacing": [2, 2]}
    write_series(tmp_path / "Jane-Doe", anatomy(), **details)
    printed = cli("assess", "--output", "out", "--protocol", "fan64", "--background", "Jane-Doe", *QUICK)
    page, data = ((tmp_path / "out" / name).read_text() for name in ("report.html", "metrics.json"))
    metrics = json.loads(data)
    assert {"hu", "mtf", "nps", "detectability", "background"} <= metrics.keys()
    assert (metrics["setup"]["views"], metrics["setup"]["photons"]) == (12, 1e6)
    for task in metrics["detectability"], metrics["background"]:
        d_prime = f"{task['methods']['fbp'][-1]['known_background']['d_prime']:.2f}"
        assert f"<td>{d_prime} (" in page and f"d′ {d_prime}" in printed
    # Twelve views of a bone leave streaks that hide a lesion far better than the noise does.
    anatomical = metrics["background"]["methods"]["fbp"][-1]
    assert anatomical["unknown_background"]["d_prime"] < anatomical["known_background"]["d_prime"] / 2
    assert not re.search(r"Jane-Doe|Doe\^Jane|MRN-4711|https?:", page + data)
    assert sorted(item.name for item in (tmp_path / "out").iterdir()) == ["metrics.json", "report.html"]
    with pytest.raises(SystemExit, match="pass --overwrite"):
        cli("assess", "--output", "out", *QUICK)


def test_a_method_that_paints_lesions_is_caught(tmp_path):
    protocol, label, counts = sparsect.Protocol(12, 15, 1e6), "_<b>$x^$</b>", []
    pairs = anatomy_task(volume(anatomy()), protocol, ANATOMY_LESION, 2).pairs
    sites = [site for pair in pairs for site in pair.sites]

    def progress(total):
        counts.append(-total)
        return nullcontext(counts.append)

    result = assess({label: Painter(sites[:10])}, protocol, volume(anatomy()), repeats=2, progress=progress)
    row = result.metrics["background"]["methods"][label][-1]
    assert row["false_lesions"]["rate"] == row["true_lesions"]["rate"] == pytest.approx(10 / len(sites))
    assert row["contrast_kept"] == row["known_background"]["d_prime"] == 0
    assert row["known_background"]["dose_saved"] is None and "no claim" in saving(row["known_background"])
    assert "misses the measurements" in result.metrics["warnings"][label][0]
    assert sum(counts) == 0

    write_assessment("out", result)
    page = (tmp_path / "out/report.html").read_text()
    assert "<b>" not in page and re.search(r"<text[^>]*>_&lt;b&gt;\$x\^\$", page)
    assert not re.search("NaN|Infinity", (tmp_path / "out/metrics.json").read_text())


def test_sites_lie_in_plain_soft_tissue():
    task = anatomy_task(volume(anatomy()), sparsect.PROTOCOLS["sparse12"], ANATOMY_LESION, 2)
    x, y = np.transpose([site[:2] for pair in task.pairs for site in pair.sites])
    assert len(x) >= 40 and 12 + 9 < np.hypot(x, y).min() < np.hypot(x, y).max() < 60 - 9
    assert np.hypot(x - 31, y - 1).min() > 3


@pytest.mark.parametrize("name", ["cascade", "lsaae"])
def test_repeats_are_not_each_others_neighbours(name):
    scan = sparsect.simulate(volume(anatomy()[:, ::2, ::2]), "sparse45")
    scanner, method, section = Scanner(1e4, 0), load_method(name), Section("slice", scan.sinogram[0], scan.geometry)
    alone, together = (scanner.images(scanner.scan(section, 1, count), name, method) for count in (1, 3))
    assert np.array_equal(alone[0], together[0]) and not np.array_equal(together[0], together[1])


def test_the_seed_the_dose_and_the_section_each_change_the_noise():
    geometry = sparsect.PROTOCOLS["sparse45"].geometry((32, 32), (1, 1))

    def noise(seed=0, dose=1, name="water"):
        section = Section(name, np.zeros(geometry.data_shape), geometry)
        return Scanner(1e4, seed).scan(section, dose, 2).sinogram.ravel()

    assert np.array_equal(noise(), noise()) and noise(dose=0.25).std() == pytest.approx(0.02, rel=0.05)
    correlations = np.corrcoef([noise(), noise(seed=1), noise(dose=0.5), noise(name="lesions")])
    assert np.abs(correlations - np.eye(4)).max() < 0.06


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--protocol", "cone60"], "no cone beam"),
        (["--protocol", "helix120"], "no cone beam"),
        (["--protocol", "noisy54"], "noisy45"),
        (["--method", "lsaae"], "the angles of sparse45"),
        (["--method", "ddoct", "--protocol", "noisy45"], "the angles of lowdose240"),
        (["--method", "fbp"], "label of its own"),
        (["--weights", "model.pt"], "LABEL=CHECKPOINT"),
        (["--series", 2], "there is none"),
        (["--repeats", 1], "at least 2"),
        (["--seed", -1], "negative"),
        (["--photons", 5], "from 16"),
        (["--lesion-mm", 1], "at least 2.55 mm"),
        (["--lesion-mm", 30], "smaller --lesion-mm"),
        (["--lesion-hu", 0], "other than 0"),
        (["--lesion-hu", "nan"], "NaN"),
    ],
)
def test_what_cannot_be_assessed_is_refused_before_anything_is_written(cli, tmp_path, options, words):
    with pytest.raises(SystemExit, match=words):
        cli("assess", "--output", "out", *QUICK, *options)
    assert not (tmp_path / "out").exists()


def test_a_background_without_soft_tissue_is_refused():
    with pytest.raises(InputError, match="room for 0 lesions"):
        assess(["fbp"], "sparse12", volume(np.full((1, 64, 64), -800, np.float32)))
