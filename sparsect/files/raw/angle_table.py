"""Finds the table of numbers in a text file of angles, whatever its separators and titles."""

import re
import unicodedata
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from .text import text_lines

NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?:°|\ufffd|deg\w*|rad\w*|:)?", re.IGNORECASE)
COMMA_NUMBER = re.compile(r"([-+]?\d+),(\d+)(?:e[-+]?\d+)?\W?", re.IGNORECASE)
COMMENT = re.compile(r"(^|\s)(#|%|//).*")
# A number alone in round brackets is left as a word, since a spreadsheet may mean it as negative.
WRAPPING = re.compile(r"""[\[\]{}"'=]|\((?![\d.,]+\)\s*$)|\)""")
SPOILT = re.compile(r"\s*([-+(]?\d\S*|-?nan|-?inf|n/a|#n/a|#\S+[!?])\s*", re.IGNORECASE)
SIGNS = str.maketrans("−–º", "--°")
MOST_TURNS = 10  # beyond which the digits after a comma are no whole angle


class Line(NamedTuple):
    number: int
    text: str
    cells: list[float | None]  # None where it is a word

    @property
    def start(self) -> int | None:
        return next((place for place, cell in enumerate(self.cells) if cell is not None), None)


def bad_line(path: Path, line: Line) -> InputError:
    return InputError(f"Line {line.number} of {path} lacks a number: {line.text.strip()[:60]!r}.")


def counts_up(column: NDArray[np.float64]) -> bool:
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
    if counts_up(second) and len(second) > 10:  # more than the tenths of a degree
        return False
    if not counts_up(first) or any(len(digits) > 1 and digits[0] == "0" for digits in after) or not np.ptp(second):
        return True
    if len(np.unique(np.sign(np.diff(second)))) > 1 and np.ptp(np.diff(second) % 360) > 1 and second.max() <= 360:
        raise InputError(
            f"In {path}, `{before[-1]},{after[-1]}` may be one angle, or an index and an angle; use decimal points."
        )
    return bool(second.max() > MOST_TURNS * 360)


def _lines(path: Path) -> list[Line]:
    texts = text_lines(path)
    plain = [COMMENT.sub("", unicodedata.normalize("NFKC", text.translate(SIGNS))) for text in texts]
    plain = [re.sub(r'"\s*([-+]?\d+),(\d+)\s*"', r"\1.\2", text) for text in plain]
    plain = [WRAPPING.sub(" ", re.sub(r"np\.float\d+\(", "", text)) for text in plain]
    comma = "." if _has_decimal_commas(path, plain) else " "
    lines = []
    for number, (text, content) in enumerate(zip(texts, plain, strict=True), 1):
        words = re.sub(r"(?<=\d),(?=\d)", comma, content).translate(str.maketrans(",;|", "   ")).split()
        cells = [float(found[1]) if (found := NUMBER.fullmatch(word)) else None for word in words]
        lines.append(Line(number, text, cells))
    return lines


def read_table(path: Path, views: int) -> tuple[list[Line], str]:
    """The longest run of lines that are laid out alike, and the heading above it."""
    lines = _lines(path)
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
        raise bad_line(path, filled[filled.index(runs[0][-1]) + 1])
    for line in lines if sum(len(row.cells) for row in rows) < views else ():
        if line.start is None and SPOILT.fullmatch(line.text):
            raise bad_line(path, line)
    above = [line.text for line in lines[: rows[0].number - 1] if re.search(r"\w", line.text)]
    return rows, above[-1] if above else ""
