"""Low-dose series beside their full-dose twins, as the Mayo data sets store them."""

import re
from pathlib import Path

import numpy as np

from sparsect import InputError

from .index import Entry

LOW_DOSE = re.compile(r"quarter[ _-]?(?=\d)|low[ _-]?dose[ _-]?images", re.IGNORECASE)
FULL_DOSE = re.compile(r"full[ _-]?(?=\d)|full[ _-]?dose[ _-]?images", re.IGNORECASE)
POSITION_TOLERANCE_MM = 0.05


def dose_variant(entry: Entry, dose: re.Pattern[str]) -> str | None:
    """What follows the dose in the name, such as `1mm`, or None if the series is not of this dose."""
    for name in entry.path.name, entry.description:
        if match := dose.search(name):
            return "" if "images" in match[0].lower() else name[match.end() :].lower()
    return None


def _lone_files(entry: Entry, twin: Entry) -> list[str]:
    theirs = np.array([frame.position_mm for frame in twin.frames()])
    lone = (f for f in entry.frames() if np.abs(theirs - f.position_mm).max(1).min() > POSITION_TOLERANCE_MM)
    return [frame.path for frame in lone]


def pair_doses(entries: list[Entry], patients: dict[Entry, str]) -> dict[Entry, Entry]:
    """The low-dose series for each full-dose one. Both are sorted by position, so their slices then match."""
    groups: dict[tuple[str, str], tuple[list[Entry], list[Entry]]] = {}
    for entry in entries:
        for side, dose in enumerate((FULL_DOSE, LOW_DOSE)):
            if entry.is_dicom and (variant := dose_variant(entry, dose)) is not None:
                groups.setdefault((patients[entry], variant), ([], []))[side].append(entry)
    if not groups:
        raise InputError("Found no paired series, such as quarter_1mm and full_1mm, or Low and Full Dose Images.")
    pairs = {}
    for full, low in groups.values():
        if len(full) != 1 or len(low) != 1:
            folders = ", ".join(str(entry.path) for entry in (*full, *low))
            raise InputError(
                f"Found {len(full)} full-dose and {len(low)} low-dose series where one of each belongs: {folders}."
            )
        if lone := _lone_files(full[0], low[0]) + _lone_files(low[0], full[0]):
            names = ", ".join(map(str, map(Path, lone[:4]))) + (f" and {len(lone) - 4} more" if lone[4:] else "")
            raise InputError(f"No slice of the other dose lies at the position of {names}.")
        one, other = full[0].open(), low[0].open()
        if one.shape != other.shape or not np.allclose(one.spacing_mm, other.spacing_mm):
            raise InputError(f"{full[0].path} and {low[0].path} have different pixel grids.")
        pairs[full[0]] = low[0]
    return pairs
