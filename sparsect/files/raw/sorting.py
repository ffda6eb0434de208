"""Tells projections, flats and darks apart in a folder, by whole words and by content."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from ...errors import InputError
from . import looks
from .frames import Frames
from .pictures import Picture, frames_of, is_grey, pictures_in
from .series import Series, series_in


def _forms(*stems: str) -> set[str]:
    return {
        stem + ending + plural for stem in stems for ending in ("", "field", "image", "frame") for plural in ("", "s")
    }


# With the short names that FleX-ray (di, io) and neutron beamlines (dc, ob) use.
DARK_WORDS = _forms("dark", "darkcurrent", "black", "offset") | {"di", "dc", "df"}
FLAT_WORDS = _forms("flat", "white", "bright", "gain", "open", "openbeam", "empty", "blank", "air", "ref", "reference")
FLAT_WORDS |= {"io", "i0", "ob", "ff"}
FIELD_WORDS = DARK_WORDS | FLAT_WORDS
MAP_WORDS = _forms("gain", "offset")  # a detector's own calibration may be on another scale
FILLER_WORDS = _forms("", "beam", "img", "im", "before", "after", "pre", "post", "start", "end", "and", "avg", "mean")
SINOGRAM_WORDS = _forms("sino", "sinogram")
SLICE_WORDS = _forms("rec", "reco", "recon", "reconstruction", "slice", "vol", "volume") | {"reconstructed"}
DERIVED_WORDS = SLICE_WORDS | SINOGRAM_WORDS | _forms("preview", "thumb", "thumbnail", "mask", "scout", "screenshot")
SAMPLED = 5  # frames that stand for a series
DOUBT = 0.01  # what each sign of being something else leaves of a series' claim to be the projections
FEWEST_VIEWS = 8  # of a second scan; fewer are snapshots
FLAT_LEVELS = (0.3, 1000)  # of a flat's lit level over the projections', from a shorter exposure to a thick object
DARK_LEVEL = 0.9  # the most for a dark field, which comes close behind a thick object
MOST_FIELDS = 0.35  # the share at each end of a series that may be flats and darks
LISTED = 6
SWAPPED_FIELDS = "The flat field is no brighter than the dark field; they may be swapped."


@dataclass
class Sorted:
    projections: list[Picture]
    flats: list[Picture] = field(default_factory=list)
    darks: list[Picture] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    are_sinograms: bool = False


class Candidate:
    """A series, of which only a few files are opened until it is known to be needed."""

    def __init__(self, series: Series) -> None:
        self.series, self.first = series, pictures_in(series.files[0])
        self.count = len(series.files) * len(self.first)
        self.shape, self.dtype = self.first[0].shape, self.first[0].dtype
        self.grey = self.dtype.kind in "iuf" and is_grey(self.first[0])

    @cached_property
    def sample(self) -> looks.Thumbnails:
        files, middles = self.series.files, (np.arange(SAMPLED) + 0.5) / SAMPLED
        pictures = [
            picture for place in np.unique((middles * len(files)).astype(int)) for picture in pictures_in(files[place])
        ]
        frames = frames_of([picture for picture in pictures if picture.shape == self.shape] or self.first)
        return looks.thumbnails(frames, np.unique((middles * len(frames)).astype(int)))

    @property
    def claim(self) -> float:
        words = self.series.words.keys()
        derived = words & (DERIVED_WORDS if self.shape[0] == self.shape[1] else DERIVED_WORDS - SLICE_WORDS)
        doubts = bool(derived) / 2 + (self.dtype.itemsize == 1) + looks.is_slice(self.sample) / 2
        if not looks.turns(self.sample):
            doubts += len(words & FIELD_WORDS)
        return self.count * DOUBT**doubts


def _listing(labels: list[str]) -> str:
    return ", ".join(labels[:LISTED]) + (f" and {len(labels) - LISTED} more" if len(labels) > LISTED else "")


def names_only_a_field(words: Counter[str]) -> bool:
    return bool(words.keys() & FIELD_WORDS) and words.keys() <= FIELD_WORDS | FILLER_WORDS


def _role(other: Candidate, main: Candidate) -> str:
    """One of flat, dark, scan, misnamed flat, misnamed dark and other."""
    words = other.series.words - main.series.words
    if not other.grey or words.keys() & DERIVED_WORDS or other.dtype.itemsize == 1 < main.dtype.itemsize:
        return "other"
    named, long = words.keys() & FIELD_WORDS, other.count >= min(FEWEST_VIEWS, main.count)
    if (other.shape, other.dtype) != (main.shape, main.dtype) and not named and looks.is_slice(other.sample):
        return "other"
    if other.shape != main.shape:
        if named - MAP_WORDS:
            raise InputError(
                f"{other.series.files[0]} has shape {other.shape}, while the projections have {main.shape}."
            )
        return "scan" if long else "other"
    typical, level = np.median(other.sample, axis=0), looks.lit_level(main.sample)
    dark = looks.is_dark(typical, main.sample)
    # A second sample may be called white_oak, while true flats may drift with the beam.
    is_field = named and (2 * other.count < main.count or names_only_a_field(words))
    if long and looks.turns(other.sample) and not is_field:
        return "scan"
    fits_flat = FLAT_LEVELS[0] * level <= looks.lit_level(typical) <= FLAT_LEVELS[1] * level
    if named & FLAT_WORDS and not (named & DARK_WORDS and dark):
        return "flat" if fits_flat else "misnamed flat"
    if named:
        return "dark" if looks.lit_level(typical) < DARK_LEVEL * level else "misnamed dark"
    if other.count < main.count and fits_flat and looks.is_open_beam(typical, main.sample):
        return "flat"
    if other.count < main.count and dark and other.dtype == main.dtype:
        return "dark"
    return "scan" if long else "other"


def _trust(other: Candidate, main: Candidate) -> tuple[bool, bool]:
    """Only the most trusted flats and darks are used. A `reference` may show the object, and a blank may be a mask."""
    words = (other.series.words - main.series.words).keys()
    typical = np.median(other.sample, axis=0)
    level = looks.logarithm(typical, lit := looks.lit_level(main.sample)).mean()
    unlike_a_view = abs(level - np.median(looks.logarithm(main.sample, lit).mean((1, 2)))) > looks.LEAST_SHADOW
    return bool(words & (FIELD_WORDS - MAP_WORDS)), bool(unlike_a_view or words & _forms("flat"))


def _leading_fields(frames: Frames, numbers: range, core: looks.Thumbnails) -> tuple[list[int], list[int]]:
    """The flats and the darks that `numbers` start with."""
    flats, darks, blank = [], [], list[int]()
    for number in numbers:
        frame = looks.thumbnail(frames.whole(number))
        if looks.is_dark(frame, core):
            darks.append(number)
            blank = [] if frame.any() else [*blank, number]
        elif looks.is_open_beam(frame, core):
            flats.append(number)
            blank = []
        else:
            break
    # Frames of zeros next to the views are views that were lost, and each has its angle.
    return flats, darks if flats and len(blank) > 1 else [number for number in darks if number not in blank]


def _fields_at_ends(found: Sorted) -> None:
    """Move unnamed flats and darks from both ends of the projections to their own lists."""
    frames, count = frames_of(found.projections), len(found.projections)
    core = looks.thumbnails(frames, frames.spread(SAMPLED, MOST_FIELDS, 1 - MOST_FIELDS))
    reach = int(MOST_FIELDS * count)
    first, last = (_leading_fields(frames, range(count)[::step][:reach], core) for step in (1, -1))
    flats, darks = first[0] + last[0], first[1] + last[1]
    # One dark frame alone is more likely a view whose shutter stayed closed.
    if not flats and (found.darks or len(darks) < 2):
        return
    found.flats += [found.projections[number] for number in sorted(flats)]
    found.darks += [found.projections[number] for number in sorted(darks)]
    found.projections = [picture for number, picture in enumerate(found.projections) if number not in {*flats, *darks}]
    found.notes.append(f"Took {len(flats)} flats and {len(darks)} darks from the ends of the series.")


def sort_pictures(folder: Path, files: list[Path]) -> Sorted:
    candidates = [Candidate(series) for series in series_in(folder, files)]
    if not (possible := [candidate for candidate in candidates if candidate.grey and candidate.count > 1]):
        listed = _listing([candidate.series.label for candidate in candidates])
        raise InputError(
            f"{folder} needs a numbered series of grey-value projections; it holds {listed or 'no TIFF or PNG'}."
        )
    main = max(possible, key=lambda candidate: candidate.claim)
    if names_only_a_field(main.series.words) and not looks.turns(main.sample):
        raise InputError(f"{folder} needs projections; it holds only flats or darks ({main.series.label}).")
    roles = {other.series: _role(other, main) for other in candidates if other is not main}

    def having(*wanted: str) -> list[Series]:
        return [series for series, role in roles.items() if role in wanted]

    if scans := having("scan"):
        listed = _listing(
            sorted(f"{series.label} ({len(series.pictures)} pictures)" for series in (main.series, *scans))
        )
        raise InputError(f"{folder} holds more than one series of projections: {listed}. Move the others out.")
    if having("misnamed flat") and having("misnamed dark") and not having("flat"):
        raise InputError(SWAPPED_FIELDS)
    if main.series.words.keys() & SLICE_WORDS and looks.is_slice(main.sample) and not having("flat"):
        raise InputError(f"{folder} holds reconstructed slices ({main.series.label}) and no projections.")
    for role in "flat", "dark":
        trust = {other.series: _trust(other, main) for other in candidates if roles.get(other.series) == role}
        roles |= {series: "other" for series in trust if trust[series] < max(trust.values())}
    main.series.check_complete(having("flat", "dark"))
    flats, darks = ([picture for series in having(role) for picture in series.pictures] for role in ("flat", "dark"))
    found = Sorted(main.series.pictures, flats, darks)
    found.are_sinograms = bool(main.series.words.keys() & SINOGRAM_WORDS) and not flats
    for series in having("flat", "dark"):
        if not (series.words - main.series.words).keys() & FIELD_WORDS:
            found.notes.append(f"Took {series.label} for the {roles[series]} field, by its content.")
    for series in having("misnamed flat", "misnamed dark"):
        found.notes.append(
            f"Left out {series.label}, whose values are not those of a {roles[series].split()[1]} field."
        )
    if others := having("other"):
        found.notes.append(f"Left out {_listing([series.label for series in others])}.")
    if not found.are_sinograms:
        _fields_at_ends(found)
    return found
