import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import phantoms
import pytest
from browser import chromium, open_report  # noqa: F401
from dicom_files import write_series
from PIL import Image
from scipy import stats

import sparsect
from sparsect_bundles.cli import app
from sparsect_bundles.methods import reconstruct
from sparsect_bundles.report.packing import fine_step, pack

# ruff: noqa: F811
pytestmark = pytest.mark.slow

TINY_CASCADE = Path(__file__).parent / "stored/checkpoint-v1.pt"
ODD = "</script><img src=x onerror=document.title='ran'> $a_b$ 肺"
OTHER = ODD.replace("=", "")  # a method's label cannot hold one
SHAPE = 6, 48, 64


def compare(*arguments):
    app(["compare", *map(str, arguments)], standalone_mode=False)


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def patient(seed):
    """In DICOM's usual axes, with a bone in the upper slices, at the front and on the patient's left."""
    hu = phantoms.body(SHAPE[0], seed=seed)[:, 8:-8] + np.random.default_rng(seed).integers(-24, 25, SHAPE)
    hu[3:, 8:16, 40:48] = 2500
    return hu.astype(np.float32)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The second patient is stored as PANCREAS_0002 is: rows run to the front, so slices run to the feet."""
    root, stored = tmp_path_factory.mktemp("study"), [patient(0), patient(1)[::-1, ::-1]]
    write_series(root / "0", stored[0], PatientID="Anonymous")
    write_series(root / "1", stored[1][::-1], PatientID="Anonymous", ImageOrientationPatient=[1, 0, 0, 0, -1, 0])
    options = ["--method=fbp", f"--weights=net={TINY_CASCADE}", "--label=usual", f"--label={ODD}"]
    for number, hu in enumerate(stored):
        offsets = (number + 1) * np.array([2, 3, 9, 4, 5, 6], np.float32)[:, None, None]
        other = replace(sparsect.read_volume(root / str(number)), stack=hu + offsets)
        sparsect.write_volume(root / f"{number}.nii", other)
        options.append(f"--result={OTHER}={root / f'{number}.nii'}")
    compare(root / "0", root / "1", "--output", root, *options)
    return root, stored


def test_the_first_screen_ranks_the_methods(study, open_report):
    page, rows = open_report(study[0], height=720).page, metrics(study[0])["summary"]
    psnr = {name: [row["psnr"] for row in rows if row["method"] == name] for name in ("fbp", "net", OTHER)}
    order = sorted(psnr, key=lambda name: -np.mean(psnr[name]))
    low, high = stats.ttest_rel(psnr[order[0]], psnr[order[1]]).confidence_interval()
    verdict = page.text_content(".verdict")
    assert verdict.startswith(OTHER) and f"{low:+.2f} to {high:+.2f}" in verdict and "2 of 2 patients" in verdict
    assert f"{(low + high) / 2:.2f} dB better than {order[1]}" in verdict
    assert [name.strip() for name in page.locator(".ranking tbody th").all_text_contents()] == order
    plots = [plot.bounding_box() for plot in page.locator("svg.plot").all()]
    assert len(plots) == 2 and all(box["y"] + box["height"] < 720 for box in plots)
    assert page.title() == "sparsect comparison" and not page.locator("img").count()


@pytest.mark.parametrize(("case", "name"), [(0, "usual"), (1, ODD)], ids=["usual", "flipped"])
def test_values_under_the_pointer_are_the_volumes(study, open_report, case, name):
    (root, stored), viewer = study, open_report(study[0])
    scan = sparsect.simulate(sparsect.read_volume(root / str(case)))
    fbp, net = reconstruct(scan, "fbp").hu, reconstruct(scan, weights=TINY_CASCADE, uncertainty=True, fall_back=False)
    viewer.choose(name)
    for plane in "Axial", "Coronal", "Sagittal":
        viewer.press(plane)
        for place in (0.21, 0.47), (0.68, 0.54):
            viewer.point("net", *place)
            at, shown = viewer.voxel(), viewer.values()
            assert shown["Truth"] == stored[case][at] and shown["fbp"] == pytest.approx(fbp[at], abs=0.51)
            assert shown["net error"] == pytest.approx(net.hu[at] - max(stored[case][at], -1000), abs=0.51)
            assert shown["net uncertainty"] == pytest.approx(net.uncertainty.values[at], abs=0.51)


@pytest.mark.parametrize("name", ["usual", ODD], ids=["usual", "flipped"])
def test_anatomy_is_the_usual_way_up_and_in_proportion(study, open_report, name):
    viewer = open_report(study[0])
    viewer.choose(name)
    viewer.page.fill("#level", "2000")
    viewer.page.click("#pictured button:text-is('4')" if name == "usual" else "#pictured button:text-is('1')")
    viewer.settled().point("Truth", 44 / 64, 12 / 48)
    viewer.page.mouse.down()
    viewer.page.mouse.up()
    # The bone's middle, in mm from the picture's, and the picture's width.
    expected = {"Axial": (48, -48, 256), "Coronal": (48, -3, 256), "Sagittal": (-48, -3, 192)}
    for plane, (right, down, width_mm) in expected.items():
        viewer.press(plane)
        grey = viewer.grey("Truth")
        middle = (np.argwhere(grey > 250).mean(0) + 0.5 - np.divide(grey.shape, 2)) * width_mm / grey.shape[1]
        assert middle == pytest.approx((down, right), abs=1.5)


def test_zoom_and_pan_are_linked(study, open_report):
    viewer = open_report(study[0])
    viewer.point("fbp", 16.5 / 64, 12.5 / 48)
    assert viewer.voxel() == (3, 12, 16)
    viewer.page.mouse.wheel(0, -600)
    viewer.page.wait_for_selector("#zoom:text-is('4.0×')")
    assert viewer.voxel() == (3, 12, 16)
    viewer.drag("net error", (0.75, 0.5), (0.25, 0.5))  # half of the 16 columns on show
    viewer.point("Truth", 16.5 / 64, 12.5 / 48)
    assert viewer.voxel() == (3, 12, 24)
    # The other tool's image is the truth plus 4 HU, so only the same view of both can look alike.
    assert np.abs(viewer.grey("Truth").astype(int) - viewer.grey(OTHER)).mean() < 5
    viewer.press("Fit")
    viewer.point("Truth", 16.5 / 64, 12.5 / 48)
    assert viewer.voxel() == (3, 12, 16)


def test_any_window_gives_the_right_grey(study, open_report):
    viewer, hu = open_report(study[0]), study[1][0][3]
    viewer.page.fill("#level", "-7")
    viewer.page.fill("#width", "55")
    grey = viewer.grey("Truth")
    rows, columns = (((np.arange(side) + 0.5) * grey.shape[1] / 64).astype(int) for side in hu.shape)
    assert grey[np.ix_(rows, columns)] == pytest.approx(255 * ((hu + 7) / 55 + 0.5).clip(0, 1), abs=1.5)
    viewer.press("window")
    viewer.drag("Truth", (0.3, 0.3), (0.7, 0.7))
    assert float(viewer.page.input_value("#width")) > 55 and float(viewer.page.input_value("#level")) > -7


def test_a_line_profile_has_the_pixels_along_it(study, open_report):
    viewer = open_report(study[0])
    viewer.press("profile")
    viewer.drag("fbp", (10.5 / 64, 5.5 / 48), (40.5 / 64, 35.5 / 48))
    with viewer.download("#save-profile").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["Truth"]) for row in rows] == study[1][0][3, range(5, 36), range(10, 41)].tolist()
    assert float(rows[-1]["Distance, mm"]) == pytest.approx(30 * 4 * 2**0.5, 1e-5)
    assert viewer.page.locator("#profile-chart canvas").is_visible()


def test_back_returns_to_the_chosen_case(study, open_report):
    viewer = open_report(study[0])
    viewer.choose(ODD)
    viewer.press("Next picture")
    viewer.page.goto("about:blank")
    viewer.page.go_back()
    viewer.settled().point("Truth", 0.5, 0.4)
    assert viewer.page.input_value("#case") == ODD and viewer.page.text_content("#about").startswith(ODD)
    assert viewer.voxel()[0] == 4 and viewer.values()["Truth"] == study[1][1][viewer.voxel()]
    assert viewer.values()[f"{OTHER} error"] == 10


def test_it_works_by_keyboard(study, open_report):
    viewer = open_report(study[0])
    viewer.page.focus("#save-figure")
    for key in "Tab", "PageUp":
        viewer.page.keyboard.press(key)
    viewer.settled()
    for key in "+", "Shift+ArrowLeft", "ArrowDown", "Enter", "ArrowRight", "ArrowRight", "Enter":
        viewer.page.keyboard.press(key)
    assert viewer.voxel() == (2, 25, 24) and viewer.values()["Truth"] == study[1][0][2, 25, 24]
    assert viewer.page.text_content("#zoom") == "1.5×"
    assert len(viewer.download("#save-profile").read_text("utf-8-sig").splitlines()) == 1 + 3


@pytest.mark.parametrize(("media", "width"), [("screen", 380), ("print", 688)])  # A4 within its margins
def test_nothing_is_cut_off_when_narrow_or_in_print(study, open_report, media, width):
    viewer = open_report(study[0], width)
    viewer.page.emulate_media(media=media)
    assert viewer.page.evaluate("document.documentElement.scrollWidth") == width
    error, uncertainty = (viewer.canvas(f"net {kind}").bounding_box() for kind in ("error", "uncertainty"))
    assert error["y"] == uncertainty["y"] and error["width"] > 150 and viewer.grey("Truth").std() > 30
    if media == "print":
        boxes = [table.bounding_box() for table in viewer.page.locator("table:visible").all()]
        assert len(boxes) >= 3 and all(box["x"] + box["width"] <= width for box in boxes)


def test_a_figure_and_a_table_are_saved(study, open_report):
    viewer, hu = open_report(study[0]), study[1][0][3]
    figure = np.asarray(Image.open(viewer.download("#save-figure")).convert("L"))
    # The truth is the fourth panel of 900 × 675 pixels, below its title.
    rows, columns = 108 + (np.arange(48) + 0.5) * 900 / 64, 3 * 912 + (np.arange(64) + 0.5) * 900 / 64
    expected = 255 * ((hu - 40) / 400 + 0.5).clip(0, 1)
    assert figure[np.ix_(rows.astype(int), columns.astype(int))] == pytest.approx(expected, abs=1.5)
    mean = np.mean([row["psnr"] for row in metrics(study[0])["summary"] if row["method"] == "fbp"])
    with viewer.download("a[download='psnr-table.csv']").open(encoding="utf-8-sig") as file:
        assert {row["Method"]: row["PSNR, dB"] for row in csv.DictReader(file)}["fbp"] == f"{mean:.2f}"
    assert f"fbp & {mean:.2f} $\\pm$" in viewer.download("a[download='psnr-table.tex']").read_text("utf-8")
    assert viewer.download("a[download='psnr.pdf']").read_bytes().startswith(b"%PDF")


def test_every_slice_has_scores_and_those_with_pictures_are_listed(study, open_report, tmp_path):
    root = study[0]
    results = [f"--result=other={root / f'{number}.nii'}" for number in (1, 0)]
    compare(root / "1", root / "0", "--output", tmp_path, "--method=fbp", *results, "--max-mb=0")
    viewer, content = open_report(tmp_path), metrics(tmp_path)
    pictured = content["cases"][0]["pictured_slices"]
    assert 2 in pictured and f"Pictures of {len(pictured)} of 6 slices" in viewer.page.text_content("#pictured")
    assert viewer.page.locator("#pictured button").all_text_contents() == list(map(str, pictured))
    viewer.press("other: 2")
    viewer.point("Truth", 0.5, 0.5)
    assert viewer.values()["other error"] == 18
    viewer.page.click("#slice-details summary")
    viewer.page.wait_for_selector("#slice-table td")
    shown = [float(text) for text in viewer.page.locator("#slice-table td:nth-child(3)").all_text_contents()]
    assert shown[::2] == pytest.approx(content["slices"]["case 1"]["fbp"]["psnr"], abs=0.006)
    viewer.press("Coronal")
    assert viewer.page.is_visible("#absent") and not viewer.page.is_visible("#stage")


def test_a_scan_without_hu_gets_a_fitting_window_and_its_score_explained(open_report, tmp_path):
    geometry = sparsect.ParallelBeam(angles_deg=np.arange(90) * 2, bins=64, bin_mm=1)
    scan = sparsect.Scan(3e-4 * phantoms.sinogram(geometry).numpy(), geometry)
    sparsect.write_scan(tmp_path / "measured.npz", scan)
    sparsect.write_scan(tmp_path / "made.npz", sparsect.simulate(phantoms.volume(phantoms.body(1))))
    compare(tmp_path / "measured.npz", tmp_path / "made.npz", "--output", tmp_path, "--method=fbp", "--views=30")
    viewer, reference = open_report(tmp_path), "FBP of all 90 views"
    assert "Measured scan" in viewer.page.text_content("#about") and not viewer.page.is_visible("#planes")
    assert "projected along the others" in viewer.page.text_content(".summary")
    grey = viewer.grey(reference)
    assert grey[:10, :10].max() < 10 and 110 < np.median(grey[grey > 30]) < 170 and (grey == 255).mean() < 0.01
    viewer.point(reference, 0.5, 0.3)
    assert viewer.values()[reference] == pytest.approx(3e-4, rel=0.03)
    viewer.choose("case 2")
    assert "Simulated scan file" in viewer.page.text_content("#about") and viewer.page.input_value("#level") == "40"


@pytest.mark.parametrize(("shape", "scale"), [((1, 1), 1), ((1, 9), 50), ((70, 2), 1e6), ((33, 47), 1e-5)])
def test_packed_values_come_back_exactly(study, open_report, shape, scale):
    image = scale * np.random.default_rng(0).normal(size=shape).clip(-4, 4)
    step = fine_step(image) if scale < 1 else 1
    script = "async ([text, height, width]) => [...(await unpack(text, width, height)).counts]"
    counts = open_report(study[0]).page.evaluate(script, [pack(image, step).decode(), *shape])
    assert counts == np.rint(image / step).ravel().tolist()
