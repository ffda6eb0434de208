"""Lists of angles, as people, spreadsheets and scanners save them."""

import re
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..faults import reading
from .text import text_lines

Angles = NDArray[np.float64]

NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?:°|º|\ufffd|deg\w*|rad\w*|:)?", re.IGNORECASE)
COMMA_NUMBER = re.compile(r"([-+]?\d+),(\d+)(?:e[-+]?\d+)?\W?", re.IGNORECASE)
ANGLE_NAME = re.compile(r"ang(?!st)|theta|θ|omega|phi|rot|winkel|deg|°|\brad", re.IGNORECASE)
RADIANS = re.compile(r"(?<![a-z])rad(ians?)?(?![a-z])", re.IGNORECASE)
COMMENT = re.compile(r"(^|\s)(#|%|//).*")
REPEAT_SHARE = 0.05  # of the usual step, within which an angle repeats the one before
SAME_DEG = 0.5  # within which two columns, such as a motor's target and its reading, give the same angles


class Line(NamedTuple):
    number: int
    text: str
    cells: list[float | None]  # None where it is a word

    @property
    def start(self) -> int | None:
        return next((place for place, cell in enumerate(self.cells) if cell is not None), None)


def _counts_up(column: Angles) -> bool:
    return column[0] % 1 == 0 and bool((np.diff(column) == 1).all())


