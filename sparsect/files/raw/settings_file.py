"""What laboratory scanners share: an INI file of settings, beside pictures that are numbered by their step."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..recording import Recording
from .folder import projection_pictures
from .listing import PICTURE_SUFFIXES, files_in, with_suffix
from .pictures import Picture, pictures_in
from .sorting import Sorted, sort_pictures
from .text import text_lines


class SettingsFile:
    """Keys are matched in any case and spacing. The first of a name counts, since a reconstruction's come later."""

    def __init__(self, path: Path) -> None:
        self.path = path
        pairs = [line.split("=", 1) for line in text_lines(path) if "=" in line]
        self.values = {self._key(name): value.strip().strip('"') for name, value in reversed(pairs)}

    @staticmethod
    def _key(name: str) -> str:
        return "".join(name.lower().split())

    def text(self, name: str) -> str:
        return self.values.get(self._key(name), "")

    def number(self, name: str, default: float | None = None) -> float:
        if not (stated := self.text(name)):
            if default is None:
                raise InputError(f"{self.path} does not state {name}.")
            return default
        try:
            value = float(stated.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{name} in {self.path} must be a number, not {stated!r}.")
        return value

    def positive(self, name: str) -> float:
        if (value := self.number(name)) <= 0:
            raise InputError(f"{name} in {self.path} must be positive, not {value:g}.")
        return value


class Projections(NamedTuple):
    found: Sorted
    steps: NDArray[np.intp]  # how many the stage had made at each
    binning: float  # of the pictures, against the pixels that the settings describe
    rows: int
    columns: int


@dataclass(frozen=True)
class Maker:
    """`prefix` gives what the name of each projection starts with, and nothing for a file that is not the maker's."""

    kind: str
    suffix: str
    prefix: Callable[[SettingsFile], str | None]
    open: Callable[[SettingsFile, str], Recording]


def _numbered(files: list[Path], prefix: str) -> dict[int, Path]:
    """Of several folders with such names, the first in alphabetical order among the nearest."""
    pattern = re.compile(re.escape(prefix) + r"(\d+)", re.IGNORECASE)
    named = [(int(match[1]), file) for file in files if (match := pattern.fullmatch(file.stem))]
    if not named:
        return {}
    _, best = min(named, key=lambda item: (len(item[1].parts), item[1].suffix.lower() == ".png"))
    return {
        number: file
        for number, file in named
        if (file.parent, file.suffix.lower()) == (best.parent, best.suffix.lower())
    }


def find_projections(
    settings: SettingsFile, prefix: str, first: int, count: int, shape: tuple[float, float]
) -> Projections:
    """Up to `count` of them, if that is not 0, numbered from `first`. `shape` is the stated one, with 0 for unknown."""
    folder = settings.path.parent
    if not (files := with_suffix(files_in(folder), *PICTURE_SUFFIXES)):
        raise InputError(
            f"{settings.path} has no projections beside it; they would be named {prefix}0001.tif and so on."
        )
    if numbered := _numbered(files, prefix):
        steps = np.array(sorted(numbered), np.intp)
        pictures: list[Picture] = [pictures_in(numbered[step])[0] for step in steps.tolist()]
        found = Sorted(pictures)
        steps -= steps[0] if len(steps) >= count else min(first, steps[0])
    else:  # renamed since
        found = sort_pictures(folder, files)
        steps = np.arange(len(found.projections))
    if count and (extra := int((steps >= count).sum())):
        if extra > len(steps) // 10 + 1:
            raise InputError(f"{settings.path} states {count} projections, while their numbers span {steps[-1] + 1}.")
        found.projections, steps = found.projections[:-extra], steps[:-extra]
        found.notes.append(f"Left out {extra} pictures after the {count} that {settings.path.name} states.")
    if len(steps) < count:
        found.notes.append(f"Found {len(steps)} of the {count} projections that {settings.path.name} states.")
    rows, columns = found.projections[0].shape
    binning = 1.0
    if all(shape) and shape != (rows, columns):
        binned = abs(shape[0] * columns / shape[1] - rows) <= 1
        binning = shape[1] / columns if binned else 1.0
        found.notes.append(
            f"The pictures have {rows} × {columns} pixels and the settings {shape[0]:g} × {shape[1]:g}, "
            f"so they are taken to be {'binned' if binned else 'cropped about their middle'}."
        )
    return Projections(found, steps, binning, rows, columns)


def scanner_recording(path: Path, found: Sorted, *more_files: Path, **stated: Any) -> Recording:
    pictures = projection_pictures(path, found, "vertical")
    return replace(pictures, values="counts", files=(path, *more_files, *pictures.files), **stated)
