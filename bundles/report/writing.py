"""The report's three files."""

import base64
import csv
import io
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader
from PIL import Image

from sparsect.files.atomic import staged

from .comparison import Case, paired_differences

FILES = ("report.html", "metrics.csv", "metrics.json")
TITLES = {
    "psnr": ("PSNR, dB", 2),
    "ssim": ("SSIM", 3),
    "vif": ("VIF", 3),
    "rmse": ("RMSE, HU", 1),
    "soft_psnr": ("Soft-tissue PSNR, dB", 2),
    "soft_bias": ("Soft-tissue bias, HU", 1),
    "unseen_error": ("Error on unused views, %", 2),
    "residual": ("Residual on used views, %", 3),
    "seconds_per_slice": ("Seconds per slice", 3),
}
STORED_OFFSET = 2048


def as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _png(hu: np.ndarray) -> str:
    """Sixteen bits in the red and green channels, which the page windows as the reader likes."""
    stored = np.rint(hu + STORED_OFFSET).clip(0, 65_535).astype(np.uint16)
    buffer = io.BytesIO()
    Image.fromarray(np.stack([stored >> 8, stored & 255, 0 * stored], -1).astype(np.uint8)).save(buffer, "png")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _gallery(case: Case) -> dict[str, Any]:
    calibrated = case.scan.unit == "HU"
    # Without HU the windows are placed as if the bright part of the object were water.
    water = 1 if calibrated else max(np.percentile(next(iter(case.pictures.values())), 90), 1e-30)
    panels = [
        {
            "title": label or "Truth",
            "slices": [_png(image if calibrated else 1000 * (image / water - 1)) for image in images],
        }
        for label, images in case.pictures.items()
    ]
    height, width = np.multiply(case.scan.shape[1:], case.scan.spacing_mm)
    return {
        "name": case.name,
        "numbers": case.shown,
        "calibrated": calibrated,
        "aspect": width / height,
        "panels": panels,
    }


def summary(cases: list[Case]) -> list[dict[str, Any]]:
    """A row per case and method: each metric's mean, and its standard deviation over slices."""
    return [
        {"case": case.name, "method": label, "slices": len(case.scored), "views": case.scan.geometry.views}
        | {
            f"{metric}{suffix}": float(reduce(values))
            for metric, values in scores.items()
            for suffix, reduce in (("", np.mean), ("_sd", np.std))
        }
        | {"warnings": case.warnings.get(label, [])}
        for case in cases
        for label, scores in case.scores.items()
    ]


def write_report(folder: Path, cases: list[Case], setup: str, overwrite: bool) -> None:
    rows = summary(cases)
    differences = paired_differences(cases, rows[0]["method"])
    columns = [*dict.fromkeys(name for row in rows for name in row if name != "warnings"), "warnings"]
    pages = Environment(loader=FileSystemLoader(Path(__file__).parent / "templates"), autoescape=True)
    titles = {name: title for name, title in TITLES.items() if name in columns}
    content = {"setup": setup, "summary": rows, "differences": differences}
    with ExitStack() as outputs:
        page, table, data = (outputs.enter_context(staged(folder / name, overwrite)) for name in FILES)
        html = pages.get_template("report.html").render(
            content, titles=titles, offset=STORED_OFFSET, cases=list(map(_gallery, cases))
        )
        page.write_text(html, "utf-8", "backslashreplace")
        data.write_text(json.dumps(content | {"slices": {case.name: case.scores for case in cases}}, indent=1))
        with table.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            for row in rows:
                cells = row | {"warnings": " ".join(row["warnings"])}
                writer.writerow({name: as_text(cell) for name, cell in cells.items()})
