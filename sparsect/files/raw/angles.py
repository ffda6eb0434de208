"""Lists of angles, as people, spreadsheets and scanners save them."""

import re
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..faults import reading
from .angle_table import bad_line, counts_up, read_table

Angles = NDArray[np.float64]

ANGLE_NAME = re.compile(r"angle|theta|θ|omega|winkel|°|(?<![a-z])(ang|phi|rot|deg|rad)", re.IGNORECASE)
RADIANS = re.compile(r"(?<![a-z])rad(ians?)?(?![a-z])", re.IGNORECASE)
REPEAT_SHARE = 0.05  # of the usual step, within which an angle repeats the one before
SAME_DEG = 0.5  # within which two columns, such as a motor's target and its reading, give the same angles


def _names(heading: str, columns: int) -> list[str]:
    """The name of each column, counted from the right since an index often has none."""
    heading = heading.strip().lstrip("#% ")
    names = re.split(r"[\t;,|]" if re.search(r"[\t;,|]", heading) else r"\s+(?![(\[])", heading)
    names = [name for name in names if name.strip(' "')]
    return [""] * (columns - len(names)) + names if columns - 1 <= len(names) <= columns else [""] * columns


def _angle_column(path: Path, columns: list[Angles], names: list[str]) -> int:
    varying = [place for place, column in enumerate(columns) if np.ptp(column) > 0] or [len(columns) - 1]
    named = [place for place in varying if ANGLE_NAME.search(names[place])] or varying
    counting = [place for place in named if counts_up(columns[place])]
    # One column that counts is an index. A second is angles in steps of 1°.
    possible = [place for place in named if place not in (counting[:-1] or counting)] or counting
    if any(np.abs(columns[place] - columns[possible[-1]]).max() > SAME_DEG for place in possible):
        listed = " and ".join(str(place + 1) for place in possible)
        raise InputError(
            f"In {path}, columns {listed} could each be the angles; head one `angle`, or remove the others."
        )
    return possible[-1]


def _from_columns(path: Path, columns: list[Angles], heading: str, names: list[str]) -> Angles:
    place = _angle_column(path, columns, names)
    in_radians = RADIANS.search(names[place] if len(columns) > 1 else heading)
    return np.rad2deg(columns[place]) if in_radians else columns[place]


def _from_text(path: Path, views: int) -> Angles:
    rows, heading = read_table(path, views)
    numbers = [[cell for cell in row.cells if cell is not None] for row in rows]
    if len(numbers) > 1 and numbers[0] == [views] and views in (len(numbers) - 1, sum(map(len, numbers[1:]))):
        rows, numbers = rows[1:], numbers[1:]  # a count before the list
    listed = np.concatenate(numbers)
    if len(rows) == 1 or (len(rows) < views and len({*np.sign(np.diff(listed))} - {0}) == 1):
        return _from_columns(path, [listed], heading, [""])
    if len(rows) < views and all(len(row) == views for row in numbers):
        return _from_columns(path, list(np.array(numbers)), heading, [row.text for row in rows])
    layouts = [{place for place, cell in enumerate(row.cells) if cell is not None} for row in rows]
    places = sorted(place for place, count in Counter(chain(*layouts)).items() if 2 * count > len(rows))
    for row, layout in zip(rows, layouts, strict=True):
        if not layout.issuperset(places):
            raise bad_line(path, row)
    names = _names(heading, min(len(row.cells) for row in rows))
    columns = [np.array([row.cells[place] for row in rows]) for place in places]
    return _from_columns(path, columns, heading, [names[place] for place in places])


def _from_array(path: Path, views: int) -> Angles:
    table = np.atleast_1d(np.load(path).astype(float).squeeze())
    if table.ndim == 1:
        return table
    if table.ndim > 2 or views not in table.shape:
        raise InputError(f"{path} has shape {table.shape}, and is no list of {views} angles.")
    columns = list(table.T if len(table) == views else table)
    return columns[_angle_column(path, columns, [""] * len(columns))]


def _without_repeats(angles: Angles, views: int) -> Angles:
    """A stage also logs its angle while it stands still for the flats and darks."""
    if len(angles) <= max(views, 1):
        return angles
    steps = np.abs(np.diff(angles))
    repeat_deg = REPEAT_SHARE * np.sort(steps)[-max(views // 2, 1)]
    moved = np.flatnonzero(steps > repeat_deg)
    if not moved.size:
        return angles
    # The stage may also go back to its start for the last flats.
    each_once = angles[np.r_[moved[0], moved + 1]]
    went_back = abs(each_once[-1] - each_once[0]) < repeat_deg and moved[-1] < len(steps) - 1
    for kept in angles[moved[0] : moved[-1] + 2], each_once, each_once[: -1 if went_back else None]:
        if len(kept) == views:
            return kept
    return angles


def read_angles(path: Path, views: int) -> Angles:
    """The angles in a text or `.npy` file, in degrees if its heading says radians.

    `views` settles the layout and which repeats to drop. A plain list of another length is returned as it is.
    """
    with reading(path, "a list of angles"):
        angles = _from_array(path, views) if path.suffix.lower() == ".npy" else _from_text(path, views)
    return _without_repeats(angles, views)