def _has_decimal_commas(path: Path, lines: list[str]) -> bool:
    rows = [[word.strip(",") for word in re.split(r"[\s;|]+", line.strip())] for line in lines]
    rows = [row for row in rows if any(re.fullmatch(r"[-+\d.,e]*\d\W?", word, re.IGNORECASE) for word in row)]
    rows = rows[len(rows) // 10 :]  # past any title
    pairs = [COMMA_NUMBER.fullmatch(word) for row in rows for word in row if re.search(r"\d,[-\d]", word)]
    if not pairs or not all(pairs):
        return False
    if len(pairs) < 0.9 * len(rows) or len(rows[len(rows) // 2]) > 1:
        return True
    # Lines such as `7,21` are either a number, or an index and a whole angle.
    before, after = zip(*(pair.groups() for pair in pairs if pair), strict=True)
    first, second = np.array(before, float), np.array(after, float)
    if _counts_up(second) and len(second) > 10:
        return False
    if not _counts_up(first) or any(len(digits) > 1 and digits[0] == "0" for digits in after) or not np.ptp(second):
        return True
    if len(np.unique(np.sign(np.diff(second)))) > 1 and np.ptp(np.diff(second) % 360) > 1 and second.max() <= 360:
        raise InputError(
            f"In {path}, `{before[-1]},{after[-1]}` may be one angle, or an index and an angle; use decimal points."
        )
    return bool(second.max() > 10 * 360)


def _lines(path: Path) -> list[Line]:
    texts = text_lines(path)
    plain = [COMMENT.sub("", text).replace("−", "-") for text in texts]
    plain = [re.sub(r'"\s*([-+]?\d+),(\d+)\s*"', r"\1.\2", text) for text in plain]
    plain = [re.sub(r"""[\[\](){}"'=]""", " ", re.sub(r"np\.float\d+", "", text)) for text in plain]
    comma = "." if _has_decimal_commas(path, plain) else " "
    lines = []
    for number, (text, content) in enumerate(zip(texts, plain, strict=True), 1):
        words = re.sub(r"(?<=\d),(?=\d)", comma, content).translate(str.maketrans(",;|", "   ")).split()
        cells = [float(found[1]) if (found := NUMBER.fullmatch(word)) else None for word in words]
        lines.append(Line(number, text, cells))
    return lines


def _table(path: Path, lines: list[Line], views: int) -> tuple[list[Line], str]:
    """The longest run of lines that are laid out alike, and the heading above it."""
    filled = [line for line in lines if line.cells]
    if not (starts := Counter(line.start for line in filled if line.start is not None)):
        raise InputError(f"{path} holds no angles: none of its lines has a number.")
    usual = max(
        starts,
        key=lambda start: sum(len(line.cells) - line.cells.count(None) for line in filled if line.start == start),
    )
    runs = [list(run) for alike, run in groupby(filled, lambda line: line.start == usual) if alike]
    rows = max(runs, key=lambda run: sum(len(line.cells) for line in run))
    if len(rows) < views <= sum(map(len, runs)) + len(runs) - 1 and len(runs) > 1 and len(rows) > 1:
        odd = filled[filled.index(runs[0][-1]) + 1]
        raise InputError(f"Line {odd.number} of {path} is no angle: {odd.text.strip()[:60]!r}.")
    above = [line.text for line in lines[: rows[0].number - 1] if re.search(r"\w", line.text)]
    return rows, above[-1] if above else ""


def _names(heading: str, columns: int) -> list[str]:
    """The name of each column, counted from the right since an index often has none."""
    heading = heading.strip().lstrip("#% ")
    names = re.split(r"[\t;,|]" if re.search(r"[\t;,|]", heading) else r"\s+(?![(\[])", heading)
    names = [name for name in names if name.strip(' "')]
    return [""] * (columns - len(names)) + names if columns - 1 <= len(names) <= columns else [""] * columns


def _angle_column(path: Path, columns: list[Angles], names: list[str]) -> int:
    varying = [place for place, column in enumerate(columns) if np.ptp(column) > 0] or [len(columns) - 1]
    named = [place for place in varying if ANGLE_NAME.search(names[place])] or varying
    possible = [place for place in named if not _counts_up(columns[place])] or named[-1:]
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
    rows, heading = _table(path, _lines(path), views)
    numbers = [[cell for cell in row.cells if cell is not None] for row in rows]
    if len(numbers) > 1 and numbers[0] == [views] and views in (len(numbers) - 1, sum(map(len, numbers[1:]))):
        rows, numbers = rows[1:], numbers[1:]  # a count before the list
    listed = np.concatenate(numbers)
    if len(rows) == 1 or (len(rows) < views and len({*np.sign(np.diff(listed))} - {0}) == 1):
        return _from_columns(path, [listed], heading, [""])
    if len(rows) < views and all(len(row) == views for row in numbers):
        return _from_columns(path, list(np.array(numbers)), heading, [row.text for row in rows])
    places = [
        place
        for place in range(min(len(row.cells) for row in rows))
        if all(row.cells[place] is not None for row in rows)
    ]
    middle = rows[len(rows) // 2]
    columns = [np.array([row.cells[place] for row in rows]) for place in places]
    usual = Counter(map(len, numbers)).most_common(1)[0][0]
    if len(places) < usual and all(map(_counts_up, columns)):
        odd = next(row for row, found in zip(rows, numbers, strict=True) if len(found) < usual)
        raise InputError(f"Line {odd.number} of {path} has no angle: {odd.text.strip()[:60]!r}.")
    names = _names(heading, len(middle.cells))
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
    moved = np.flatnonzero(steps > REPEAT_SHARE * np.sort(steps)[-max(views // 2, 1)])
    if not moved.size:
        return angles
    # The stage may also go back to its start for the last flats.
    each_once = angles[np.r_[moved[0], moved + 1]]
    returned = (
        each_once[:-1] if np.isclose(each_once[-1], each_once[0], atol=1e-2) and moved[-1] < len(steps) - 1 else ()
    )
    for kept in angles[moved[0] : moved[-1] + 2], each_once, returned:
        if len(kept) == views:
            return np.asarray(kept)
    return angles


def read_angles(path: Path, views: int) -> Angles:
    """The angles in a text or `.npy` file, in degrees if its heading says radians.

    `views` settles the layout and which repeats to drop. A plain list of another length is returned as it is.
    """
    with reading(path, "a list of angles"):
        angles = _from_array(path, views) if path.suffix.lower() == ".npy" else _from_text(path, views)
    return _without_repeats(angles, views)
