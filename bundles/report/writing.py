"""The report's three files."""

import csv
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from sparsect.files.atomic import staged

from .budget import choose_pictures
from .comparison import Case
from .gallery import Place
from .metrics import METRICS, defined
from .page import render
from .plots import colour
from .ranking import Scored, Standings
from .summary import summaries
from .tables import as_text
from .viewer import describe, picture_id

FILES = ("report.html", "metrics.csv", "metrics.json")
MEGABYTE = 10**6


def case_rows(cases: list[Case]) -> list[dict[str, Any]]:
    """A row per case and method: each metric's mean, and its standard deviation over slices."""
    return [
        {"case": case.name, "method": label, "slices": len(case.scored), "views": case.scan.geometry.views}
        | {
            f"{metric}{suffix}": float(reduce(defined(metric, values)))
            for metric, values in scores.items()
            for suffix, reduce in (("", np.mean), ("_sd", np.std))
        }
        | {"warnings": case.warnings.get(label, [])}
        for case in cases
        for label, scores in case.scores.items()
    ]


def standings_of(cases: list[Case]) -> Standings:
    return Standings([Scored(case.patient, case.scores) for case in cases])


def _page(cases: list[Case], content: dict[str, Any], max_mb: float) -> tuple[bytes, list[list[Place]]]:
    standings = standings_of(cases)
    metrics = {name: about for name, about in METRICS.items() if any(name in row for row in content["summary"])}
    fixed = content | {"summaries": summaries(standings), "cases": cases, "metrics": metrics}
    legend = {
        "methods": [{"label": label, "colour": colour(standings, label)} for label in standings.labels],
        "metrics": {name: about._asdict() | {"title": about.title} for name, about in metrics.items()},
    }

    def with_pictures(chosen: list[list[Place]]) -> bytes:
        pairs = list(zip(cases, chosen, strict=True))
        pictures = (
            (picture_id(index, case, place), case.gallery.text(place))
            for index, (case, places) in enumerate(pairs)
            for place in places
        )
        report = legend | {"cases": [describe(*pair) for pair in pairs]}
        return render("report.html", **fixed, report=report, pictures=pictures).encode("utf-8", "backslashreplace")

    chosen = choose_pictures(cases, max_mb * MEGABYTE - len(with_pictures([[] for _ in cases])))
    return with_pictures(chosen), chosen


def _case_facts(case: Case, places: list[Place]) -> dict[str, Any]:
    return {
        "case": case.name,
        "patient": case.patient,
        "first_slice": case.scored.start,
        "worst_slices": {label: case.scored[number] for label, number in case.worst_slices.items()},
        "pictured_slices": [case.scored[place.position] for place in places if place.plane == 0],
    }


def write_report(folder: Path, cases: list[Case], setup: str, overwrite: bool, max_mb: float) -> dict[str, Any]:
    """Returns what metrics.json holds."""
    rows, standings = case_rows(cases), standings_of(cases)
    columns = [*dict.fromkeys(name for row in rows for name in row if name != "warnings"), "warnings"]
    content: dict[str, Any] = {"setup": setup, "summary": rows, "differences": standings.differences()}
    html, chosen = _page(cases, content, max_mb)
    content |= {
        "slices": {case.name: case.scores for case in cases},
        "ranking": {metric: group.ranked(metric) for metric, group in standings.by_headline().items()},
        "cases": list(map(_case_facts, cases, chosen)),
    }
    with ExitStack() as outputs:
        page, table, data = (outputs.enter_context(staged(folder / name, overwrite)) for name in FILES)
        page.write_bytes(html)
        data.write_text(json.dumps(content, indent=1))
        with table.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            for row in rows:
                cells = row | {"warnings": " ".join(row["warnings"])}
                writer.writerow({name: as_text(cell) for name, cell in cells.items()})
    return content
