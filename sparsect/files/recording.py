"""What the files of a scan hold, before anything is estimated or corrected."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..stack import LazyStack


@dataclass(frozen=True)
class Recording:
    """All stacks are (detector rows, views or frames, bins), with the axis upright and the lowest row first.

    `values` is "unknown" where the format does not say, as for a bare array. `settings` are the scan-file keys
    that the files state. A `centre_bin` among them is kept, while `axis_hint` serves only if the data hide the axis.
    """

    stack: LazyStack
    values: Literal["line integrals", "counts", "unknown"]
    settings: dict[str, Any] = field(default_factory=dict)
    flats: LazyStack | None = None
    darks: LazyStack | None = None
    white_level: float | None = None  # the counts of air, where the scanner has applied its flats
    exposure: LazyStack | None = None  # each ray's share of `photons`, and 0 if it measured nothing
    axis_hint: float | None = None
    either_direction: bool = False  # whether the sign of the angles is to be confirmed from the data
    top_down: bool = False  # whether these are pictures, whose rows a viewer counts from the top
    notes: tuple[str, ...] = ()  # short sentences on what the reader found or left out
    files: tuple[Path, ...] = ()
