"""Groups the pictures in a folder into numbered series, by their names."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ...errors import InputError
from .pictures import Picture, pictures_in

# A dash is a sign only where another separator stands before it.
INTEGER = re.compile(r"(?:(?<![^_ ])[-+])?\d+")
DECIMAL = re.compile(INTEGER.pattern + r"(?:[.,p]\d+)?")
TIME = re.compile(r"(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[-_ T](\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)")
EARLIEST_TIME = 2e13  # as one number, from the year to the second
WORD = re.compile(r"(?<![A-Za-z])[Ii]0(?!\d)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
MOST_FRACTIONS = 20  # that angles in names take, as with steps of 0.05°
USUAL_SHARE = 0.75  # of the steps between counters, which have to be equal for a longer one to be a gap


@dataclass(frozen=True, eq=False)
class Series:
    folder: Path
    files: list[Path]
    counters: list[float]

    @cached_property
    def label(self) -> str:
        first, last = (file.relative_to(self.folder).as_posix() for file in (self.files[0], self.files[-1]))
        return first if first == last else f"{first} to {Path(last).name}"

    @cached_property
    def words(self) -> Counter[str]:
        return words_in(self.files[0].relative_to(self.folder))

    @cached_property
    def pictures(self) -> list[Picture]:
        return [picture for file in self.files for picture in pictures_in(file)]

    def check_complete(self, others: list["Series"]) -> None:
        """Flats and darks may have taken their turn in the same count."""
        if len(own := set(self.counters)) < len(self.files):
            first = int(np.diff(self.counters).argmin())
            both = " and ".join(file.name for file in self.files[first : first + 2])
            raise InputError(f"{self.folder} holds more than one series of projections: {both} have the same number.")
        shared = [counter for other in others if own.isdisjoint(other.counters) for counter in other.counters]
        counters = np.unique([*own, *(counter for counter in shared if min(own) < counter < max(own))])
        if len(steps := np.diff(counters)) < 2 or counters[0] > EARLIEST_TIME:
            return
        usual = np.median(steps)
        if np.isclose(steps, usual).mean() >= USUAL_SHARE and steps.max() > 1.9 * usual:
            before = self.files[np.searchsorted(self.counters, counters[steps.argmax()], "right") - 1]
            raise InputError(f"A projection is missing after {before}, which would shift all later angles.")


def words_in(name: Path) -> Counter[str]:
    return Counter(word.lower() for word in WORD.findall(str(name.with_suffix(""))))


def _stem(file: Path) -> str:
    return TIME.sub(r"\1\2\3\4\5\6", file.stem)


def _numbers(file: Path, pattern: re.Pattern[str]) -> list[float]:
    return [float(re.sub("[,p]", ".", number)) for number in pattern.findall(_stem(file))] or [0]


def _counter(table: list[list[float]]) -> tuple[int, int]:
    """How many values the column with the most of them has, and which it is. A count wins over an angle or a time."""
    columns = [np.unique(column) for column in zip(*table, strict=True)]
    merits = [(len(column), column[-1] - column[0] == len(column) - 1, place) for place, column in enumerate(columns)]
    distinct, _, place = max(merits)
    return distinct, place


def _split(folder: Path, files: list[Path]) -> list[Series]:
    """Names that differ only in their numbers are one series if one number tells them all apart."""
    table = [_numbers(file, DECIMAL) for file in files]
    whole = [_numbers(file, INTEGER) for file in files]
    # In `scan2.0001` the digits after the point are the count, and no fraction.
    if len({len(row) for row in whole}) == 1:
        distinct, place = _counter(whole)
        if distinct == len(files) or (place and len({row[place - 1] for row in whole}) < distinct > MOST_FRACTIONS):
            table = whole
    distinct, place = _counter(table)
    # An angle beside the count takes nearly as many values as the count, and the number of a scan takes few.
    naming = [other for other, column in enumerate(zip(*table, strict=True)) if 2 * len({*column}) <= distinct]
    groups = defaultdict(list)
    for file, row in zip(files, table, strict=True):
        groups[() if distinct == len(files) else tuple(row[other] for other in naming)].append((row[place], file))
    ordered = [sorted(group) for group in groups.values()]
    return [Series(folder, [file for _, file in group], [counter for counter, _ in group]) for group in ordered]


def series_in(folder: Path, files: list[Path]) -> list[Series]:
    alike = defaultdict(list)
    for file in files:
        alike[file.parent, DECIMAL.sub("#", _stem(file)).lower(), file.suffix.lower()[:4]].append(file)
    return [series for group in alike.values() for series in _split(folder, group)]
